"""Keras callbacks."""

from tf_embeddingbag.callbacks._tables import Tables

__all__ = ["Tables"]
