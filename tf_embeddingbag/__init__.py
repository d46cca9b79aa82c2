"""A fast EmbeddingBag for TensorFlow and Keras 3."""

from tf_embeddingbag import compat, layers, optimizers
from tf_embeddingbag._backend import portable
from tf_embeddingbag._functions import embedding_bag, sparse_segment_combine
from tf_embeddingbag._library import build_info
from tf_embeddingbag.dynamic._delta import Delta
from tf_embeddingbag.dynamic._table import DynamicTable
from tf_embeddingbag.layers import DynamicEmbedding, EmbeddingBag

__version__ = "0.1.0"

__all__ = [
    "Delta",
    "DynamicEmbedding",
    "DynamicTable",
    "EmbeddingBag",
    "build_info",
    "compat",
    "embedding_bag",
    "layers",
    "optimizers",
    "portable",
    "sparse_segment_combine",
]
