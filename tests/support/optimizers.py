"""The optimizers that lazy_reference.py describes, and gradients for them."""

import tensorflow as tf

import tf_embeddingbag as eb
from tests.support.lazy_reference import CONFIGS, RATE


def make(name, module=eb.optimizers, **options):
    kind, arguments = CONFIGS[name]
    return getattr(module, kind)(**{"learning_rate": RATE, **arguments, **options})


def slices(indices, values, dtype=tf.float32):
    return tf.IndexedSlices(tf.constant(values, dtype), tf.constant(indices, tf.int64))
