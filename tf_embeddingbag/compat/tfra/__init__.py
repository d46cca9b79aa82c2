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
from tf_embeddingbag.compat.tfra._modes import (
    ModelMode,
    enable_inference_mode,
    enable_train_mode,
    get_model_mode,
)
from tf_embeddingbag.compat.tfra._optimizer import DynamicEmbeddingOptimizer
from tf_embeddingbag.compat.tfra._policies import (
    FrequencyRestrictPolicy,
    RestrictPolicy,
    TimestampRestrictPolicy,
)
from tf_embeddingbag.compat.tfra._scopes import get_variable
from tf_embeddingbag.compat.tfra._variable import Variable

__all__ = [
    "DynamicEmbeddingOptimizer",
    "FrequencyRestrictPolicy",
    "ModelMode",
    "RestrictPolicy",
    "TimestampRestrictPolicy",
    "TrainableWrapper",
    "Variable",
    "embedding_lookup",
    "embedding_lookup_sparse",
    "embedding_lookup_unique",
    "enable_inference_mode",
    "enable_train_mode",
    "get_model_mode",
    "get_variable",
    "keras",
    "read_table",
    "safe_embedding_lookup_sparse",
]
