"""A search in a `tf.function`: ours, and stock products and `top_k` on blocks of rows."""

import contextlib
import functools
from typing import Any

import tensorflow as tf

import tf_embeddingbag as eb
from benchmarks.contestants import OURS, OURS_PORTABLE, STOCK_SCAN, Runner
from benchmarks.contestants.tensorflow_common import as_call, own, to_numpy
from benchmarks.workloads import Arrays, SearchWorkload

_BLOCK_SCORES = 1 << 24


def _in_blocks(queries: tf.Tensor, table: tf.Tensor, k: int) -> list[tf.Tensor]:
    """One block waits for the last, or their scores would all be in memory at once."""
    size, scores, ids = _BLOCK_SCORES // queries.shape[0], list[tf.Tensor](), []
    for first in range(0, table.shape[0], size):
        with tf.control_dependencies(scores[-1:]):
            block = tf.matmul(queries, table[first : first + size], transpose_b=True)
        best = tf.math.top_k(block, min(k, block.shape[1]))
        scores.append(best.values)
        ids.append(best.indices + first)
    best = tf.math.top_k(tf.concat(scores, axis=1), k)
    return [best.values, tf.gather(tf.concat(ids, axis=1), best.indices, batch_dims=1)]


def prepare(name: str, workload: SearchWorkload, job: str, arrays: Arrays) -> Runner:
    """Only the scores are compared: rounding may swap the ids of two that are nearly equal."""
    if name == STOCK_SCAN:
        tensors = [own(arrays["queries"]), own(arrays["table"])]
        call = as_call(functools.partial(_in_blocks, k=workload.k), tensors)
    else:
        layer = eb.EmbeddingBag(workload.rows, workload.width, weights=arrays["table"])
        if name == OURS and workload.bits:
            layer.quantize(f"int{workload.bits}")

        def search(queries: tf.Tensor) -> list[Any]:
            with eb.portable() if name == OURS_PORTABLE else contextlib.nullcontext():
                return list(eb.top_k(queries, layer, workload.k))

        call = as_call(search, [own(arrays["queries"])])
    return Runner(call, lambda hits: to_numpy(hits[:1]))
