"""The backend within `jit_compile=True`, where no op can raise and no shape can follow the data."""

import tensorflow as tf

from tf_embeddingbag._backends import marks
from tf_embeddingbag._backends.backend import Backend
from tf_embeddingbag._backends.requests import Parts, Sums


class Xla(Backend):
    @staticmethod
    def _gather_trained(table: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
        marks.mark(table, marks.UNDER_XLA)
        return tf.gather(table, ids)  # XLA reads row 0 for -1, and writes none.

    def sum_axes(self, x: Parts, axes: list[int], keepdims: bool = False) -> Sums:
        if set(range(x.indices.shape[1])) - set(axes):
            # XLA has shapes of bounded size, but they can abort the process.
            raise ValueError(
                "XLA cannot compile a sparse result, whose size depends on the data. Sum every "
                "sparse axis, use CooTensor.to_dense, or do this outside the function with "
                "jit_compile=True."
            )
        return super().sum_axes(x, axes, keepdims)
