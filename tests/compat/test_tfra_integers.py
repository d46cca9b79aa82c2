"""compat.tfra: variables of integers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.compat.reading import read

pytestmark = pytest.mark.picks_devices

de, v1 = eb.compat.tfra, tf.compat.v1
each_dtype = pytest.mark.parametrize("dtype", [tf.int8, tf.int32, tf.int64], ids=lambda t: t.name)


def extremes(dtype):
    return {1: [dtype.min, dtype.max], 2: [-1, 1], 3: [dtype.min + 1, dtype.max - 1]}


def filled(run, dtype, **options):
    variable, rows = de.Variable(tf.int64, dtype, 2, ["CPU:0"] * 2, **options), extremes(dtype)
    run(variable.upsert(list(rows), list(rows.values())))
    return variable


@each_dtype
def test_the_methods_are_exact(run, dtype):
    first = [dtype.max - 2, -1]
    variable, rows = filled(run, dtype, initializer=tf.constant(first, dtype)), extremes(dtype)
    assert read(run, variable) == rows
    for found in (variable.lookup([[1, 9]]), de.embedding_lookup(variable, [[1, 9]])):
        assert (found.dtype, found.shape) == (dtype, [1, 2, 2])
        assert run(found).tolist() == [[rows[1], first]]
    run(variable.remove([1]))
    run(variable.upsert([], []))
    run(variable.accum([3, 4], [[5, 5]] * 2, np.array([[4, 6]] * 2), [True, False]))
    assert read(run, variable) == {2: [-1, 1], 3: rows[1], 4: [4, 6]}


@each_dtype
def test_they_survive_a_saver_and_files(run, dtype, tmp_path):
    variable, session = filled(run, dtype), getattr(run, "__self__", None)
    saver = v1.train.Saver([variable])
    path = saver.save(session, str(tmp_path / "saved"))
    run(variable.save_to_file_system(tmp_path / "files"))
    (values,) = (tmp_path / "files").glob("*-values")
    assert sorted(np.fromfile(values, dtype.as_numpy_dtype)) == sorted(
        np.ravel(list(extremes(dtype).values()))
    )
    run(variable.clear())
    saver.restore(session, path)
    assert read(run, variable) == extremes(dtype)
    run(variable.clear())
    run(variable.load_from_file_system(tmp_path / "files"))
    assert read(run, variable) == extremes(dtype)


@each_dtype
def test_they_survive_a_model_and_its_export(dtype, tmp_path):
    class Model(keras.Model):
        def __init__(self, params):
            super().__init__()
            self.params = params

        def call(self, keys):
            return de.embedding_lookup(self.params, keys)

    keys, expected = np.array([1, 2, 3, 9]), [*extremes(dtype).values(), [-7, -7]]
    model = Model(filled(lambda _: None, dtype, initializer=-7))
    fresh = Model(de.Variable(tf.int64, dtype, 2, initializer=-7))
    for each in (model, fresh):
        each(keys)
    assert model.trainable_weights == []
    model.save_weights(tmp_path / "model.weights.h5")
    fresh.load_weights(tmp_path / "model.weights.h5")
    eb.export(fresh, tmp_path / "export", [tf.TensorSpec([None], tf.int64)])
    loaded = tf.saved_model.load(tmp_path / "export")
    assert_array_equal(loaded.serve(keys), expected)


@pytest.mark.parametrize(
    ("initializer", "first"),
    [(None, 0), (-1.0, -1), ("ones", 1), (tf.constant_initializer(2**62 + 1), 2**62 + 1)],
)
def test_the_forms_of_a_constant(initializer, first):
    assert de.Variable(value_dtype=tf.int64, initializer=initializer).lookup(5) == first


def test_what_is_refused(run):
    for initializer in (0.5, 128, [1, 2], "uniform"):
        with pytest.raises(ValueError, match="For int8 values, initializer must be a constant"):
            de.Variable(value_dtype=tf.int8, initializer=initializer)
    with pytest.raises(ValueError, match=r"value_dtype must be one of .*int64, not string"):
        de.Variable(value_dtype=tf.string)
    variable = de.Variable(value_dtype=tf.int8)
    for values in ([[0.5]], np.array([[0.5]])):
        with pytest.raises(TypeError, match="values must be int8, not float"):
            variable.upsert([1], values)
    with pytest.raises(tf.errors.InvalidArgumentError, match="do not fit in int8"):
        run(variable.upsert([1], [[128]]))
    with pytest.raises(ValueError, match="rows of 1"):
        variable.upsert([1], [[1, 2]])
    with pytest.raises(TypeError, match="holds int8, which cannot be pooled"):
        de.embedding_lookup_sparse(variable, tf.SparseTensor([[0, 0]], [1], [1, 1]), None)
    with pytest.raises(ValueError, match="An Embedding holds floats"):
        de.keras.layers.Embedding(1, value_dtype=tf.int8)
