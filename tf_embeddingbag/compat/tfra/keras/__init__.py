"""Recommenders-Addons' Keras layers."""

from tf_embeddingbag.compat.tfra.keras import layers

__all__ = ["layers"]
