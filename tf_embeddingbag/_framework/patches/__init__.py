"""Wraps the few functions of Keras and TensorFlow that would get our tables wrong.

Each wrapper has its reason, and leaves a model without our layers or lookups as it was. There is
one only where a layer or a variable has no means of its own. Unlike the rest of `_framework`, they
use all of the package, and only its `__init__` imports them.
"""

from . import deltas, files, gradients, inputs, porting, signatures, training, weights, xla  # noqa: F401
