"""Tables of more than 2^31 elements, as a pytest file that the ordinary run leaves out.

Only six rows are used, so each result must be that of a small table which holds just those. The
others are never touched and take no memory, except in a dense gradient and a dynamic table.
"""

import ctypes
import gc
import os

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.stress import memory
from tests.support import lazy_reference, reference
from tests.support.optimizers import make
from tf_embeddingbag._backends.row_layout import RowLayout
from tf_embeddingbag._framework.library import ops

os.environ["TF_EMBEDDINGBAG_HUGE_PAGES"] = "0"  # Moving to huge pages would touch every row.

ELEMENTS = 2**31 + 2**20
SPLITS = np.array([0, 3, 3, 5, 8])
PLACES = np.array([0, 5, 4, 3, 5, 1, 2, 4])  # Among the six rows.
WEIGHTS = np.float32([1, 2, 1, 3, 1, 1, 2, 1])
UNCOPIED = 1 << 30  # A cap under which a table cannot be copied.


@pytest.fixture(autouse=True)
def _free_memory():
    yield
    gc.collect()


def numbers(*shape, dtype=np.float32):
    return (np.random.default_rng(shape).integers(-8, 9, shape) / 4).astype(dtype)


def rows_for(values):
    """At both ends, and around the offset 2^31."""
    edge, count = 2**31 // values[0].size, ELEMENTS // values[0].size
    return np.array([0, edge - 1, edge, edge + 1, count - 2, count - 1])


