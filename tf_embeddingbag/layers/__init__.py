"""Keras 3 layers."""

from tf_embeddingbag._functions.lookups import embedding_bag as embeddingbag
from tf_embeddingbag.layers.dynamic_embedding import DynamicEmbedding
from tf_embeddingbag.layers.embedding_bag import EmbeddingBag
from tf_embeddingbag.layers.multi_embedding_bag import MultiEmbeddingBag
from tf_embeddingbag.layers.retrieval import Retrieval
from tf_embeddingbag.layers.routed_dense import RoutedDense

__all__ = [
    "DynamicEmbedding",
    "EmbeddingBag",
    "MultiEmbeddingBag",
    "Retrieval",
    "RoutedDense",
    "embeddingbag",
]
