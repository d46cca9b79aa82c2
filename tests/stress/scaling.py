"""Looks for cliffs: at ten times the benchmark's batches, and on lopsided ones.

Times are the least CPU time of a few calls, which other work on the machine disturbs little.
"""

import dataclasses
import importlib
import time

import numpy as np
import tensorflow as tf
from absl import app, flags

import tf_embeddingbag as eb
from benchmarks import workloads
from benchmarks.contestants import OURS
from benchmarks.workloads import ADAM_STEP, FORWARD, GRADIENTS, SGD_STEP
from tests.stress import memory
from tf_embeddingbag._framework.library import release_free_memory

_ONLY = flags.DEFINE_enum("only", None, ["tenfold", "lopsided"], "Runs one kind of case.")

# Ten times the ids may cost this much more for each, as scratch falls out of the caches.
_CACHE_ALLOWANCE = 2
# Released scratch is kept for reuse, and so hides up to this much of a small batch's needs.
_RECYCLED_BYTES = 128 << 20
_CLIFF = 2

_COO = workloads.CooWorkload(1_000_000, (2, 3), coalesced=False)
_ROUTED = workloads.RoutedWorkload("routed", 16_384, 256, 256, 8)
# Each with its job, and the field that its number of ids follows.
_GROWING = [
    (workloads.WEIGHTED, GRADIENTS, "bags"),
    (workloads.ZIPF, ADAM_STEP, "bags"),
    (workloads.DROP_IN[1], FORWARD, "bags"),
    (workloads.DYNAMIC, ADAM_STEP, "bags"),
    (workloads.MANY, SGD_STEP, "bags"),
    (workloads.QuantizedWorkload("quantized", 8, 400_000, 64, 16_384, 64), FORWARD, "bags"),
    (_COO, GRADIENTS, "entries"),
    (_ROUTED, GRADIENTS, "rows"),
]


def _one_id(arrays):
    return {"ids": np.full_like(arrays["ids"], arrays["ids"][0])}


def _one_bag(arrays):
    return {"splits": np.where(arrays["splits"] > 0, arrays["splits"][-1], 0)}


def _high_bits(arrays):
    keys = np.sort(arrays["keys"])
    return {name: np.searchsorted(keys, arrays[name]) << 44 for name in ("keys", "ids")}


_BAGS = workloads.Workload(
    "bags", 2**18, 64, 16_384, 64, ragged=True, weighted=False, variable=True
)
_KEYS = dataclasses.replace(workloads.DYNAMIC, keys=2**19)
_LOPSIDED = [
    (
        _BAGS,
        ADAM_STEP,
        {
            "a hot row": _one_id,
            "one giant bag": _one_bag,
            "high bits": lambda a: {"ids": a["ids"] >> 10 << 10},
        },
    ),
    (_KEYS, ADAM_STEP, {"a hot key": _one_id, "one giant bag": _one_bag, "high bits": _high_bits}),
    (_COO, GRADIENTS, {"one group": lambda a: {"indices": 0 * a["indices"]}}),
    (_ROUTED, GRADIENTS, {"one route": lambda a: {"routes": 0 * a["routes"]}}),
]


def _measure(call):
    """Returns seconds, and the bytes by which the first call raises resident memory."""
    release_free_memory()
    memory.reset_peak()
    before = memory.status("VmRSS")
    call()
    peak, seconds = memory.status("VmHWM") - before, []
    while len(seconds) < 2 or (sum(seconds) < 0.5 and len(seconds) < 20):
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    return min(seconds), peak


def _run(workload, job, arrays):
    module = importlib.import_module(f"benchmarks.contestants.tensorflow_{workload.family}")
    return _measure(module.prepare(OURS, workload, job, arrays).call)


def _report(name, small, large, limit, has_room=True):
    holds = large <= limit * small and has_room
    times = f"{1e3 * small:8.1f} ms {1e3 * large:8.1f} ms {large / small:5.1f}×"
    print(f"{name:70} {times}  {'' if holds else 'CLIFF'}", flush=True)
    return holds


def _grow(workload, job, field):
    tenfold = dataclasses.replace(workload, **{field: 10 * getattr(workload, field)})
    small, large = (_run(each, job, each.make_arrays()) for each in (workload, tenfold))
    name = f"{workload.name}, tenfold ({small[1] >> 20} MB, {large[1] >> 20} MB)"
    has_room = large[1] <= 10 * small[1] + 2 * _RECYCLED_BYTES
    return _report(name, small[0], large[0], 10 * _CACHE_ALLOWANCE, has_room)


def _tilt(workload, job, changes):
    arrays = workload.make_arrays()
    usual, _ = _run(workload, job, arrays)
    for name, change in changes.items():
        seconds, _ = _run(workload, job, arrays | change(arrays))
        yield _report(f"{workload.name}, {name}", usual, seconds, _CLIFF)


def _insert(keys):
    keys, values = tf.constant(keys), tf.zeros([len(keys), 1])
    return _measure(lambda: eb.DynamicTable(1).upsert(keys, values))[0]


def main(_):
    results = []
    if _ONLY.value != "lopsided":
        results += [_grow(*case) for case in _GROWING]
    if _ONLY.value != "tenfold":
        results += [holds for case in _LOPSIDED for holds in _tilt(*case)]
        random = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 2**20)
        seconds = _insert(random), _insert(np.arange(2**20) << 44)
        results.append(_report("inserting, high bits", *seconds, _CLIFF))
    return not all(results)


if __name__ == "__main__":
    app.run(main)
