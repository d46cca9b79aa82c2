"""Keras optimizers whose cost on a sparse gradient follows the batch, not the table."""

from tf_embeddingbag.optimizers._conversion import from_keras
from tf_embeddingbag.optimizers._loss_scale import LossScaleOptimizer
from tf_embeddingbag.optimizers._optimizers import SGD, Adagrad, Adam, Ftrl, RowwiseAdagrad

__all__ = ["SGD", "Adagrad", "Adam", "Ftrl", "LossScaleOptimizer", "RowwiseAdagrad", "from_keras"]
