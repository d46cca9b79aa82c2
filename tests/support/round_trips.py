"""Every way to build a model, and every way in which Keras and TensorFlow store or copy one."""

import copy
import pickle

import keras
import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.layer_kinds import IDS, make, serializable

INPUTS = {"user": IDS, "item": IDS[::-1]}


def _dense():
    return keras.layers.Dense(2, "tanh", kernel_initializer="random_normal")


def _heads(dense, pooled):
    hidden = dense(3 * pooled["user"] + pooled["item"])
    return {"score": hidden, "item": hidden * pooled["item"]}


def functional(kind, rows):
    inputs = {name: keras.Input([3], dtype="int64", name=name) for name in INPUTS}
    layer = make(kind, rows)
    return keras.Model(inputs, _heads(_dense(), {name: layer(inputs[name]) for name in inputs}))


def sequential(kind, rows):
    return keras.Sequential([keras.Input([3], dtype="int64"), make(kind, rows), _dense()])


def inputless(kind, rows):
    return keras.Sequential([make(kind, rows), _dense()])


@serializable
class Flat(keras.Model):
    """Its config holds no layer, so loading runs it to make their weights."""

    def __init__(self, kind, rows, **options):
        super().__init__(**options)
        self.kind = kind
        self.hold(make(kind, rows), _dense())

    def hold(self, layer, dense):
        self.layer, self.dense = layer, dense

    def held(self):
        return self.layer, self.dense

    def call(self, inputs):
        layer, dense = self.held()
        return _heads(dense, {name: layer(ids) for name, ids in inputs.items()})

    def get_config(self):
        return {"kind": self.kind, "name": self.name}

    @classmethod
    def from_config(cls, config):
        return cls(**config, rows=np.zeros([5, 2], np.float32))


@serializable
class Nested(Flat):
    def hold(self, layer, dense):
        self.towers = {"both": [layer]}
        self.tops = [dense]

    def held(self):
        return self.towers["both"][0], self.tops[0]


MODELS = {
    "functional": functional,
    "sequential": sequential,
    "inputless": inputless,
    "subclassed": Flat,
    "nested": Nested,
}


def inputs_of(model):
    return tf.nest.map_structure(
        tf.constant, IDS if isinstance(model, keras.Sequential) else INPUTS
    )


def specs_of(model):
    return [tf.nest.map_structure(lambda _: tf.TensorSpec([None, 3], tf.int64), inputs_of(model))]


# A way takes a trained model, a function that makes another like it, and a directory. It returns
# a model or a function. Those of RESUMING bring the optimizer's state along.
RESUMING, PREDICTING, COVERED = {}, {}, set()


def way(group, *public_names):
    def register(function):
        group[function.__name__] = function
        COVERED.update(public_names)
        return function

    return register


def _in_both_modules(name):
    return f"keras.saving.{name}", f"keras.models.{name}"


@way(RESUMING, "keras.Model.save", *_in_both_modules("save_model"), *_in_both_modules("load_model"))
def keras_file(model, _, directory):
    model.save(directory / "model.keras")
    return keras.saving.load_model(directory / "model.keras")


@way(RESUMING)
def keras_directory_twice(model, _, directory):
    for name in ("first", "second"):
        model.save(directory / name, zipped=False)
        model = keras.saving.load_model(str(directory / name))
    return model


@way(PREDICTING)
def keras_file_without_compiling(model, _, directory):
    model.save(directory / "model.keras", include_optimizer=False)
    return keras.saving.load_model(directory / "model.keras", compile=False)


@way(RESUMING, "keras.Model.load_weights", "keras.saving.load_weights")
def weights_of_a_keras_file(model, fresh, directory):
    model.save(directory / "model.keras")
    (other := fresh()).load_weights(directory / "model.keras", skip_mismatch=True)
    return other


@way(RESUMING, "keras.Model.save_weights", "keras.saving.save_weights")
def weights_file(model, fresh, directory):
    model.save_weights(directory / "model.weights.h5")
    (other := fresh()).load_weights(directory / "model.weights.h5")
    return other


@way(RESUMING)
def weights_in_several_files(model, fresh, directory):
    model.save_weights(directory / "model.weights.json", max_shard_size=8e-6)
    (other := fresh()).load_weights(directory / "model.weights.json")
    return other


@way(PREDICTING)
def legacy_h5_file(model, fresh, directory):
    model.save(directory / "model.h5")
    (other := fresh()).load_weights(directory / "model.h5")
    return other


