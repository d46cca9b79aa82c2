"""Keras 3 layers."""

from tf_embeddingbag._functions import embedding_bag as embeddingbag
from tf_embeddingbag.layers.dynamic_embedding import DynamicEmbedding
from tf_embeddingbag.layers.embedding_bag import EmbeddingBag

__all__ = ["DynamicEmbedding", "EmbeddingBag", "embeddingbag"]
