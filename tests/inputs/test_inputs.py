"""The forms that ids, weights and tables can take, and the errors for those they cannot."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.support.problems import T, on_path

ragged = tf.ragged.constant


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([0, 1], [4, 6]),
        ([], [0, 0]),
        ([[], []], [[0, 0], [0, 0]]),
        (((0, 1), (2, 3)), [[4, 6], [12, 14]]),
        ([[0, 1], [3]], [[4, 6], [7, 8]]),
        ([np.array([0, 1]), np.array([3])], [[4, 6], [7, 8]]),
        (np.array([[0, 1], [3]], object), [[4, 6], [7, 8]]),
        (np.array([[[0, 1]], [[2, 3]]]), [[[4, 6]], [[12, 14]]]),
        (tf.Variable([[0, 1]]), [[4, 6]]),
        (ragged([[0, 1], []], row_splits_dtype=tf.int32), [[4, 6], [0, 0]]),
        (tf.RaggedTensor.from_uniform_row_length(ragged([[0], []]), 2), [[[1, 2], [0, 0]]]),
        (tf.SparseTensor([[3], [1]], [0, 1], [5]), [4, 6]),
        (
            tf.SparseTensor([[1, 0, 2], [0, 1, 0]], [0, 1], [2, 2, 3]),
            [[[0, 0], [3, 4]], [[1, 2], [0, 0]]],
        ),
        (tf.SparseTensor([[0, 2**62], [0, 2**62]], [1, 1], [1, 2**63 - 1]), [[6, 8]]),
    ],
)
@pytest.mark.parametrize("path", ["native", "portable"])
def test_forms_of_ids(ids, expected, path):
    output = on_path(path, eb.embedding_bag)(ids, T)
    assert isinstance(output, tf.Tensor)
    assert output.numpy().tolist() == expected


@pytest.mark.parametrize("ragged_rank", [1, 2])
def test_ragged_outer_axes_stay_ragged(path, ragged_rank):
    ids = ragged([[[0, 1], [2, 3]], [], [[1, 1]]], ragged_rank=ragged_rank)
    weights = ragged([[[1.0, 2], [0, 1]], [], [[1, 1]]], ragged_rank=ragged_rank)
    output = on_path(path, eb.embedding_bag)(ids, T, weights)
    assert output.to_list() == [[[7, 10], [7, 8]], [], [[6, 8]]]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64"])
def test_any_integer_type(dtype):
    largest = int(np.iinfo(dtype).max)
    output = eb.embedding_bag(np.array([[1, largest]], dtype), T, padding_index=largest)
    assert_array_equal(output, [[3, 4]])


@pytest.mark.parametrize("weights", [[[2, 1], [0]], ragged([[2, 1], [0]], tf.float64)])
def test_weights_of_another_type(weights):
    assert_array_equal(eb.embedding_bag([[0, 1], [2]], T, weights), [[5, 8], [0, 0]])


@pytest.mark.parametrize("ids", [[[0]], [[0], []], ragged([[0]])])
def test_listed_weights_keep_the_precision_of_a_float64_table(ids):
    weights = [[0.1], []][: len(ids) if isinstance(ids, list) else 1]
    assert eb.embedding_bag(ids, np.ones([1, 1]), weights)[0, 0] == 0.1


def test_sparse_weights_pair_with_ids_by_their_coordinates(path):
    ids = tf.SparseTensor([[1, 0], [0, 1], [0, 0]], [3, 1, 0], [2, 2])

    def run(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            weights = tf.SparseTensor([[0, 1], [1, 0], [0, 0]], values, [2, 2])
            output = eb.embedding_bag(ids, T, weights)
        return output, tape.gradient(output, values)

    output, gradient = on_path(path, run)(tf.constant([10.0, 100.0, 1.0]))
    assert_array_equal(output, [[31, 42], [700, 800]])
    assert_array_equal(gradient, [7, 15, 3])


@pytest.mark.parametrize("make", [tf.constant, tf.Variable, keras.Variable, np.ndarray.tolist])
def test_forms_of_tables(make):
    assert_array_equal(eb.layers.embeddingbag([[0, 1]], make(T)), [[4, 6]])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"indices": [[0.0]]}, TypeError, 'float32.*dtype="int64"'),
        ({"indices": [[0.5], []]}, TypeError, "must be integers"),
        ({"indices": [["a"]]}, TypeError, "StringLookup"),
        ({"indices": np.array([[True]])}, TypeError, "not bool"),
        ({"indices": keras.Input([2], dtype="int64")}, TypeError, "layers.EmbeddingBag"),
        ({"indices": 1}, ValueError, "at least one axis"),
        ({"params": T[0]}, ValueError, r"\[rows, width\]"),
        ({"params": [[1, 2]]}, TypeError, "not int32"),
        ({"weights": [[1.0]]}, ValueError, r"shape of indices, \(1, 2\)"),
        ({"weights": [["a", "b"]]}, TypeError, "real numbers"),
        ({"weights": ragged([[1.0, 1.0]])}, TypeError, "dense, so weights must be too"),
        ({"combiner": "avg"}, ValueError, "sqrtn.*'avg'"),
        ({"combiner": None}, ValueError, "combiner"),
        ({"out_of_range": "clip"}, ValueError, "skip.*'clip'"),
        ({"padding_index": 0.5}, TypeError, "padding_index"),
        ({"padding_index": 2**64}, ValueError, "64 bits"),
        ({"max_norm": 0}, ValueError, "positive"),
        ({"max_norm": float("nan")}, ValueError, "positive"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        eb.embedding_bag(**{"indices": [[0, 1]], "params": T, **arguments})


@pytest.mark.parametrize(
    ("ids", "weights", "message"),
    [
        (tf.RaggedTensor.from_row_splits([0, 1, 3], [0, 1, 2], validate=False), None, "row_splits"),
        (tf.RaggedTensor.from_row_splits([0, 1], [0, 3, 2], validate=False), None, "row_splits"),
        (ragged([[0], [1, 2]]), ragged([[1.0, 1], [1]]), "row splits of indices"),
        (ragged([[[0]], [[1], [2]]]), ragged([[[1.0], [1]], [[1]]]), "row splits of indices"),
        (tf.SparseTensor([[2, 0]], [1], [2, 2]), None, "outside its dense_shape"),
        (tf.SparseTensor([[0, -1]], [1], [2, 2]), None, "outside its dense_shape"),
        (tf.sparse.from_dense([[1, 0]]), tf.sparse.from_dense([[0, 1.0]]), "same coordinates"),
    ],
)
@pytest.mark.parametrize("path", ["native", "portable"])
@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_malformed_bags(ids, weights, message, path, wrap):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        wrap(on_path(path, eb.embedding_bag))(ids, T, weights)


@pytest.mark.parametrize("shape", [(0,), (1, 1), (2, 1), ()])
@pytest.mark.parametrize("path", ["native", "portable"])
def test_weights_of_unknown_shape_are_never_broadcast_or_ignored(shape, path):
    lookup = on_path(path, lambda weights: eb.embedding_bag([[0, 1]], T, weights))
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape of indices"):
        tf.function(lookup, input_signature=[tf.TensorSpec(None)])(tf.ones(shape))
