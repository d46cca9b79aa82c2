"""The optimizers: their numbers on every path, their refusals, and their place in a model."""

import concurrent.futures
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tf_embeddingbag as eb
from benchmarks import tiny
from tests.backends import test_update_kernels as kernel_tests
from tests.support.lazy_reference import CONFIGS, LazyReference
from tests.support.optimizers import make, slices
from tests.support.problems import Problem, T, dense, on_path, seeds
from tests.support.processes import peak_growth, run_python
from tf_embeddingbag._framework.library import ops

pytestmark = pytest.mark.simulated

stock_paths = pytest.mark.parametrize("path", ["portable", "xla"])


@stock_paths
@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.unsimulated
def test_the_portable_rules(name, path):
    rng = np.random.default_rng(0)
    batches = [rng.integers(0, 20, size) for size in (12, 12, 0, 12)]
    kernel_tests.check_steps(name, rng, (30, 5), batches, path=path)
    kernel_tests.check_steps(name, rng, (30,), batches[:2], tf.float64, path, weight_decay=0.25)


@stock_paths
@kernel_tests.sixteen_bits
@pytest.mark.unsimulated
def test_the_portable_rounding(dtype, path):
    kernel_tests.test_a_16_bit_table_lands_next_to_the_exact_result("adam", dtype, path)
    kernel_tests.test_small_updates_are_not_lost(dtype, 1.0, path)
    kernel_tests.test_a_zero_update_changes_no_16_bit_value(dtype, path)


@pytest.mark.parametrize("name", [name for name in CONFIGS if name != "rowwise"])
def test_the_formulas_are_those_of_keras(name):
    """With every row in every batch, lazy and dense updates agree."""
    rng = np.random.default_rng(0)
    tables = [tf.Variable(T) for _ in range(3)]
    optimizers = [
        make(name, module, weight_decay=0.1)
        for module in (eb.optimizers, eb.optimizers, keras.optimizers)
    ]
    for _ in range(4):
        sparse = slices([3, 0, 1, 2, 0], rng.normal(size=[5, 2]))
        merged = tf.math.unsorted_segment_sum(sparse.values, sparse.indices, 4)
        for optimizer, gradient, table in zip(
            optimizers, (sparse, merged, merged), tables, strict=True
        ):
            optimizer.apply([gradient], [table])
    assert_allclose(tables[0], tables[2], rtol=1e-5, atol=1e-6)
    assert_array_equal(tables[1], tables[2])


@pytest.mark.parametrize("shape", [(4,), (4, 2), (4, 2, 3)])
def test_rowwise_adagrad_on_a_dense_gradient(shape):
    gradient = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    table, optimizer = tf.Variable(tf.ones(shape)), make("rowwise")
    reference = LazyReference("rowwise", table.numpy())
    optimizer.apply([tf.constant(gradient)], [table])
    reference.step(np.arange(4), gradient)
    assert_allclose(table, reference.table, rtol=1e-6)
    assert optimizer.variables[-1].shape == (4,)


@pytest.mark.parametrize("name", ["momentum", "rowwise", "adam"])
@pytest.mark.parametrize("shape", [(), (3,), (3, 2)])
def test_a_dense_gradient_of_a_16_bit_variable(name, shape):
    variable, optimizer = tf.Variable(tf.ones(shape, tf.float16)), make(name)
    reference = LazyReference(name, [1.0])
    optimizer.apply([tf.ones(shape, tf.float16)], [variable])
    reference.step([0], [1.0])
    assert_allclose(dense(variable), reference.table[0], rtol=2e-3)


@kernel_tests.sixteen_bits
@pytest.mark.parametrize("name", CONFIGS)
def test_a_16_bit_scalar_is_updated_in_float32(name, dtype):
    variable, optimizer = tf.Variable(1.0, dtype=dtype), make(name, weight_decay=0.5)
    reference = LazyReference(name, [1.0], weight_decay=0.5)
    optimizer.apply([tf.constant(2.0**-13, dtype)], [variable])  # In float16 its square is 0.
    reference.step([0], [2.0**-13])
    gap = 2**-10 if dtype == tf.float16 else 2**-7
    assert_allclose(dense(variable), reference.table[0], rtol=gap)


