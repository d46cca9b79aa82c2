"""The lookups that run in a `tf.function`. Each gets its ids in the form that suits it."""

from typing import Any

import tensorflow as tf

from benchmarks import contestants, workloads
from benchmarks.contestants import Runner
from benchmarks.contestants.tensorflow_common import as_call, as_loop, optimizer_for, own, to_numpy
from benchmarks.workloads import FORWARD, Arrays, Workload


def _ours(table: Any, ids: Any, weights: Any) -> tf.Tensor:
    import tf_embeddingbag as eb  # Absent from Addons' environment.

    if weights is not None and isinstance(ids, tf.RaggedTensor):
        weights = ids.with_values(weights)
    return eb.embedding_bag(ids, table, weights)


def _drop_in(table: Any, ids: Any, weights: Any) -> tf.Tensor:
    import tf_embeddingbag as eb

    weights = None if weights is None else ids.with_values(weights)
    return eb.embedding_lookup_sparse(table, ids, weights, combiner="sum")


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
    contestants.OURS_TRACED: _ours,
    contestants.KERAS: _ours,  # With a stock lookup, its duplicate rows would give wrong numbers.
    contestants.ADDONS: _addons,
    contestants.MATMUL: _matmul,
    contestants.LOOKUP_SPARSE: _lookup_sparse,
    contestants.SEGMENT_SUM: _segment_sum,
    contestants.GATHER: _gather,
    contestants.GATHER_XLA: _gather,
}


def _arrange(name: str, workload: Workload, arrays: Arrays) -> tuple[Any, tf.Tensor]:
    """Returns ids and weights, converted ahead of the timing."""
    bags = tf.RaggedTensor.from_row_splits(own(arrays["ids"]), own(arrays["splits"]))
    weights = tf.cast(own(arrays["weights"]), workload.dtype)
    if name == contestants.MATMUL:
        coordinates = tf.stack([bags.value_rowids(), bags.values], axis=1)
        shape = [workload.bags, workload.rows]
        return tf.SparseTensor(coordinates, tf.ones_like(weights), shape), weights
    if name == contestants.LOOKUP_SPARSE or workload.drop_in:
        return bags.to_sparse(), weights
    if name == contestants.SEGMENT_SUM:
        return (bags.values, bags.value_rowids()), weights
    if workload.ragged:
        return bags, weights
    shape = [workload.bags, workload.length]
    return tf.reshape(bags.values, shape), tf.reshape(weights, shape)


def _optimizer(name: str, job: str) -> Any:
    import tf_embeddingbag as eb

    return optimizer_for(job, eb.optimizers if name == contestants.OURS else tf.keras.optimizers)


def prepare(name: str, workload: Workload, job: str, arrays: Arrays) -> Runner:
    lookup = _drop_in if workload.drop_in and name == contestants.OURS else _LOOKUPS[name]
    ids, weights = _arrange(name, workload, arrays)
    table, upstream = (tf.cast(own(arrays[key]), workload.dtype) for key in ("table", "upstream"))
    if workload.variable:
        # As in training. After a sparse update, reading a variable as a tensor copies it.
        table = tf.Variable(table)
        table.scatter_add(tf.IndexedSlices(tf.zeros_like(upstream[:1]), [0]))

    if workload.eager and name == contestants.OURS:
        import tf_embeddingbag as eb

        weights = weights if workload.weighted else None
        return Runner(lambda: [eb.embedding_bag(ids, table, weights)], to_numpy)

    optimizer = _optimizer(name, job) if job in workloads.STEPS else None
    if optimizer:
        optimizer.build([table])

    # Arguments are plain tensors, as PyTorch's are. A variable is captured, as in a model.
    inputs = {"ids": ids}
    inputs |= {} if workload.variable else {"table": table}
    inputs |= {"weights": weights} if workload.weighted else {}
    inputs |= {} if job == FORWARD else {"upstream": upstream}
    leaves = tf.nest.flatten(inputs, expand_composites=True)

    def step(*tensors: tf.Tensor) -> list[Any]:
        given = tf.nest.pack_sequence_as(inputs, tensors, expand_composites=True)
        params, ids, weights = given.get("table", table), given["ids"], given.get("weights")
        if job == FORWARD:
            return [lookup(params, ids, weights)]
        sources = [params] if weights is None else [params, weights]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            output = lookup(params, ids, weights)
        gradients = tape.gradient(output, sources, given["upstream"])
        if optimizer:
            optimizer.apply(gradients)
            return [output]
        return [output, *map(tf.convert_to_tensor, gradients)]

    def comparable(results: list[Any]) -> list[Any]:
        """The gradient of the weights has the layout of the ids, of which there are several."""
        return to_numpy([*results[:2], *(tf.reshape(result, [-1]) for result in results[2:])])

    loop = as_loop(step, leaves) if workload.bags == 1 else None
    return Runner(as_call(step, leaves, xla=name == contestants.GATHER_XLA), comparable, loop)
