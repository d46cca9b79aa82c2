"""Wraps the few functions of Keras and TensorFlow that would get our tables wrong.

Each wrapper has its reason, and leaves a model without our layers or lookups as it was. There is
one only where a layer or a variable has no means of its own. Importing this package installs them.
"""

from tf_embeddingbag._hooks import files, gradients, inputs, optimizers, signatures, weights

__all__ = ["files", "gradients", "inputs", "optimizers", "signatures", "weights"]