@pytest.mark.parametrize("setting", ["xla", "mirrored"])
def test_adam_moves_a_bfloat16_scalar(setting, mirrored):
    strategy = mirrored if setting == "mirrored" else tf.distribute.get_strategy()
    with strategy.scope():
        variable, optimizer = keras.Variable(1.0, dtype="bfloat16"), make("adam")
        optimizer.build([variable])

    @tf.function(jit_compile=setting == "xla")
    def step():
        strategy.run(lambda: optimizer.apply([tf.ones([], tf.bfloat16)]))

    step()
    assert_allclose(dense(variable), 0.875, rtol=2**-7)


def test_a_dense_gradient_of_a_16_bit_variable_of_unknown_length():
    variable = tf.Variable(tf.ones([3, 2], tf.float16), shape=[None, 2])
    make("sgd").apply([tf.ones([3, 2], tf.float16)], [variable])
    assert_array_equal(variable, np.full([3, 2], 0.875))


@pytest.mark.parametrize("name", tiny.RACES)
@pytest.mark.unsimulated
@pytest.mark.one_version
def test_many_steps_equal_those_of_tensorflow_1(name):
    tables = [tiny.Trainer(optimizer).run(1000) for optimizer in tiny.RACES[name].makers]
    assert_allclose(*tables, rtol=1e-5)


def test_adam_is_lazy(path):
    table, optimizer = tf.Variable(T), eb.optimizers.Adam(0.1)
    optimizer.build([table])
    for row in (0, 2):
        on_path(path, optimizer.apply)([slices([row], [[1, 1]])])
        assert_allclose(table[0], [0.9, 1.9], rtol=1e-5)


def test_duplicate_rows_are_added_before_they_are_squared(path):
    table, optimizer = tf.Variable(T), eb.optimizers.Adagrad(0.1, initial_accumulator_value=0)
    optimizer.build([table])
    on_path(path, optimizer.apply)([slices([1, 1], [[1, 1], [2, 2]])])
    assert_allclose(table, [T[0], [2.9, 3.9], T[2], T[3]], rtol=1e-6)
    assert_array_equal(optimizer.variables[-1], [[0, 0], [9, 9], [0, 0], [0, 0]])


@pytest.mark.parametrize(
    ("gradient", "message"),
    [
        (slices([0, 4], np.ones([2, 2])), "outside the table"),
        (slices([1, 1, -1], np.ones([3, 2])), "outside the table"),
        (slices([0, 1], np.ones([2, 1])), "[Ss]hape"),
        (slices([0, 1], np.ones([2])), "[Ss]hape"),
        (slices([0, 1], np.ones([3, 2])), "values must"),
        (slices([[0, 1]], np.ones([1, 2])), "[Ss]hape"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"clipnorm": 1.0}, {"weight_decay": 0.1}])
@pytest.mark.parametrize("path", ["native", "portable"])
def test_a_refused_update_writes_nothing(gradient, message, options, path):
    table, optimizer = tf.Variable(T), make("adam", **options)
    optimizer.build([table])
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        on_path(path, optimizer.apply)([gradient])
    assert_array_equal(table, T)
    assert not np.any([slot.numpy() for slot in optimizer.variables[2:]])


