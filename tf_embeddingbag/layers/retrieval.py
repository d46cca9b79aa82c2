"""The Retrieval layer."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_embeddingbag._backends.choice import PrefersKernels, portable_is_requested
from tf_embeddingbag._backends.portable.lookups import checks_of, is_serving
from tf_embeddingbag._framework import keras_layers
from tf_embeddingbag._functions import retrieval
from tf_embeddingbag._functions.negatives import Negatives
from tf_embeddingbag._inputs.arguments import integer
from tf_embeddingbag._inputs.bags import bag_of_each, with_dense_gradient
from tf_embeddingbag._inputs.checks import asserting, gated
from tf_embeddingbag._inputs.tensors import accumulator_dtype, as_any_tensor
from tf_embeddingbag._tables.items import Items, ItemsOwner
from tf_embeddingbag._tables.sharing import SharingLayer
from tf_embeddingbag.layers import _ids
from tf_embeddingbag.layers._ranking import RankingMean, recall_and_ndcg


@keras.saving.register_keras_serializable(package="tf_embeddingbag")
class Retrieval(PrefersKernels, keras_layers.WithVaryingOutputs, SharingLayer):
    """Ranks the rows of a table for each query: with targets to train, and without to search.

    >>> from tf_embeddingbag import EmbeddingBag
    >>> films = EmbeddingBag(1000, 16, combiner="mean")
    >>> layer, seen = Retrieval(films, k=5, sampled=100), [[3, 14], [15]]
    >>> layer(films(seen), targets=[92, 65]).shape
    TensorShape([2])
    >>> scores, ids = layer(films(seen), exclude=seen)
    >>> ids.shape
    TensorShape([2, 5])

    Args:
        items: An `EmbeddingBag`, a `DynamicEmbedding` or a `DynamicTable`. Others may share it.
        k: How many rows a search returns.
        sampled: As in `softmax_loss`; so are `in_batch`, `frequencies` and `normalize`.
        temperature: A positive number, which divides the scores in the loss.
        seed: For the sequence of negatives.
        loss_weight: The mean loss times this joins the model's losses. At 0 it does not.
        metric_prefix: Goes before `recall_at_K` and `ndcg_at_K`, to tell two such layers apart.

    Call arguments:
        queries: Floats `[..., width]`. Those that a Keras mask hides have no loss.
        targets: For each query an id `[...]`, or a bag of them `[..., length]`.
        exclude: As in `top_k`. It applies to the search and the metrics, and not to the loss.
        training: If false, as in `evaluate`, a call with targets also searches, for the metrics.

    Returns:
        With targets, each query's loss `[...]`: for a bag, the mean. Without, what `top_k` does.
    """

    def __init__(
        self,
        items: Any,
        k: int = 10,
        *,
        sampled: int | None = None,
        in_batch: bool = False,
        frequencies: Any = None,
        temperature: float = 1.0,
        normalize: bool = False,
        seed: int | None = None,
        loss_weight: float = 1.0,
        metric_prefix: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # Scores are at least float32.
        if not isinstance(items, ItemsOwner):
            raise TypeError(
                f"items must be an EmbeddingBag, a DynamicEmbedding or a DynamicTable, not "
                f"{type(items).__name__}. For a matrix, pass EmbeddingBag(..., weights=matrix)."
            )
        if not isinstance(loss_weight, (int, float, np.number)) or not 0 <= loss_weight < math.inf:
            raise ValueError(f"loss_weight must be a number, at least 0, not {loss_weight!r}.")
        keras_layers.accept_python_inputs(self)
        self.supports_masking = True
        self.items: Any = items
        self.items._add_user(self)
        self.k = integer("k", k, high=tf.int32.max)
        self.frequencies = None if frequencies is None else np.array(frequencies)
        self._negatives = Negatives.of(sampled, in_batch, self.frequencies)
        self.temperature = retrieval.check_temperature(temperature)
        self.normalize = bool(normalize)
        self.seed = None if seed is None else integer("seed", seed, 0, tf.int32.max)
        self.seed_generator = keras.random.SeedGenerator(self.seed)
        self.loss_weight = float(loss_weight)
        self.metric_prefix = metric_prefix
        self.recall = RankingMean(f"{metric_prefix}recall_at_{self.k}")
        self.ndcg = RankingMean(f"{metric_prefix}ndcg_at_{self.k}")
        self._id_count_varies = False

    def _used_tables(self) -> list[Any]:
        return [self.items]

    def _suits_xla(self) -> bool:
        """Not with ragged or sparse ids, for each number of which XLA would compile anew."""
        return not self._id_count_varies or portable_is_requested()

    def build(self, input_shape: Any = None) -> None:
        if not self.items.built:
            self.items.build()

    def call(
        self,
        queries: Any,
        targets: Any = None,
        exclude: Any = None,
        training: bool | None = None,
        mask: Any = None,
        queries_mask: Any = None,  # Keras's name for the mask when there are more tensors.
    ) -> Any:
        self._id_count_varies |= any(map(_is_uneven, (targets, exclude)))
        if targets is None:
            return self._search(queries, exclude)
        with self._reading(self.items):
            items = self.items._items()
        queries = retrieval.as_queries(queries, items)
        targets, query_of = _flat_targets(targets, queries, items)
        shown = _ids.as_mask(mask if queries_mask is None else queries_mask)
        shown = None if shown is None else tf.gather(tf.reshape(shown, [-1]), query_of)
        kept = items.are_items(targets) if shown is None else items.are_items(targets) & shown

        flat = retrieval.as_matrix(queries)
        scaled = retrieval.scaled_queries(flat, self.temperature, self.normalize)
        scaled = tf.gather(with_dense_gradient(scaled), query_of)
        options = self._negatives, self.normalize, self.seed_generator
        each = retrieval.losses_of(items, scaled, targets, shown, *options)
        totals, counts = (
            tf.math.unsorted_segment_sum(tf.cast(own, each.dtype), query_of, tf.shape(flat)[0])
            for own in (each, kept)
        )
        losses = totals / tf.maximum(counts, 1)
        if self.loss_weight:
            counted = tf.maximum(tf.reduce_sum(tf.sign(counts)), 1)
            self.add_loss(self.loss_weight * tf.reduce_sum(losses) / counted)

        self.recall.is_fed = self.ndcg.is_fed = training is False and not is_serving.get()
        if self.recall.is_fed:
            scores, ids = (tf.reshape(own, [-1, self.k]) for own in self._search(queries, exclude))
            recall, ndcg, has_target = recall_and_ndcg((scores, ids), targets, query_of, kept)
            self.recall.update_state(recall, has_target)
            self.ndcg.update_state(ndcg, has_target)
        return retrieval.like_queries(losses, queries)

    def _search(self, queries: Any, exclude: Any) -> tuple[tf.Tensor, tf.Tensor]:
        options = {"exclude": exclude, "normalize": self.normalize}
        return retrieval.top_k(queries, self.items, self.k, **options)

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> None:
        return None

    def compute_output_spec(
        self, queries: Any, targets: Any = None, exclude: Any = None, **others: Any
    ) -> Any:
        self._id_count_varies |= any(map(_is_uneven, (targets, exclude)))
        width = getattr(self.items, "output_dim", None) or self.items.dim
        retrieval.check_width(tf.TensorShape(queries.shape), width)
        stored = getattr(self.items, "table", self.items).variable_dtype
        shape, dtype = queries.shape[:-1], accumulator_dtype(tf.as_dtype(stored)).name
        if targets is not None:
            return keras.KerasTensor(shape, dtype)
        return tuple(keras.KerasTensor((*shape, self.k), own) for own in (dtype, "int64"))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            **self._sharing_config(),
            "items": self.items._as_shared_config(),
            "k": self.k,
            "sampled": self._negatives.sampled,
            "in_batch": self._negatives.in_batch,
            "frequencies": None if self.frequencies is None else self.frequencies.tolist(),
            "temperature": self.temperature,
            "normalize": self.normalize,
            "seed": self.seed,
            "loss_weight": self.loss_weight,
            "metric_prefix": self.metric_prefix,
        }

    @classmethod
    def _from_own_config(cls, config: dict[str, Any]) -> "Retrieval":
        return cls(**{**config, "items": keras.saving.deserialize_keras_object(config["items"])})


def _is_uneven(ids: Any) -> bool:
    if isinstance(ids, keras.KerasTensor):
        return bool(ids.ragged or ids.sparse)
    return isinstance(ids, (tf.RaggedTensor, tf.SparseTensor))


def _flat_targets(value: Any, queries: tf.Tensor, items: Items) -> tuple[tf.Tensor, tf.Tensor]:
    """A vector of them, and the number of each one's query."""
    targets = as_any_tensor(value, tf.int64)
    if isinstance(targets, tf.Tensor) and targets.shape.rank != queries.shape.rank:
        targets = retrieval.as_targets(targets, items)
        with asserting(checks := retrieval.one_for_each_query(targets, queries)):
            targets = tf.reshape(gated(targets, checks), [-1])
        return targets, tf.range(tf.size(targets))
    bags = retrieval.as_bags(targets, "targets", queries, items)
    with asserting(checks := checks_of(bags)):
        return tf.identity(gated(bags.ids, checks)), bag_of_each(bags.ids, bags.row_splits)
