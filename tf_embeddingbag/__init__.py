"""A fast EmbeddingBag for TensorFlow and Keras 3."""

import sys

from tf_embeddingbag import _hooks, _private_api, _vectorization, compat, layers, optimizers  # noqa: F401
from tf_embeddingbag._backend import portable
from tf_embeddingbag._coo import CooTensor
from tf_embeddingbag._drop_ins import embedding_lookup_sparse, safe_embedding_lookup_sparse
from tf_embeddingbag._export import export
from tf_embeddingbag._functions import embedding_bag, sparse_segment_combine
from tf_embeddingbag._library import build_info
from tf_embeddingbag._many import embedding_bags
from tf_embeddingbag._routed import routed_matmul
from tf_embeddingbag._sparse_sum import sparse_sum
from tf_embeddingbag.dynamic._delta import Delta
from tf_embeddingbag.dynamic._table import DynamicTable
from tf_embeddingbag.layers import DynamicEmbedding, EmbeddingBag, MultiEmbeddingBag, RoutedDense

__version__ = "0.2.0"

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
    "embedding_lookup_sparse",
    "export",
    "layers",
    "optimizers",
    "portable",
    "routed_matmul",
    "safe_embedding_lookup_sparse",
    "sparse_segment_combine",
    "sparse_sum",
]

_private_api.hide_from_autograph(sys.modules[__name__])