@pytest.mark.parametrize("options", [{}, {"clipvalue": 5.0}])
@pytest.mark.unsimulated
def test_stock_ops_under_xla_drop_bad_rows(options):
    table, optimizer = tf.Variable(T), make("momentum", weight_decay=1.0, **options)
    optimizer.build([table])
    apply = on_path("portable xla", optimizer.apply)
    apply([slices([4, -1], np.full([2, 2], np.nan))])
    assert_array_equal(table, T)
    apply([slices([4, 1], [[np.nan, 1], [1, 4]])])
    assert_array_equal(table, [T[0], [2.5, 3], T[2], T[3]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: {"rule": "lion"}, "no update rule 'lion'"),
        (lambda table: {"slots": []}, "takes 1 slots and 1 settings, not 0 and 1"),
        (lambda table: {"settings": []}, "not 1 and 0"),
        (lambda table: {"slots": [table]}, "must all differ"),
        (lambda table: {"slots": [tf.Variable(T[:3])]}, "Slot 0 must have shape"),
        (lambda table: {"slots": [tf.Variable(np.ones([4, 2]))]}, "holds double"),
        (lambda table: {"rule": "rowwise_adagrad"}, r"must have shape \[4\]"),
        (lambda table: {"values": np.ones([1, 2])}, "must be float"),
        (lambda table: {"learning_rate": tf.zeros([0])}, "scalars"),
        (lambda table: {"earlier_steps": []}, "scalars"),
    ],
)
def test_the_raw_op_checks_its_inputs(change, message):
    table = tf.Variable(T)
    arguments = {"slots": [tf.Variable(T)], "indices": [0], "values": T[:1], "learning_rate": 1.0}
    arguments |= {"earlier_steps": 0, "weight_decay": 0.0, "settings": [0.0], "rule": "adagrad"}
    arguments |= change(table)
    handles = [slot.handle for slot in arguments["slots"]]
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        ops.resource_sparse_update(table.handle, **{**arguments, "slots": handles}, T=tf.float32)
    assert_array_equal(table, T)


def test_slots_that_are_made_in_a_function_join_their_table():
    with tf.device("CPU:1"):
        table = tf.Variable(T)
    optimizer = make("adam")
    tf.function(lambda: optimizer.apply([slices([1], [[1, 1]])], [table]))()
    assert {slot.value.device for slot in optimizer.variables if slot.ndim} == {table.device}


def test_a_value_read_earlier_does_not_change():
    table = tf.Variable(T)
    before = table.read_value()
    make("sgd").apply([slices([0], [[8, 8]])], [table])
    assert_array_equal(before, T)
    assert_array_equal(table[0], [0, 1])


def test_lookups_from_other_threads_see_whole_steps():
    table, optimizer = tf.Variable(tf.zeros([4000, 32])), eb.optimizers.SGD(1.0)
    gradient = slices(np.arange(4000)[::-1], np.ones([4000, 32]))
    ids = np.arange(4000).reshape(-1, 10)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        steps = pool.submit(lambda: [optimizer.apply([gradient], [table]) for _ in range(100)])
        for output in pool.map(lambda _: eb.embedding_bag(ids, table), range(200)):
            assert np.ptp(output) == 0
        steps.result()
    assert np.all(table == -100)


IDS = np.int64([[0, 1], [1, 1], [3, 0], [1, 3]])


def shared_table_model(stock=False, dtype="float32"):
    """One table serves a bag and single items. Row 2 is never used."""
    initializer = keras.initializers.Constant(T)
    ids = keras.Input([2], dtype="int64")
    if stock:
        table = keras.layers.Embedding(4, 2, initializer)
        output = keras.ops.sum(table(ids), axis=1) * table(ids[:, 0])
    else:
        table = eb.EmbeddingBag(4, 2, initializer, dtype=dtype)
        output = table(ids) * table(ids[:, 0], pool=False)
    return keras.Model(ids, keras.layers.Dense(1, kernel_initializer="ones")(output / 100))


def fit(model, epochs=3):
    model.fit(IDS, np.zeros([4, 1]), epochs=epochs, shuffle=False, verbose=0)
    return model.get_weights()


