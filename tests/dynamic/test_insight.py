"""What a dynamic table tells of itself: statistics, counts, strings, and its size in a summary."""

import copy
import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tf_embeddingbag as eb
from tests.support.dynamic_tables import make_table, model_of, summed, train

WORDS = [b"to", b"", "größer\t\n".encode(), b"\xff\0" * 50]
shards = pytest.mark.parametrize("shards", [1, 3])


def tally(table):
    stats = table.stats()
    return [stats[name] for name in ("keys", "admitted", "evicted", "expired", "unseen")]


def test_keys_come_and_go():
    table, optimizer = make_table(max_size=3, expire_after=2), eb.optimizers.SGD()
    assert tally(table) == [0] * 5
    train(table, optimizer, [1, 2, 3, 4, 4])
    assert tally(table) == [3, 4, 1, 0, 5]
    for _ in range(2):
        train(table, optimizer, [4])
    table.upsert([9], [[1, 1]])
    assert tally(table) == [2, 5, 1, 2, 5]
    table.shrink(1)
    table.remove([4, 9])
    assert tally(table) == [0, 5, 2, 2, 5]
    assert tf.function(table.stats)()["admitted"] == 5
    table.clear()
    assert tally(table) == [0] * 5


@shards
@pytest.mark.parametrize("unseen", ["initial", "skip", "shared"])
@pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "graph"])
def test_each_unseen_key_of_a_lookup_counts_once(shards, unseen, wrap):
    """The gradient of the weights reads the table again, and so do masks and deltas."""
    layer = eb.DynamicEmbedding(table=make_table(shards=shards, unseen=unseen), padding_index=-1)
    layer.table.upsert([1], [[1, 1]])
    keys, weights = tf.constant([[1, 2, 2, -1]], tf.int64), tf.ones([1, 4])
    with tf.GradientTape() as tape:
        tape.watch(weights)
        rows = wrap(lambda own: layer(keys, own))(weights)
    tape.gradient(rows, weights)
    layer.table.lookup([1, 3])
    eb.export_delta(layer)
    layer.table.remove([1])
    eb.export_delta(layer)
    assert layer.table.stats()["unseen"] == 3


def test_bytes_follow_the_rows_and_their_slots():
    table = make_table(64)
    table.upsert(np.arange(20_000), np.zeros([20_000, 64]))
    assert 1 < table.stats()["bytes"] / (20_000 * 64 * 4) < 1.25
    train(table, eb.optimizers.Adam(), [1])
    assert 3 < table.stats()["bytes"] / (20_000 * 64 * 4) < 3.25


@pytest.mark.parametrize("options", [{}, {"shards": 2}, {"admit_after": 4}, {"evict": "frequency"}])
@pytest.mark.parametrize("way", ["fused", "clipped", "eager", "apart"])
def test_counts_are_of_occurrences_in_training(options, way):
    table = make_table(**options)
    weights, keys = table.trainable_variables, tf.constant([[1, 1, 2], [1, 3, -1]], tf.int64)
    (optimizer := eb.optimizers.SGD(clipnorm=1.0 if way == "clipped" else None)).build(weights)

    def gradients():
        with tf.GradientTape() as tape:
            pooled = [eb.embedding_bag(own, table, padding_index=-1) for own in (keys, keys[:1])]
        return tape.gradient(pooled, weights)

    inner = tf.function(gradients) if way == "apart" else gradients
    step = tf.function(lambda: optimizer.apply(inner()), autograph=False)
    (step.python_function if way in ("eager", "apart") else step)()
    table.lookup([1, 2])
    assert_array_equal(table.counts([[1, 2], [3, -1]]), [[5, 2], [1, 0]])
    assert table.counts(tf.ragged.constant([[1], []])).to_list() == [[5], []]


def test_an_evicted_key_keeps_its_count_under_frequency():
    table = make_table(max_size=1, evict="frequency")
    train(table, eb.optimizers.SGD(), [1, 1, 1, 2, 2])
    assert (int(table.size()), table.counts([1, 2]).numpy().tolist()) == (1, [3, 2])


