"""Keras optimizers whose cost on a sparse gradient follows the batch, not the table."""

from tf_embeddingbag.optimizers import _optimizers
from tf_embeddingbag.optimizers._conversion import from_keras
from tf_embeddingbag.optimizers._loss_scale import LossScaleOptimizer
from tf_embeddingbag.optimizers._optimizers import *  # noqa: F403

__all__ = ["LossScaleOptimizer", "from_keras"]
__all__ += _optimizers.__all__