@pytest.mark.parametrize("setting", ["ours", "stock layer", "xla", "mirrored"])
@pytest.mark.unsimulated
def test_fit_with_a_shared_table(setting, mirrored):
    oracle, dense_adam = shared_table_model(), make("adam", keras.optimizers)
    for _ in range(3):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(oracle(IDS) ** 2)
        gradients = tape.gradient(loss, oracle.trainable_weights)
        dense_adam.apply([tf.convert_to_tensor(g) for g in gradients], oracle.trainable_weights)

    with (mirrored if setting == "mirrored" else tf.distribute.get_strategy()).scope():
        model = shared_table_model(stock=setting == "stock layer")
        model.compile(make("adam"), "mean_squared_error", jit_compile=setting == "xla")
    for ours, expected in zip(fit(model), oracle.get_weights(), strict=True):
        assert_allclose(ours, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("nesterov", "float32"),
        ("rowwise", "bfloat16"),
        ("amsgrad", "bfloat16"),
        ("ftrl", "float32"),
    ],
)
@pytest.mark.unsimulated
def test_saving_and_loading_resumes_exactly(name, dtype, tmp_path):
    def compiled():
        model = shared_table_model(dtype=dtype)
        model.compile(make(name, seed=5), "mean_squared_error")
        model.optimizer.build(model.trainable_weights)
        return model

    model, from_weights, from_checkpoint = compiled(), compiled(), compiled()
    fit(model)
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    checkpoint = tf.train.Checkpoint(model=model, optimizer=model.optimizer).save(tmp_path / "c")
    from_weights.load_weights(tmp_path / "model.weights.h5")
    tf.train.Checkpoint(model=from_checkpoint, optimizer=from_checkpoint.optimizer).restore(
        checkpoint
    )

    expected = fit(model)[0]
    for resumed in (
        keras.saving.load_model(tmp_path / "model.keras"),
        from_weights,
        from_checkpoint,
    ):
        assert_array_equal(dense(fit(resumed)[0]), dense(expected))


def check_memory():
    options = [{}, {"weight_decay": 0.1}, {"global_clipnorm": 1.0}, {"loss_scale_factor": 8.0}]
    optimizers = [make(name) for name in ("sgd", "rowwise", "ftrl")]
    optimizers += [make("adam", **option) for option in options]
    optimizers += [eb.optimizers.LossScaleOptimizer(make("momentum", clipvalue=1.0))]
    for optimizer in optimizers:
        table = tf.Variable(tf.ones([1_000_000, 16]))
        optimizer.build([table])

        def step(ids, table=table, optimizer=optimizer):
            with tf.GradientTape() as tape:
                loss = eb.embedding_bag(ids, table) + tf.gather(table, ids[:, 0])
            optimizer.apply([tape.gradient(loss, table)])

        for run in (step, on_path("portable", step), tf.function(step)):
            call = functools.partial(run, tf.constant(IDS))
            call()
            assert peak_growth(call) < 8 << 20, optimizer.get_config()


@pytest.mark.unsimulated
@pytest.mark.one_version
def test_a_step_allocates_nothing_of_the_size_of_the_table():
    script = f"from {__name__} import check_memory; check_memory(); print('done')"
    # oneDNN's allocator keeps freed memory, in which a temporary copy could hide.
    assert run_python("-c", script, TF_ENABLE_ONEDNN_OPTS="0").stdout.strip() == "done"


def test_a_step_in_a_function_fuses_the_gradient_and_gives_the_same_bits():
    for seed in seeds(40):
        check_fusion(seed)


def check_fusion(seed):
    problem, name = Problem.random(seed), list(CONFIGS)[seed % len(CONFIGS)]
    if seed < 3:  # With a hot row.
        problem = Problem.make(np.random.default_rng(seed), 9000, 20, [7] * 3000, combiner="mean")
        problem.ids[::3] = 7

    def train(wrap):
        table, optimizer = tf.Variable(problem.table), make(name)
        optimizer.build([table])

        @wrap
        def step(weights):
            with tf.GradientTape() as tape:
                tape.watch(weights)
                ids, arranged = problem.arrange(problem.ids), problem.arrange(weights)
                output = eb.embedding_bag(ids, table, arranged, **problem.options)
            gradients = tape.gradient(output, [table, weights], tf.constant(problem.upstream))
            optimizer.apply(gradients[:1])
            return tf.convert_to_tensor(gradients[1])

        weights = tf.constant(
            np.ones(len(problem.ids)) if problem.weights is None else problem.weights
        )
        results = [step(weights), step(weights), table]
        return step, weights, [result.numpy().tobytes() for result in results]

    step, weights, results = train(tf.function)
    assert results == train(lambda function: function)[2]
    kinds = {op.type for op in step.get_concrete_function(weights).graph.get_operations()}
    fuses = problem.table.itemsize > 2 and problem.options["combiner"] != "max"
    assert ("ResourceEmbeddingBagUpdate" in kinds) == (
        fuses and not problem.options.get("max_norm")
    )
