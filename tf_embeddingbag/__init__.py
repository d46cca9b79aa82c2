"""A fast EmbeddingBag for TensorFlow and Keras 3."""

import sys

from tf_embeddingbag import callbacks, compat, layers, optimizers
from tf_embeddingbag._backends.choice import portable
from tf_embeddingbag._deltas.chain import apply_delta, export_delta
from tf_embeddingbag._framework import patches as _patches  # noqa: F401
from tf_embeddingbag._framework import tracing as _tracing
from tf_embeddingbag._framework.library import build_info
from tf_embeddingbag._functions.coo import CooTensor
from tf_embeddingbag._functions.drop_ins import (
    embedding_lookup_sparse,
    safe_embedding_lookup_sparse,
)
from tf_embeddingbag._functions.lookups import embedding_bag, sparse_segment_combine
from tf_embeddingbag._functions.many import embedding_bags
from tf_embeddingbag._functions.retrieval import softmax_loss, top_k
from tf_embeddingbag._functions.routed import routed_matmul
from tf_embeddingbag._functions.sparse_sum import sparse_sum
from tf_embeddingbag._serving.export import export
from tf_embeddingbag.dynamic._delta import Delta
from tf_embeddingbag.dynamic._table import DynamicTable
from tf_embeddingbag.layers import (
    DynamicEmbedding,
    EmbeddingBag,
    MultiEmbeddingBag,
    Retrieval,
    RoutedDense,
)

__version__ = "0.2.0"

__all__ = [
    "CooTensor",
    "Delta",
    "DynamicEmbedding",
    "DynamicTable",
    "EmbeddingBag",
    "MultiEmbeddingBag",
    "Retrieval",
    "RoutedDense",
    "apply_delta",
    "build_info",
    "callbacks",
    "compat",
    "embedding_bag",
    "embedding_bags",
    "embedding_lookup_sparse",
    "export",
    "export_delta",
    "layers",
    "optimizers",
    "portable",
    "routed_matmul",
    "safe_embedding_lookup_sparse",
    "softmax_loss",
    "sparse_segment_combine",
    "sparse_sum",
    "top_k",
]

_tracing.hide_from_autograph(sys.modules[__name__])
