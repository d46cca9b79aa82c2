"""The `dynamic_embedding` interface of TensorFlow Recommenders-Addons."""

from tf_embeddingbag.compat.tfra import keras
from tf_embeddingbag.compat.tfra._files import read_table
from tf_embeddingbag.compat.tfra._lookups import (
    TrainableWrapper,
    embedding_lookup,
    embedding_lookup_sparse,
    embedding_lookup_unique,
    safe_embedding_lookup_sparse,
)
from tf_embeddingbag.compat.tfra._optimizer import DynamicEmbeddingOptimizer
from tf_embeddingbag.compat.tfra._policies import (
    FrequencyRestrictPolicy,
    RestrictPolicy,
    TimestampRestrictPolicy,
)
from tf_embeddingbag.compat.tfra._variable import Variable, get_variable

__all__ = [
    "DynamicEmbeddingOptimizer",
    "FrequencyRestrictPolicy",
    "RestrictPolicy",
    "TimestampRestrictPolicy",
    "TrainableWrapper",
    "Variable",
    "embedding_lookup",
    "embedding_lookup_sparse",
    "embedding_lookup_unique",
    "get_variable",
    "keras",
    "read_table",
    "safe_embedding_lookup_sparse",
]
