"""What Keras and TensorFlow can do with a layer, each under the public names that it exercises.

A use takes a function that makes the layer, and a directory. It returns numbers.
"""

from tests.support.uses import in_keras, in_tensorflow
from tests.support.uses.common import COVERED, USES, model_with

__all__ = ["COVERED", "USES", "in_keras", "in_tensorflow", "model_with"]