def words_of(table):
    keys, rows = table.export()
    assert_array_equal(table.lookup(keys), rows)
    return sorted(keys.numpy())


@shards
@pytest.mark.parametrize("form", ["dense", "ragged", "sparse"])
def test_training_keeps_the_strings_of_the_keys_that_it_admits(shards, form):
    table = make_table(shards=shards, key_dtype="string", keep_strings=True, admit_after=2)
    layer = eb.DynamicEmbedding(combiner="sum", table=table, padding_index="-")
    model = model_of(layer, "string", **({} if form == "dense" else {form: True}))
    model.compile(eb.optimizers.SGD(), summed)
    words = tf.ragged.constant([[*WORDS, b"-"], [*WORDS, b"once"]])
    words = {"dense": words.to_tensor(), "ragged": words, "sparse": words.to_sparse()}[form]
    model.predict(words, verbose=0)
    assert words_of(table) == []
    model.fit(words, np.zeros(2), verbose=0)
    assert words_of(table) == sorted(WORDS)


def test_strings_stay_with_their_rows_as_others_go():
    rng, table = np.random.default_rng(0), make_table(key_dtype="string", keep_strings=True)
    held, optimizer = set(), eb.optimizers.SGD()
    for step in range(30):
        words = [b"w%d" % i for i in rng.integers(0, 40, 6)]
        if step % 3 == 0:
            table.remove(words)
        elif step % 3 == 1:
            table.upsert(words, rng.normal(size=(6, 2)))
        else:
            train(table, optimizer, words)
        held = held - set(words) if step % 3 == 0 else held | set(words)
        assert words_of(table) == sorted(held)


def test_a_key_that_came_as_a_fingerprint_shows_its_digits_until_its_string_comes():
    plain, keeping = (make_table(key_dtype="string", keep_strings=own) for own in (False, True))
    plain.upsert(["to"], [[1, 2]])
    keeping.set_weights(plain.get_weights())
    assert keeping.export()[0].numpy().tolist() == [b"%d" % plain.export()[0][0]]
    train(keeping, eb.optimizers.SGD(), ["to"])
    assert words_of(keeping) == [b"to"]


def test_only_strings_can_be_kept():
    with pytest.raises(ValueError, match="key_dtype='string'"):
        eb.DynamicTable(2, keep_strings=True)


@pytest.mark.parametrize("way", ["keras", "checkpoint", "copy", "delta"])
def test_all_of_it_is_saved(way, tmp_path):
    def make(shards):
        table = make_table(shards=shards, key_dtype="string", keep_strings=True)
        return model_of(eb.DynamicEmbedding(table=table), "string"), table

    (model, table), (other, loaded) = make(3), make(2)
    train(table, eb.optimizers.SGD(), [*WORDS, b"to"])
    if way == "keras":
        model.save(tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras").layers[1].table
    elif way == "checkpoint":
        tf.train.Checkpoint(other).read(tf.train.Checkpoint(model).write(str(tmp_path / "saved")))
    elif way == "copy":
        loaded = copy.deepcopy(model).layers[1].table
    else:
        table.export_delta(tmp_path / "delta.npz")
        loaded.apply_delta(tmp_path / "delta.npz")
    if way != "delta":
        assert (tally(loaded), int(loaded.counts("to"))) == ([4, 4, 0, 0, 5], 2)
    assert words_of(loaded) == sorted(WORDS)


def summary_of_1000_rows():
    model = model_of(layer := eb.DynamicEmbedding(256, "sum"))
    model.compile(eb.optimizers.Adam(), summed)
    model.train_on_batch(np.arange(1000)[None], np.zeros(1))
    model.summary(print_fn=(text := io.StringIO()).write)
    return layer, text.getvalue()


def test_a_summary_counts_the_rows():
    layer, text = summary_of_1000_rows()
    assert layer.count_params() == 256_000
    assert "Trainable params: 256,000" in text
    assert "Optimizer params: 512,002" in text


def test_a_summary_measures_the_rows():
    assert "(1000.00 KB)" in summary_of_1000_rows()[1]