def large(values):
    """A tensor with these six rows."""
    tensor = tf.raw_ops.Empty(shape=[ELEMENTS // 1024, 1024], dtype=values.dtype)
    start = np.asarray(memoryview(tensor)).ctypes.data
    for row, value in zip(rows_for(values).tolist(), values, strict=True):
        ctypes.memmove(start + row * value.nbytes, value.ctypes.data, value.nbytes)
    return tf.reshape(tensor, tf.constant([-1, *values.shape[1:]], tf.int64))


def ragged(values):
    return tf.RaggedTensor.from_row_splits(values, SPLITS)


def check_passes(table, values, combiner, max_norm=None):
    """Returns the table's gradient, and what its six rows must be."""
    weights, upstream = tf.constant(WEIGHTS, values.dtype), numbers(4, values.shape[1])
    source = table.trainable_variables[0] if isinstance(table, eb.DynamicTable) else table
    with tf.GradientTape() as tape:
        tape.watch([weights, source] if isinstance(table, tf.Tensor) else weights)
        ids = ragged(rows_for(values)[PLACES])
        output = eb.embedding_bag(ids, table, ragged(weights), combiner, max_norm=max_norm)
    gradients = tape.gradient(output, [source, weights], tf.cast(upstream, values.dtype))
    expected = reference.lookup(values, PLACES, SPLITS, WEIGHTS, upstream, combiner, None, max_norm)
    rounding = 2**-10 if values.dtype == np.float16 else 1e-5
    assert_allclose(output, expected[0], rounding, 1e-5)
    assert_allclose(gradients[1], expected[2], rounding, 1e-5)
    return gradients[0], expected[1]


@pytest.mark.parametrize("width", [1, 64])  # Of width 1, there are more than 2^31 rows too.
@pytest.mark.parametrize(
    ("combiner", "max_norm"), [("sum", None), ("mean", None), ("sqrtn", 1.3), ("max", None)]
)
def test_a_variable(width, combiner, max_norm):
    values = numbers(6, width)
    table = tf.Variable(large(values))
    with memory.cap(UNCOPIED):
        gradient, expected = check_passes(table, values, combiner, max_norm)
    assert_array_equal(gradient.indices, rows_for(values))
    assert_allclose(gradient.values, expected, 1e-5, 1e-5)


def test_a_tensor_and_its_dense_gradient():
    values = numbers(6, 64, dtype=np.float16)
    gradient, expected = check_passes(large(values), values, "sum")
    gradient = np.asarray(memoryview(gradient))
    assert_array_equal(gradient[rows_for(values)], expected)
    assert np.count_nonzero(gradient.view(np.uint16)) == np.count_nonzero(expected)


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantized_table(bits):
    layout = RowLayout(bits, 56 * 8 // bits)
    packed = layout.pack(numbers(6, layout.width))
    (output,) = ops.quantized_embedding_bag(
        [large(packed)], [rows_for(packed)[PLACES]], [SPLITS], [WEIGHTS], [np.inf],
        bits=[bits], width=[layout.width], layout_version=1, ragged=[True], weighted=[True],
    )  # fmt: skip
    expected = reference.lookup(
        layout.unpack(tf.constant(packed)), PLACES, SPLITS, WEIGHTS, output, "sum"
    )
    assert_allclose(output, expected[0], 1e-5, 1e-5)


def test_routed_weights():
    matrices, x = numbers(6, 8, 8), numbers(8, 8)
    output = eb.routed_matmul(x, large(matrices), rows_for(matrices)[PLACES])
    assert_array_equal(output, np.einsum("ri,rio->ro", x, matrices[PLACES]))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", lazy_reference.CONFIGS)
def test_an_optimizer(name, fused, monkeypatch):
    values, upstream, optimizer = numbers(6, 64), numbers(4, 64), make(name)
    rows, table, add_variable = rows_for(values), tf.Variable(large(values)), optimizer.add_variable
    expected = lazy_reference.LazyReference(name, values)
    starts = iter(np.float32(expected.slots))

    def add_untouched(shape, initializer, *arguments, **options):
        if tuple(shape) == table.shape:
            return add_variable(shape, lambda *_, **__: large(next(starts)), *arguments, **options)
        return add_variable(shape, initializer, *arguments, **options)

    monkeypatch.setattr(optimizer, "add_variable", add_untouched)
    optimizer.build([table])

    def step():
        with tf.GradientTape() as tape:
            output = eb.embedding_bag(ragged(rows[PLACES]), table)
        gradient = tape.gradient(output, table, tf.constant(upstream))
        if not fused:  # In halves, so that they are merged.
            gradient = tf.IndexedSlices(tf.tile(gradient.values / 2, [2, 1]), np.tile(rows, 2))
        optimizer.apply([gradient], [table])

    run = tf.function(step, autograph=False) if fused else step
    with memory.cap(UNCOPIED):
        for _ in range(2):
            run()
            expected.step(PLACES, np.repeat(upstream, np.diff(SPLITS), axis=0))
        assert_allclose(table.sparse_read(rows), expected.table, 1e-5, 1e-5)


def test_a_dynamic_table():
    values, batch = numbers(6, 1024, dtype=np.float16), 2**16
    rows, table = rows_for(values), eb.DynamicTable(1024, "zeros", dtype="float16")
    ones = tf.ones([batch, 1024], tf.float16)
    for first in range(0, rows[-1] + 1, batch):  # In order, so that a key is the number of its row.
        table.upsert(np.arange(first, first + batch), ones)
    table.upsert(rows, values)
    gradient, expected = check_passes(table, values, "sum")
    eb.optimizers.SGD(0.25).apply([gradient], table.trainable_variables)
    table.remove([1])  # The last row takes its place.
    assert_array_equal(table.lookup(rows), values - expected / 4)
    assert_array_equal(table.lookup([2, first + batch - 1]), ones[:2])


def test_an_onnx_file_and_a_delta_of_more_than_2_gb(tmp_path):
    def make():
        ids = keras.Input([2], dtype="int64", name="ids")
        return keras.Model(ids, eb.EmbeddingBag(2**19 + 2**10, 1024, "zeros")(ids))

    model, ids, values = make(), np.array([[0, 2**19 + 2**10 - 1]]), numbers(2, 1024)
    model.weights[0].value.scatter_nd_update(ids.T, values)
    eb.export(model, tmp_path / "model.onnx", format="onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"ids": ids})
    assert_array_equal(found, [values.sum(axis=0)])
    eb.export_delta(model, tmp_path / "whole.delta")
    del model
    gc.collect()
    eb.apply_delta(copy := make(), tmp_path / "whole.delta")
    assert_array_equal(copy(ids), found)
