"""compat.tfra: the modes for training and for inference."""

import numpy as np
import pytest
import tensorflow as tf

import tf_embeddingbag as eb
from tests.compat.reading import read

pytestmark = pytest.mark.picks_devices

de = eb.compat.tfra


@pytest.fixture(autouse=True)
def _back_to_training():
    yield
    de.enable_train_mode()


def test_the_mode_is_set_and_read():
    assert de.get_model_mode() == de.ModelMode.TRAIN == "train"
    de.enable_inference_mode()
    assert de.get_model_mode() == de.ModelMode.CURRENT_SETTING == de.ModelMode.INFERENCE
    de.enable_train_mode()
    assert de.get_model_mode() == "train"


def test_inference_gives_a_gradient_to_the_weights_alone(run):
    table = de.Variable(initializer=3.0, restrict_policy=de.FrequencyRestrictPolicy)
    ids, weights = tf.SparseTensor([[0, 0]], np.int64([7]), [1, 1]), tf.constant([2.0])
    de.enable_inference_mode()
    with tf.GradientTape() as tape:
        tape.watch(weights)
        rows, trainable = de.embedding_lookup_sparse(
            table, ids, ids.with_values(weights), combiner="sum", return_trainable=True
        )
    de.enable_train_mode()
    of_table, of_weights = tape.gradient(rows, [trainable, weights])
    assert of_table is None
    assert run([rows, of_weights]) == [6, 3]
    assert read(run, table.restrict_policy.status) == {}


def test_a_graph_for_inference_writes_no_variable():
    de.enable_inference_mode()
    with tf.Graph().as_default() as graph:
        rows = de.embedding_lookup(de.Variable(), [1], name="rows")
    needed = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), [rows.op.name])
    assert [node.op for node in needed.node if "Var" in node.op] == []


def test_the_keras_layer_follows_the_mode():
    layer = de.keras.layers.Embedding(1, initializer=3.0)
    for enable, has_gradient in [(de.enable_inference_mode, False), (de.enable_train_mode, True)]:
        enable()
        with tf.GradientTape() as tape:
            rows = layer(tf.ragged.constant([[1], [2]], tf.int64)).flat_values
        assert rows.numpy().tolist() == [[3], [3]]
        assert (tape.gradient(rows, layer.trainable_variables)[0] is not None) == has_gradient
