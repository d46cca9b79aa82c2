"""XLA on a CPU calls our kernels. test_portable.py checks their numbers on random lookups."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from tests.support.lazy_reference import CONFIGS
from tests.support.optimizers import make
from tests.support.problems import T, dense, on_path

pytestmark = [
    pytest.mark.every_version,
    pytest.mark.unsimulated,
    pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="It is for the CPU."),
]
IDS = tf.constant([[0, 1, -1], [3, 3, 1]], tf.int64)
Invalid = tf.errors.InvalidArgumentError
IS_2_20 = tf.__version__.startswith("2.20.")


def compiled(function, *signature):
    return tf.function(function, signature or None, autograph=False, jit_compile=True)


def hlo(function, *arguments):
    return function.experimental_get_compiler_ir(*arguments)("optimized_hlo")


def handlers(function, *arguments):
    return sorted(re.findall(r'handler = "(\w+)"', hlo(function, *arguments)))


def training_step(tables, optimizer, scale=None, **options):
    """The first table is read twice. A `scale` is trained too, through the weights of the ids."""
    variables = tables if scale is None else [*tables, scale]
    optimizer.build(variables)

    def step(ids):
        with tf.GradientTape() as tape:
            weights = None if scale is None else [1 + scale * tf.cast(ids + 1, scale.dtype)] * 3
            pooled = eb.embedding_bags(
                [ids] * 3, [tables[0], *tables], weights, padding_index=-1, **options
            )
            loss = tf.reduce_sum(tf.sin(tf.concat(pooled, axis=-1)))
        optimizer.apply(tape.gradient(loss, variables))
        return loss

    return step


def test_a_step_is_one_lookup_and_one_update():
    step = compiled(training_step([tf.Variable(T), tf.Variable(T)], make("adam")))
    assert handlers(step, IDS) == ["commit", "pool", "update"]


@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        *((name, {}, {"combiner": "mean"}) for name in CONFIGS),
        ("adam", {"global_clipnorm": 0.1}, {}),
        ("adam", {"weight_decay": 0.1}, {"combiner": "max"}),
        ("sgd", {}, {"max_norm": 3.0}),
    ],
)
def test_training_on_batches_of_unknown_size(name, settings, options):
    results = []
    for wrap in (
        lambda step: step,
        lambda step: compiled(step, tf.TensorSpec([None] * 2, tf.int64)),
    ):
        tables, scale = (
            [tf.Variable(np.float64(T / n)) for n in (1, 9)],
            tf.Variable(np.float64(0.5)),
        )
        optimizer = make(name, **settings)
        step = wrap(training_step(tables, optimizer, scale, **options))
        losses = [step(ids) for ids in (IDS, -tf.ones_like(IDS), IDS[1:, 1:])]
        results.append([*losses, *tables, scale, *optimizer.variables])
    assert {"pool", "update"} <= set(handlers(step, IDS))
    for expected, found in zip(*results, strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    ("settings", "learns_weights", "options"),
    [
        ({}, False, {}),
        ({}, True, {}),
        ({"global_clipnorm": 1.0}, False, {}),
        ({}, False, {"combiner": "max"}),
    ],
)
def test_no_table_or_slot_is_copied(settings, learns_weights, options):
    tables = [tf.Variable(tf.ones([1234, 2])) for _ in range(2)]
    scale = tf.Variable(1.0) if learns_weights else None
    step = compiled(training_step(tables, make("adam", **settings), scale, **options))
    makers = re.findall(r"= f32\[1234,2\]\S* ([\w-]+)\(", hlo(step, IDS))
    assert set(makers) - {"get-tuple-element"} == {"parameter"}


@pytest.mark.parametrize(
    ("module", "dtype"), [(keras.optimizers, tf.float32), (eb.optimizers, tf.float16)]
)
def test_nor_is_one_that_stock_ops_update(module, dtype):
    tables = [tf.Variable(tf.ones([1234, 2], dtype)) for _ in range(2)]
    step = compiled(training_step(tables, module.SGD(), tf.Variable(1.0)))
    assert not re.search(r"= f\d+\[1234,2\]\S* copy\(", hlo(step, IDS))


@pytest.mark.skipif(IS_2_20, reason="Its XLA makes the copy, as docs/installation.md says.")
def test_nor_is_one_that_is_updated_in_a_branch():
    tables = [tf.Variable(tf.ones([1234, 2])) for _ in range(2)]
    step = compiled(training_step(tables, eb.optimizers.LossScaleOptimizer(make("adam"))))
    assert not re.search(r"= f32\[1234,2\]\S* copy\(", hlo(step, IDS))


def test_a_function_that_was_traced_for_xla_runs_outside_too():
    table, optimizer = tf.Variable(T), eb.optimizers.SGD(1.0)
    optimizer.build([table])

    @tf.function
    def step(ids):
        with tf.GradientTape() as tape:
            pooled = eb.embedding_bag(ids, table, padding_index=-1)
        optimizer.apply(tape.gradient(pooled, [table]))

    compiled(lambda ids: step(ids))(IDS)
    step(IDS)
    assert_array_equal(table, T - [[2], [4], [0], [4]])


def test_a_gradient_taken_outside_copies_no_table():
    table, weights = tf.Variable(tf.ones([1234, 2])), tf.ones([2, 3])
    look_up = compiled(lambda own: eb.embedding_bag(IDS, table, own, padding_index=-1))

    @tf.function
    def gradients():
        with tf.GradientTape() as tape:
            tape.watch(weights)
            pooled = look_up(weights)
        return tape.gradient(pooled, [table, weights])

    graph = gradients.get_concrete_function().graph
    assert [1234, 2] not in [
        each.shape for op in graph.get_operations() for each in op.outputs if each.shape.rank
    ]
    of_table, of_weights = gradients()
    assert_array_equal(dense(of_table)[:5, 0], [1, 2, 0, 2, 0])
    assert_array_equal(of_weights, [[2, 2, 0], [2, 2, 2]])


def test_a_bad_id_raises_and_fit_goes_on_from_the_same_weights():
    ids = keras.Input([2], dtype="int64", name="film")
    pooled = eb.MultiEmbeddingBag({"t": eb.EmbeddingBag(4, 2)}, {"film": "t"}, True)({"film": ids})
    model = keras.Model(ids, keras.layers.Dense(1)(pooled))
    model.compile(eb.optimizers.Adam(), "mse", jit_compile=True)
    model.fit(np.array([[0, 1]]), np.ones([1, 1]), verbose=0)
    state = [*model.weights, *model.optimizer.variables]
    before = [each.numpy() for each in state]
    with pytest.raises(Invalid, match=r"Feature 'film': indices\[0, 1\] = 4 is outside the table"):
        model.fit(np.array([[0, 4]]), np.ones([1, 1]), verbose=0)
    for variable, value in zip(state, before, strict=True):
        assert_array_equal(variable, value)
    assert np.isfinite(model.fit(np.array([[0, 1]]), np.ones([1, 1]), verbose=0).history["loss"])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda ids: eb.embedding_bag(ids, [tf.constant(T[:2]), tf.constant(T[2:])]),
            r"\[2\] \[-1\]",
        ),
        (lambda ids: eb.routed_matmul(tf.ones([2, 3, 1]), tf.ones([4, 1, 1]), ids), "route"),
        (lambda ids: eb.sparse_sum(tf.SparseTensor(ids, [1, 2], [4, 4, 4])), "outside"),
        (lambda ids: eb.embedding_bag(tf.boolean_mask(ids, ids[:, 0] < 1), T), r"\[2\] \[-1\]"),
    ],
    ids=["shards", "routes", "coordinates", "masked"],
)
def test_what_is_made_of_stock_ops_raises_too(function, message):
    with pytest.raises(Invalid, match=message):
        compiled(function)(IDS)


@pytest.mark.parametrize("form", ["dense", "sparse", "routes", "branch"])
def test_a_step_that_raises_changes_no_variable(form):
    """XLA would use their memory for the branch that does not wait for the ids."""
    table, matrices, optimizer = (
        tf.Variable(T),
        tf.Variable(tf.ones([4, 2, 2])),
        keras.optimizers.Adam(),
    )
    tower = keras.Sequential([keras.Input([2]), *(keras.layers.Dense(2, "tanh") for _ in range(4))])
    tower.add(keras.layers.BatchNormalization())
    tower.add(keras.layers.Dropout(0.1))
    variables = [matrices if form == "routes" else table, *tower.trainable_variables]
    optimizer.build(variables)

    @compiled
    def step(ids, x):
        with tf.GradientTape() as tape:
            hidden = tower(x, training=True)
            if form == "routes":
                found = eb.routed_matmul(hidden, matrices, ids[:, 0])
            elif form == "sparse":
                found = eb.embedding_bag(tf.SparseTensor(ids, [1, 2], [2, 4]), table)
            elif form == "branch":
                found = tf.cond(x[0, 0] > 0, lambda: eb.embedding_bag(ids, table), lambda: hidden)
            else:
                found = eb.embedding_bag(ids, table, hidden)
            loss = tf.reduce_sum(tf.sin(found * hidden))
        optimizer.apply(tape.gradient(loss, variables))
        return loss

    step(tf.constant([[0, 1], [1, 3]], tf.int64), T[:2])
    state = [table, matrices, *tower.variables, *optimizer.variables]
    before = [np.array(each.numpy()) for each in state]
    with pytest.raises(Invalid, match="outside"):
        step(tf.constant([[0, 1], [4, 3]], tf.int64), T[:2])
    for variable, value in zip(state, before, strict=True):
        assert_array_equal(variable.numpy(), value)


def test_a_bad_id_raises_in_a_quantized_table():
    (layer := eb.EmbeddingBag(4, 2, weights=T)).quantize("int8")
    with pytest.raises(Invalid, match="outside the table"):
        compiled(layer.call)(IDS)


@pytest.mark.parametrize("dtype", [tf.float32, tf.bfloat16])
def test_a_bad_row_in_a_gradient_raises_before_the_update(dtype):
    table, optimizer = tf.Variable(tf.cast(T, dtype)), make("sgd")
    optimizer.build([table])
    step = compiled(lambda rows: optimizer.apply([tf.IndexedSlices(tf.ones([2, 2]), rows)]))
    with pytest.raises(Invalid, match=r"outside the table's rows.*\[1\] \[4\] \[4\]"):
        step(tf.constant([0, 4]))
    assert_array_equal(tf.cast(table, tf.float32), T)


@pytest.mark.parametrize(
    ("arrange", "is_fixed"),
    [
        (lambda ids, n: tf.concat([ids, ids], 0)[:, 1:] * 1, True),
        (lambda ids, n: tf.reshape(ids, [tf.shape(ids)[0] * 3, 1]), True),
        (lambda ids, n: tf.boolean_mask(ids, ids[:, 0] > 0), False),
        (lambda ids, n: ids[:n], False),
        (lambda ids, n: tf.function(lambda own: own + 0)(ids[:n]), False),
        (lambda ids, n: tf.cond(n > 0, lambda: ids[:n], lambda: ids), False),
        (lambda ids, n: tf.unique(tf.reshape(ids, [-1])).y[:, None], False),
    ],
)
def test_ids_whose_number_follows_the_data_are_left_to_stock_ops(arrange, is_fixed):
    def look_up(ids, n):
        return tf.reduce_sum(eb.embedding_bag(arrange(ids, n), T, padding_index=-1), axis=0)

    function = compiled(look_up, tf.TensorSpec([None, 3], tf.int64), tf.TensorSpec([], tf.int32))
    assert_array_equal(function(IDS, 1), look_up(IDS, 1))
    assert ("pool" in handlers(function, IDS, tf.constant(1))) == is_fixed


@pytest.mark.parametrize("jit", [None, True])
def test_so_are_those_that_an_inner_function_is_given(jit):
    inner = tf.function(lambda ids: eb.embedding_bag(ids, T, padding_index=-1), jit_compile=jit)
    function = compiled(lambda ids, n: tf.reduce_sum(inner(ids[:n]), axis=0))
    assert_array_equal(
        function.get_concrete_function(IDS, tf.constant(1))(IDS, tf.constant(1)), [4, 6]
    )


@pytest.mark.parametrize("flow", ["cond", "loop", "function", "vectorized"])
def test_within_other_control_flow(flow):
    if IS_2_20 and flow == "vectorized":
        pytest.skip("There the gradient of a plain tf.gather fails too.")
    table = tf.Variable(T)

    def gradient(ids):
        def look_up(own=ids):
            return eb.embedding_bag(own, table, padding_index=-1) ** 2

        with tf.GradientTape() as tape:
            pooled = {
                "cond": lambda: tf.cond(ids[0, 0] == 0, look_up, lambda: tf.zeros([2, 2])),
                "loop": lambda: tf.map_fn(look_up, ids, fn_output_signature=tf.float32),
                "function": lambda: tf.function(look_up)(ids),
                "vectorized": lambda: tf.vectorized_map(look_up, ids),
            }[flow]()
        return tf.convert_to_tensor(tape.gradient(pooled, table))

    assert_array_equal(compiled(gradient)(IDS), [[8, 12], [42, 52], [0, 0], [68, 80]])


@pytest.mark.parametrize("kind", [tf.Variable, tf.constant])
@pytest.mark.parametrize("options", [{"combiner": "sqrtn"}, {"max_norm": 4.0}], ids=str)
def test_higher_derivatives(kind, options):
    table, upstream = kind(np.float64(T)), tf.constant([[1.0, -2.0], [0.5, 3.0]], tf.float64)

    def derivatives(weights):
        def look_up():
            return eb.embedding_bag(IDS, table, weights, padding_index=-1, **options)

        with tf.GradientTape() as outer:
            outer.watch(sources := [table, weights])
            with tf.GradientTape() as inner:
                inner.watch(sources)
                loss = tf.reduce_sum(upstream * tf.sin(look_up()))
            firsts = map(tf.convert_to_tensor, inner.gradient(loss, sources))
            penalty = tf.add_n([tf.reduce_sum(each**2) for each in firsts])
        with tf.autodiff.ForwardAccumulator(weights, weights**2) as accumulator:
            tangent = accumulator.jvp(look_up())
        with tf.GradientTape() as tape:
            tape.watch(sources)
            pooled = look_up()
        seconds = map(tf.convert_to_tensor, outer.gradient(penalty, sources))
        return [*seconds, tangent, *tape.jacobian(pooled, sources)]

    weights = tf.constant([[1.0, 2.0, 3.0], [0.5, -1.0, 2.0]], tf.float64)
    pairs = (on_path(way, derivatives)(weights) for way in ("xla", "portable"))
    for found, expected in zip(*pairs, strict=True):
        assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def test_a_saved_function_has_stock_ops_alone(tmp_path):
    module = tf.Module()
    module.table = tf.Variable(T)
    signature = tf.TensorSpec([None, 3], tf.int64)
    module.look_up = compiled(
        lambda ids: eb.embedding_bag(ids, module.table, padding_index=-1), signature
    )
    assert handlers(module.look_up, IDS) == ["pool"]
    tf.saved_model.save(module, tmp_path)
    assert not re.search(b"XlaCallModule|EmbeddingBag", (tmp_path / "saved_model.pb").read_bytes())
    loaded = tf.saved_model.load(tmp_path)
    assert_array_equal(loaded.look_up(IDS), module.look_up(IDS))


def test_a_saved_concrete_function_calls_the_kernels(tmp_path):
    module = tf.Module()
    module.table = tf.Variable(T)
    look_up = compiled(lambda ids: eb.embedding_bag(ids, module.table, padding_index=-1))
    tf.saved_model.save(module, tmp_path, look_up.get_concrete_function(IDS))
    loaded = tf.saved_model.load(tmp_path)
    assert_array_equal(loaded.signatures["serving_default"](IDS)["output_0"], look_up(IDS))


@pytest.mark.parametrize(
    ("optimizer", "is_mirrored"),
    [(keras.optimizers.Nadam, False), (keras.optimizers.Adam, True), (eb.optimizers.Adam, True)],
)
def test_fit_builds_the_optimizer_and_runs_in_one_replica(optimizer, is_mirrored):
    strategy = tf.distribute.MirroredStrategy(["CPU:0"]) if is_mirrored else None
    results = []
    for jit_compile in (False, True):
        with (strategy or tf.distribute.get_strategy()).scope():
            layers = [eb.EmbeddingBag(4, 2, weights=T), keras.layers.Dense(1, None, True, "ones")]
            model = keras.Sequential([keras.Input([2], dtype="int64"), *layers])
            model.compile(optimizer(0.1), "mse", jit_compile=jit_compile)
        model.fit(np.array([[0, 1], [3, 1]]), np.ones([2, 1]), verbose=0)
        results.append(model.get_weights())
    assert model.jit_compile
    for expected, found in zip(*results, strict=True):
        assert_allclose(found, expected, rtol=1e-5)


def test_an_odd_label_stays_text():
    name = 'a"b\\c}\té\n'
    layer = eb.MultiEmbeddingBag({"t": eb.EmbeddingBag(4, 2)}, {name: "t"})
    layer.build()
    with pytest.raises(Invalid, match=re.escape(f"Feature {name!r}: indices[0, 2] = -1")):
        compiled(lambda ids: layer.call({name: ids})[name])(IDS)
