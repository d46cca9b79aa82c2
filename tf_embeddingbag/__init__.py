"""A fast EmbeddingBag for TensorFlow and Keras 3."""

from tf_embeddingbag import compat, layers, optimizers
from tf_embeddingbag._backend import portable
from tf_embeddingbag._coo import CooTensor
from tf_embeddingbag._functions import embedding_bag, sparse_segment_combine
from tf_embeddingbag._library import build_info
from tf_embeddingbag._many import embedding_bags
from tf_embeddingbag._routed import routed_matmul
from tf_embeddingbag._sparse_sum import sparse_sum
from tf_embeddingbag.dynamic._delta import Delta
from tf_embeddingbag.dynamic._table import DynamicTable
from tf_embeddingbag.layers import DynamicEmbedding, EmbeddingBag, MultiEmbeddingBag, RoutedDense

__version__ = "0.1.0"

__all__ = [
    "CooTensor",
    "Delta",
    "DynamicEmbedding",
    "DynamicTable",
    "EmbeddingBag",
    "MultiEmbeddingBag",
    "RoutedDense",
    "build_info",
    "compat",
    "embedding_bag",
    "embedding_bags",
    "layers",
    "optimizers",
    "portable",
    "routed_matmul",
    "sparse_segment_combine",
    "sparse_sum",
]
