"""What the export that is being traced can use."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from tf_embeddingbag._framework.scoped import Scoped


@dataclasses.dataclass(frozen=True)
class Recipe:
    # It has a second form of each lookup, for TensorFlow on a CPU.
    fuses: bool = False
    # Tables are gathered from by their handles. After one such op, or a scatter, TensorFlow copies
    # a variable whenever it is read as a tensor.
    by_handle: bool = False
    # For ONNX: the tensor that stands for a table, or with a slice for these of its bytes.
    stand_in: Callable[[tf.Variable, slice | None], tf.Tensor] | None = None


recipe = Scoped[Recipe | None](None)


def current_recipe() -> Recipe:
    return recipe.get() or Recipe()
