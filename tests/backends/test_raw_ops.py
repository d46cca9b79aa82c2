"""The ops themselves: lists of tables, and inputs that the Python layer would never send."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tests.support.problems import T, dense
from tf_embeddingbag._framework.library import ops

pytestmark = pytest.mark.simulated

BAG = {
    "params": [T],
    "indices": [[0, 1, 3]],
    "row_splits": [[0, 1, 3]],
    "weights": [[1.0, 1.0, 1.0]],
    "max_norm": [np.inf],
    "combiner": ["max"],
    "ragged": [True],
    "weighted": [True],
}
UPSTREAM = {"grad": [T[:2]], "argmax": [[[0, 0], [2, 2]]]}
SEGMENTS = {
    "data": T,
    "indices": [0, 1],
    "segment_ids": [1, 0],
    "weights": [1.0, 1.0],
    "num_segments": 2,
    "weighted": True,
}


def empty(*shape, dtype=tf.float32):
    return tf.reshape(tf.zeros([0], dtype), tf.constant(shape, tf.int64))


@pytest.mark.parametrize("by_handle", [False, True])
def test_several_tables_in_one_call(by_handle):
    make = tf.Variable if by_handle else tf.constant
    shared, narrow = make(T), make(T[:, :1])
    weights = tf.constant([2.0, 3.0])
    with tf.GradientTape() as tape:
        tape.watch([shared, narrow, weights])
        params = [table.handle if by_handle else table for table in (shared, narrow, shared)]
        outputs = (ops.resource_embedding_bag if by_handle else ops.embedding_bag)(
            params,
            indices=[[[0, 1]], [2, 3], [[3, 0]]],
            row_splits=[0, [0, 0, 2], 0],
            weights=[0.0, weights, 0.0],
            max_norm=[np.inf] * 3,
            combiner=["mean", "sum", "max"],
            ragged=[False, True, False],
            weighted=[False, True, False],
            padded=[False, False, True],
            padding_index=[0, 0, 3],
            **({"T": tf.float32} if by_handle else {}),
        ).output
    assert [output.numpy().tolist() for output in outputs] == [[[2, 3]], [[0], [31]], [[1, 2]]]
    gradients = tape.gradient(outputs, [shared, narrow, weights])
    assert_array_equal(dense(gradients[0]), [[1.5, 1.5], [0.5, 0.5], [0, 0], [0, 0]])
    assert_array_equal(dense(gradients[1]), [[0], [0], [2], [3]])
    assert_array_equal(gradients[2], [5, 7])


def test_an_error_names_its_table():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Table 1: indices\[0\] = 9"):
        ops.embedding_bag([T, T], [[0], [9]], [0, 0], [0.0, 0.0], [np.inf] * 2)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"params": [1.0]}, "at least one axis"),
        ({"params": [empty(2**60, 0)]}, "at most"),
        ({"params": [empty(0, 2**40, 2**40)]}, "overflow"),
        ({"indices": [[0, 1, 4]]}, "outside the table"),
        ({"indices": [[0, 1, -(2**63)]]}, "outside the table"),
        ({"indices": [[[0, 1, 3]]]}, "must be a vector"),
        ({"indices": [0], "ragged": [False]}, "is a scalar"),
        ({"indices": [empty(2**40, 0, dtype=tf.int32)], "ragged": [False]}, "at most"),
        ({"row_splits": [[]]}, "row_splits must be a vector"),
        ({"row_splits": [0]}, "row_splits must be a vector"),
        ({"row_splits": [[1, 1, 3]]}, "start at 0"),
        ({"row_splits": [[0, 9, 3]]}, "must not decrease"),
        ({"row_splits": [[0, -1, 3]]}, "must not decrease"),
        ({"row_splits": [[0, 1, 4]]}, "end at the number of ids, 3"),
        ({"weights": [[1.0]]}, "shape of indices"),
        ({"weights": [np.ones(3)]}, "weights must be float"),
        ({"params": [np.ones([4, 2])], "grad": [np.ones([2, 2])]}, "weights must be double"),
        ({"max_norm": [np.nan]}, "max_norm"),
        ({"max_norm": [[]]}, "max_norm"),
        ({"combiner": ["median"]}, "median"),
        ({"padded": [True, True]}, "padded must be empty or hold"),
    ],
)
def test_bad_lookups(change, message, backward):
    arguments = {**BAG, **UPSTREAM, **change}
    if not backward:
        arguments = {name: value for name, value in arguments.items() if name not in UPSTREAM}
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        (ops.embedding_bag_grad if backward else ops.embedding_bag)(**arguments)


@pytest.mark.parametrize("change", [{"grad": [T]}, {"grad": [T[0]]}, {"argmax": [[0]]}])
def test_an_upstream_of_the_wrong_shape(change):
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape of the output"):
        ops.embedding_bag_grad(**BAG, **{**UPSTREAM, **change})


def test_an_argmax_that_names_no_entry_gives_zeros():
    result = ops.embedding_bag_grad(**BAG, grad=[T[:2]], argmax=[[[2**31 - 1, -9], [0, 3]]])
    assert_array_equal(result.params_grad[0], np.zeros([4, 2]))


@pytest.mark.parametrize(("bags", "width"), [(2**31 - 1, 2**31), (2**30, 2**20)])
def test_an_output_that_cannot_fit(bags, width):
    with pytest.raises(tf.errors.ResourceExhaustedError):
        ops.embedding_bag([empty(0, width)], [empty(bags, 0, dtype=tf.int32)], [0], [0.0], [np.inf])


def test_bad_handles():
    def lookup(handle):
        ops.resource_embedding_bag(**{**BAG, "params": [handle]}, T=tf.float32)

    variable = tf.Variable(T.astype(np.float16))
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds half, but float is"):
        lookup(variable.handle)
    with pytest.raises(tf.errors.InvalidArgumentError, match="one variable handle"):
        lookup(tf.broadcast_to(variable.handle, [2]))
    other_resource = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    with pytest.raises(tf.errors.FailedPreconditionError, match="not an initialized variable"):
        lookup(other_resource.resource_handle)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": 1.0}, "at least one axis"),
        ({"indices": [9, 0]}, r"indices\[0\] = 9"),
        ({"indices": 0}, "shape of segment_ids"),
        ({"segment_ids": [[1, 0]]}, "must be a vector"),
        ({"segment_ids": [2**40, 0], "num_segments": -1}, "outside the segments"),
        ({"weights": np.ones(2)}, "weights must be float"),
        ({"num_segments": -2}, "num_segments"),
        ({"num_segments": []}, "num_segments"),
        ({"combiner": "median"}, "median"),
    ],
)
def test_bad_segments(change, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.sparse_segment_combine(**{**SEGMENTS, **change})


@pytest.mark.parametrize(
    ("indices", "dense_shape", "message"),
    [
        ([0, 0], [1, 1], "rank"),
        ([[0, 0]], [1], "rank"),
        ([[]], [], "rank"),
        ([[0, 0]], [-1, 1], "negative or too large"),
        ([[0, 0, 0]], [2**40, 2**40, 1], "negative or too large"),
        ([[0, 0]], [2**31, 1], "at most"),
        ([[0, 0], [0, 1]], [1, 1], r"Entry 1 .* at \[0, 1\]"),
    ],
)
def test_bad_sparse_tensors(indices, dense_shape, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.sparse_to_bags(indices, dense_shape)
