"""TensorFlow's transformations of functions, and its modes of differentiation."""

import keras
import numpy as np
import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.layer_kinds import IDS, rows_of
from tests.support.uses.common import STEPS, TENSOR, bare, stepped, use

# Transformations of functions.


@use("tf.function", "tf.autodiff.GradientTape", "tf.GradientTape.gradient")
def function(make, _):
    signature = [tf.TensorSpec([None, None], tf.int64)]
    return stepped(make(), lambda lookup: tf.function(lookup, signature)(TENSOR))


@use()
def function_for_xla(make, _):
    return stepped(make(), lambda lookup: lookup(TENSOR), tf.function(jit_compile=True))


@use("tf.cond", "tf.case", "tf.switch_case", "keras.ops.cond", "keras.ops.switch")
def conditionals(make, _):
    def run(lookup):
        choice = tf.random.uniform([], 1, 2, tf.int32)
        branches = [lambda: 2 * lookup(TENSOR), lambda: lookup(TENSOR)]
        return (
            keras.ops.cond(choice > 0, branches[0], lambda: tf.zeros([4, 2]))
            + tf.case([(choice > 0, branches[0])], branches[1])
            + keras.ops.switch(choice, branches)
        )

    return stepped(make(), run, tf.function)


_LOOPS = "tf.while_loop tf.map_fn tf.scan tf.foldl tf.foldr keras.ops.fori_loop keras.ops.map"


def _loops(lookup):
    def add(total, ids):
        return total + lookup(ids)

    zeros = tf.zeros([2, 2])
    return (
        keras.ops.fori_loop(0, 2, lambda i, total: add(total, STEPS[i]), zeros)
        + tf.map_fn(lookup, STEPS, fn_output_signature=tf.float32)
        + tf.scan(add, STEPS, zeros)
        + tf.foldl(add, STEPS, zeros)
        + tf.foldr(add, STEPS, zeros)
    ) / 5


@use(*_LOOPS.split(), "keras.ops.scan", "keras.ops.while_loop", "keras.ops.associative_scan")
def loops(make, _):
    (layer := make())(IDS)
    return tf.function(_loops)(layer), stepped(layer, _loops)


@use()
def gradients_through_traced_loops(make, _):
    return stepped(make(), _loops, tf.function)


@use("tf.vectorized_map", "keras.ops.vectorized_map", "keras.ops.vectorize")
def vectorized_map(make, _):
    return stepped(make(), lambda lookup: tf.vectorized_map(lookup, STEPS), tf.function)


@use("tf.py_function", "tf.numpy_function")
def python_functions(make, _):
    (layer := make())(IDS)
    calls = (tf.py_function, tf.numpy_function)
    return tf.function(lambda: [call(layer, [TENSOR], tf.float32) for call in calls])()


@use("tf.recompute_grad")
def recompute_grad(make, _):
    return stepped(make(), lambda lookup: tf.recompute_grad(lookup)(TENSOR))


@use()
def recompute_grad_in_a_function(make, _):
    return stepped(make(), lambda f: tf.recompute_grad(f)(TENSOR), tf.function)


@use("tf.custom_gradient", "tf.grad_pass_through", "keras.ops.custom_gradient")
def custom_gradient(make, _):
    def run(lookup):
        @tf.custom_gradient
        def halved(ids):
            with tf.GradientTape() as tape:
                output = lookup(ids)
            return output, lambda upstream, variables: (
                None,
                tape.gradient(output, variables, upstream / 2),
            )

        return tf.grad_pass_through(tf.round)(halved(TENSOR))

    return stepped(make(), run)


# Modes of differentiation.


@use("tf.gradients")
def symbolic_gradients(make, _):
    scale, variables = tf.Variable(2.0), bare(layer := make())

    @tf.function
    def step():
        gradients = tf.gradients(tf.square(scale * layer(TENSOR)), [scale, *variables])
        optimizer.apply(gradients, [scale, *variables])

    optimizer = eb.optimizers.SGD(0.01)
    step()
    return rows_of(layer)


@use("tf.GradientTape.watched_variables")
def a_persistent_tape(make, _):
    scale, _ = tf.Variable(2.0), bare(layer := make())
    with tf.GradientTape(persistent=True) as tape:
        first = scale * layer(TENSOR)
        second = tf.square(first)
    variables = tape.watched_variables()
    gradients = [tape.gradient(loss, variables) for loss in (first, second)]
    for own in gradients:
        eb.optimizers.SGD(0.01).apply(own, variables)
    return rows_of(layer)


def _as_table(gradients):
    """Of one variable or of its shards, with the table's two axes last."""
    dense = [np.asarray(tf.convert_to_tensor(gradient)) for gradient in gradients]
    dense = [each[..., 0, :] if each.shape[-3:] == (5, 1, 2) else each for each in dense]
    return np.concatenate(dense, axis=-2) if dense else 0


@use()
def gradients_for_each_example(make, _):
    variables = bare(layer := make())

    def gradient(ids):
        with tf.GradientTape() as tape:
            output = tf.square(layer(ids[None]))
        return [output, *tape.gradient(output, variables)]

    output, *gradients = tf.vectorized_map(gradient, TENSOR)
    return output, _as_table(gradients)


@use("tf.GradientTape.jacobian", "tf.GradientTape.batch_jacobian")
def jacobians(make, _):
    variables, factors = bare(layer := make()), tf.ones([4, 2])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(factors)
        output = factors * layer(TENSOR)
    of_table = tape.jacobian(output, variables) if variables else []
    return tape.batch_jacobian(output, factors), _as_table(of_table)


@use("tf.hessians", "keras.ops.grad")
def second_derivatives(make, _):
    def run(lookup):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(lookup(TENSOR) ** 3)
        gradients = tape.gradient(loss, tape.watched_variables())
        return sum(tf.reduce_sum(getattr(each, "values", each)) for each in gradients) / 1000

    return stepped(make(), run)


@use("tf.autodiff.ForwardAccumulator", "keras.ops.jvp")
def forward_mode_beside_the_table(make, _):
    factor, _ = tf.constant(2.0), bare(layer := make())
    with tf.autodiff.ForwardAccumulator(factor, 1.0) as accumulator:
        output = factor * layer(TENSOR)
    return accumulator.jvp(output)


@use()
def forward_mode_in_the_table(make, _):
    variables, factor = bare(layer := make()), tf.constant(2.0)
    primals = [factor, *variables]
    with tf.autodiff.ForwardAccumulator(primals, [tf.ones_like(p) for p in primals]) as accumulator:
        output = factor * tf.square(layer(TENSOR))
    return accumulator.jvp(output)
