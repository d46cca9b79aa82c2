"""The contestants that run in a `tf.function`. Each gets its ids in the form that suits it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from benchmarks import contestants
from benchmarks.workloads import FORWARD, Arrays, Workload

VERSION = f"TensorFlow {tf.__version__}"


def _ours(table: Any, ids: Any, weights: Any) -> tf.Tensor:
    import tf_embeddingbag as eb  # Absent from Addons' environment.

    return eb.embedding_bag(ids, table, weights)


def _addons(table: Any, ids: Any, weights: Any) -> tf.Tensor:
    from tensorflow_addons.layers.embedding_bag import _embedding_bag

    return _embedding_bag(ids, table, weights)


def _matmul(table: Any, matrix: Any, weights: Any) -> tf.Tensor:
    return tf.sparse.sparse_dense_matmul(
        matrix if weights is None else matrix.with_values(weights), table
    )


def _lookup_sparse(table: Any, ids: Any, weights: Any) -> tf.Tensor:
    weights = None if weights is None else ids.with_values(weights)
    return tf.nn.embedding_lookup_sparse(table, ids, weights, combiner="sum")


def _segment_sum(table: Any, ids: Any, weights: Any) -> tf.Tensor:
    if weights is not None:
        raise NotImplementedError("takes no weights")
    return tf.sparse.segment_sum(table, *ids)


def _gather(table: Any, ids: Any, weights: Any) -> tf.Tensor:
    rows = tf.gather(table, ids)
    return tf.reduce_sum(rows if weights is None else rows * weights[..., None], axis=1)


_LOOKUPS = {
    contestants.OURS: _ours,
    contestants.ADDONS: _addons,
    contestants.MATMUL: _matmul,
    contestants.LOOKUP_SPARSE: _lookup_sparse,
    contestants.SEGMENT_SUM: _segment_sum,
    contestants.GATHER: _gather,
    contestants.GATHER_XLA: _gather,
}


def _arrange(name: str, workload: Workload, arrays: Arrays) -> tuple[Any, tf.Tensor]:
    """Returns ids and weights, converted ahead of the timing."""
    bags = tf.RaggedTensor.from_row_splits(_own(arrays["ids"]), _own(arrays["splits"]))
    weights = tf.cast(_own(arrays["weights"]), workload.dtype)
    if name == contestants.MATMUL:
        coordinates = tf.stack([bags.value_rowids(), bags.values], axis=1)
        shape = [workload.bags, workload.rows]
        return tf.SparseTensor(coordinates, tf.ones_like(weights), shape), weights
    if name == contestants.LOOKUP_SPARSE:
        return bags.to_sparse(), weights
    if name == contestants.SEGMENT_SUM:
        return (bags.values, bags.value_rowids()), weights
    if workload.ragged:
        return bags, weights
    shape = [workload.bags, workload.length]
    return tf.reshape(bags.values, shape), tf.reshape(weights, shape)


def _own(array: Any) -> tf.Tensor:
    """A copy in memory that TensorFlow allocated."""
    return tf.raw_ops.DeepCopy(x=array)


def prepare(name: str, workload: Workload, job: str, arrays: Arrays) -> Callable[[], list[Any]]:
    lookup = _LOOKUPS[name]
    ids, weights = _arrange(name, workload, arrays)
    table, upstream = (tf.cast(_own(arrays[key]), workload.dtype) for key in ("table", "upstream"))
    if workload.variable:
        # As in training. After a sparse update, reading a variable as a tensor copies it.
        table = tf.Variable(table)
        table.scatter_add(tf.IndexedSlices(tf.zeros_like(upstream[:1]), [0]))

    def forward(table: Any, ids: Any, weights: Any = None) -> list[Any]:
        return [lookup(table, ids, weights)]

    def gradients(upstream: tf.Tensor, table: Any, ids: Any, weights: Any = None) -> list[Any]:
        sources = [table] if weights is None else [table, weights]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            output = lookup(table, ids, weights)
        return [output, *map(tf.convert_to_tensor, tape.gradient(output, sources, upstream))]

    function = tf.function(
        forward if job == FORWARD else gradients,
        autograph=False,
        jit_compile=name == contestants.GATHER_XLA,
    )
    arguments = [table, ids] if job == FORWARD else [upstream, table, ids]
    arguments += [weights] if workload.weighted else []
    function.get_concrete_function(*arguments)
    return lambda: function(*arguments)


def to_numpy(result: tf.Tensor) -> Any:
    return tf.cast(result, tf.float32).numpy()