@way(RESUMING)
def pickling(model, *_):
    return pickle.loads(pickle.dumps(model))


@way(RESUMING)
def deep_copy(model, *_):
    return copy.deepcopy(model)


def _with_weights_of(model, other):
    other(inputs_of(model))
    other.set_weights(pickle.loads(pickle.dumps(model.get_weights())))
    return other


@way(RESUMING)
def lists_of_weights(model, fresh, _):
    other = _with_weights_of(model, fresh())
    other.optimizer.set_weights([variable.numpy() for variable in model.optimizer.variables])
    return other


@way(PREDICTING)
def assigning_weight_to_weight(model, fresh, _):
    for target, source in zip((other := fresh()).weights, model.weights, strict=True):
        target.assign(source)
    return other


@way(PREDICTING, "keras.models.clone_model")
def cloning(model, fresh, _):
    if isinstance(model, Flat):  # Keras clones no such model.
        return _with_weights_of(model, type(model).from_config(model.get_config()))
    return _with_weights_of(model, keras.models.clone_model(model, recursive=True))


@way(PREDICTING, "keras.Model.to_json", "keras.models.model_from_json")
def json_and_weights(model, *_):
    return _with_weights_of(model, keras.models.model_from_json(model.to_json()))


@way(RESUMING, "keras.Model.get_state_tree", "keras.Model.set_state_tree")
def state_tree(model, fresh, _):
    """Into the same model, since the tree goes by the names of layers."""
    state = model.get_state_tree("numpy_array")
    model.set_weights(fresh().get_weights())
    model.set_state_tree(copy.deepcopy(state))
    model.set_state_tree(model.get_state_tree())
    return copy.deepcopy(model)


@way(RESUMING)
def checkpoint(model, fresh, directory):
    path = tf.train.Checkpoint(model=model, optimizer=model.optimizer).save(directory / "first")
    other = fresh()
    tf.train.Checkpoint(model=other, optimizer=other.optimizer).restore(path).assert_consumed()
    return other


@way(RESUMING)
def managed_checkpoint_in_several_files(model, fresh, directory):
    options = tf.train.CheckpointOptions(
        experimental_io_device="/job:localhost",
        experimental_sharding_callback=tf.train.experimental.MaxShardSizePolicy(4096),
    )
    tf.train.CheckpointManager(tf.train.Checkpoint(model), directory, 1).save(options=options)
    other = fresh()
    tf.train.CheckpointManager(tf.train.Checkpoint(other), directory, 1).restore_or_initialize()
    return other


def _served(directory, name="serve"):
    loaded = tf.saved_model.load(directory)
    return lambda inputs: getattr(loaded, name)(inputs)


@way(PREDICTING, "keras.Model.export")
def keras_export(model, _, directory):
    model.export(directory, verbose=False)
    loaded = tf.saved_model.load(directory)
    ((specs,), _) = loaded.serve.concrete_functions[0].structured_input_signature
    # For the stock layer, Keras may take the ids for floats.
    is_stock = any(isinstance(each, keras.layers.Embedding) for each in model._flatten_layers())
    dtype = tf.nest.flatten(specs)[0].dtype if is_stock else tf.int64
    return lambda inputs: loaded.serve(tf.nest.map_structure(lambda x: tf.cast(x, dtype), inputs))


@way(PREDICTING, "keras.export.ExportArchive")
def archive_of_a_loaded_model(model, fresh, directory):
    model, archive = keras_file(model, fresh, directory), keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("score", model.__call__, specs_of(model))
    archive.write_out(str(directory / "export"), verbose=False)
    return _served(directory / "export", "score")


@way(PREDICTING)
def saved_model_saved_again(model, _, directory):
    root = tf.Module()
    root.model, root.serve = model, tf.function(model.__call__, specs_of(model))
    tf.saved_model.save(root, directory / "first")
    options = tf.saved_model.SaveOptions(experimental_variable_policy="save_variable_devices")
    tf.saved_model.save(
        tf.saved_model.load(directory / "first"), directory / "second", None, options
    )
    return _served(directory / "second")


@way(PREDICTING)
def our_export(model, _, directory):
    eb.export(model, directory, specs_of(model))
    return _served(directory)


@way(PREDICTING)
def our_export_with_compiled_ops(model, _, directory):
    eb.export(model, directory, specs_of(model), portable=False)
    return _served(directory)
