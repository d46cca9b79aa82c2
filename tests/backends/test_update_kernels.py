"""The update kernels against a lazy reference. test_machines.py runs this on each SIMD target."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.lazy_reference import CONFIGS, LazyReference
from tests.support.optimizers import make, slices
from tests.support.problems import assert_close, dense, on_path


@pytest.fixture
def path():
    """test_optimizers.py calls these tests with the other paths."""
    return "native"


sixteen_bits = pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=lambda d: d.name)


def check_steps(name, rng, shape, batches, dtype=tf.float32, path="native", **options):
    table = tf.Variable(rng.normal(size=shape).astype(dtype.as_numpy_dtype))
    start = table.numpy()
    optimizer, reference = make(name, **options), LazyReference(name, start, **options)
    optimizer.build([table])
    apply = on_path(path, lambda gradient: optimizer.apply([gradient]))
    for indices in batches:
        values = rng.normal(size=[len(indices), *shape[1:]]).astype(dtype.as_numpy_dtype)
        apply(tf.IndexedSlices(tf.constant(values), tf.constant(indices)))
        reference.step(indices, values)
    assert_close(table.read_value(), reference.table)
    untouched = np.setdiff1d(np.arange(shape[0]), np.concatenate(batches))
    assert_array_equal(table.numpy()[untouched], start[untouched])


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64], ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("name", CONFIGS)
def test_changing_ids_at_many_widths(name, dtype):
    rng = np.random.default_rng(0)
    for row_shape in [(), (1,), (3,), (16,), (37,), (300,), (2, 3)]:
        batches = [rng.integers(0, 40, size, np.int32) for size in (12, 0, 50, 1)]
        batches.insert(1, np.unique(rng.integers(0, 40, 20)))
        decay = {"weight_decay": 0.25} if len(row_shape) != 1 else {}
        check_steps(name, rng, (60, *row_shape), batches, dtype, **decay)


@pytest.mark.parametrize("name", CONFIGS)
def test_batches_that_span_several_tasks(name):
    rng = np.random.default_rng(1)
    repeated = rng.integers(0, 9000, 20000)
    repeated[::4] = 17
    check_steps(name, rng, (9001, 20), [repeated, np.arange(0, 9000, 2)], tf.float64)


def test_plain_sgd_applies_duplicates_in_order():
    rng = np.random.default_rng(2)
    indices, values = rng.integers(0, 100, 30000), rng.normal(size=[30000, 5]).astype(np.float32)
    table, expected = tf.Variable(tf.zeros([100, 5])), np.zeros([100, 5], np.float32)
    eb.optimizers.SGD(1.0).apply([slices(indices, values)], [table])
    np.subtract.at(expected, indices, values)
    assert_array_equal(table, expected)


@sixteen_bits
@pytest.mark.parametrize("name", CONFIGS)
def test_a_16_bit_table_lands_next_to_the_exact_result(name, dtype, path):
    rng = np.random.default_rng(3)
    table = tf.Variable(rng.normal(size=[9, 301]).astype(dtype.as_numpy_dtype))
    optimizer, reference = make(name), LazyReference(name, table.numpy())
    optimizer.build([table])
    indices, values = [4, 1, 4, 7], rng.normal(size=[4, 301]).astype(dtype.as_numpy_dtype)
    on_path(path, optimizer.apply)([slices(indices, values, dtype)])
    reference.step(indices, values)
    gap = 2**-10 if dtype == tf.float16 else 2**-7
    assert_allclose(dense(table), reference.table, rtol=gap, atol=1e-6)
    assert all(slot.dtype == "float32" for slot in optimizer.variables[1:])


def drift(dtype, path, seed=0, start=1.0, step=1e-5):
    """The table after 50 updates that rounding to nearest would each lose."""
    table, optimizer = (
        tf.Variable(tf.fill([64, 515], tf.constant(start, dtype))),
        make("sgd", seed=seed),
    )
    optimizer.build([table])
    gradient = slices([*range(64), *range(64)], np.full([128, 515], step * 4))
    apply = on_path(path, lambda: optimizer.apply([gradient]))
    for _ in range(50):
        apply()
    return dense(table)


@sixteen_bits
@pytest.mark.parametrize("start", [1.0, -1.0])
def test_small_updates_are_not_lost(dtype, start, path):
    table = drift(dtype, path, start=start)
    assert_allclose(start - table.mean(), 50e-5, rtol=0.1)
    assert table.std(axis=0).min() > 0 or dtype == tf.bfloat16  # Rows get different noise.
    assert table.std(axis=1).min() > 0  # So do columns.
    assert_array_equal(table, drift(dtype, path, start=start))
    assert np.any(table != drift(dtype, path, seed=1, start=start))


@sixteen_bits
def test_a_zero_update_changes_no_16_bit_value(dtype, path):
    values = np.arange(2**16, dtype=np.uint16).view(dtype.as_numpy_dtype).reshape(-1, 64)
    table, optimizer = tf.Variable(values), make("sgd")
    optimizer.build([table])
    on_path(path, optimizer.apply)([slices(np.arange(1024), np.zeros(values.shape))])
    with np.errstate(invalid="ignore"):
        normal = ~(np.abs(dense(values)) < 2.0**-119)  # Gaps below this would be flushed to zero.
        assert_array_equal(dense(table)[normal], dense(values)[normal])
