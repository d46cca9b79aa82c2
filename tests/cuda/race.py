"""Times kernels/cuda beside PyTorch, on the benchmark's workloads. standalone.py runs this."""

import argparse
import ctypes
import dataclasses
import functools
import importlib
import statistics
import time

import numpy as np
import torch

from benchmarks import workloads
from benchmarks.contestants import PYTORCH
from benchmarks.workloads import FORWARD, GRADIENTS, SGD_STEP
from tests.cuda import bindings
from tests.cuda.bindings import Buffer, call

HEATS = [
    *((workloads.WEIGHTED, job) for job in (FORWARD, GRADIENTS)),
    *((each, job) for each in (workloads.ZIPF, workloads.MANY) for job in (FORWARD, SGD_STEP)),
    *(
        (workloads.CooWorkload(entries, axes), GRADIENTS)
        for entries in (10_000, 1_000_000)
        for axes in ((0, 1), (2, 3), (0, 2, 3))
    ),
    *((workloads.ROUTED, job) for job in (FORWARD, GRADIENTS)),
]


def lookups(job, tables, dense):
    """`tables` holds the arguments of `Lookup.of` for each."""
    array, views = bindings.joined([bindings.Lookup.of(*table, dense=dense) for table in tables])
    step = {"rule": b"sgd", "rate": workloads.LEARNING_RATE}
    updates, _ = bindings.joined([bindings.Update(table=view.table, **step) for view in views])

    def run():
        call("EbForward", array, len(array))
        if job == GRADIENTS:
            call("EbBackward", array, len(array))
        elif job == SGD_STEP:
            call("EbBagUpdate", updates, array, len(array))

    names = ["output", *(["table_gradient", "weights_gradient"] if job == GRADIENTS else [])]
    return run, lambda: [view.read(name) for view in views for name in names]


def bags(workload, job, arrays):
    weights = arrays["weights"] if workload.weighted else None
    table = (arrays["table"], arrays["ids"], arrays["splits"], weights, arrays["upstream"])
    return lookups(job, [table], dense=not workload.variable)


def many(workload, job, arrays):
    tables = [
        (*(arrays[f"{key}{i}"] for key in ("table", "ids", "splits")), None, arrays["upstream"][i])
        for i in workload.tables
    ]
    return lookups(job, tables, dense=False)


def coo(workload, job, arrays):
    total = bindings.CooSum.of(arrays["indices"], arrays["values"], workload.shape, workload.axes)
    call("EbCooSum", total)
    places = tuple(total.read("output_indices").T)
    upstream = np.expand_dims(arrays["upstream"], workload.axes)
    total.set(upstream=Buffer(upstream[places]))

    def run():
        call("EbCooSum", total)
        call("EbCooGradient", total)

    def results():
        dense = np.zeros_like(upstream)
        dense[places] = total.read("sums")
        return [dense.squeeze(workload.axes), total.read("gradient")]

    return run, results


def routed(workload, job, arrays):
    product = bindings.Routed.of(
        arrays["x"], arrays["weights"], arrays["routes"], None, arrays["upstream"]
    )

    def run():
        call("EbRoutedMatmul", product)
        if job == GRADIENTS:
            call("EbRoutedGradients", product)

    names = ["output", *(["x_gradient", "weights_gradient"] if job == GRADIENTS else [])]
    return run, lambda: [product.read(name) for name in names]


FAMILIES = {"bags": bags, "many": many, "coo": coo, "routed": routed}


def median_seconds(functions, rounds, calls):
    """They take turns. A turn's time includes the wait for its last call to finish."""
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    times = [[] for _ in functions]
    for _ in range(1 + rounds):
        for function, own in zip(functions, times, strict=True):
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                function()
            wait()
            own.append((time.perf_counter() - start) / calls)
    return [statistics.median(own[1:]) for own in times]


def race(workload, job, measure):
    arrays = workload.make_arrays()
    family = importlib.import_module(f"benchmarks.contestants.pytorch_{workload.family}")
    theirs = family.prepare(PYTORCH, workload, job, arrays)
    ours, results = FAMILIES[workload.family](workload, job, arrays)
    # The second output of a training step shows the first step's update.
    for _ in range(2):
        ours()
        expected = theirs.to_numpy(theirs.call())
    for actual, wanted in zip(results(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-3 * np.abs(wanted).max())
    return measure([ours, theirs.call])


def shrunk(workload):
    names = ("rows", "bags", "entries")
    sizes = {
        n: np.floor_divide(own, 500).tolist() for n, own in vars(workload).items() if n in names
    }
    return dataclasses.replace(workload, **sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, for the simulation")
    rehearses = parser.parse_args().rehearse
    if not rehearses:
        torch.set_default_device("cuda")
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    measure = functools.partial(
        median_seconds, rounds=1 if rehearses else 9, calls=1 if rehearses else 20
    )
    source, arena = torch.empty(2, 2**27 if rehearses else 2**30, dtype=torch.uint8)
    copy_rate = 2 * len(arena) / measure([lambda: arena.copy_(source)])[0]
    bindings.library().EbUseArena(*map(ctypes.c_int64, (arena.data_ptr(), len(arena))))

    print("| Workload | Job | Ours, ms | PyTorch, ms | Speed-up |\n| --- | --- | --- | --- | --- |")
    for listed, job in HEATS:
        workload = shrunk(listed) if rehearses else listed
        ours, theirs = race(workload, job, measure)
        figures = f"{ours * 1e3:.3f} | {theirs * 1e3:.3f} | {theirs / ours:.2f}×"
        print(f"| {workload.name} | {job} | {figures} |", flush=True)
        if listed is workloads.WEIGHTED and job == FORWARD:
            rate = workload.bags * (workload.length + 1) * workload.width * 4 / ours
    print(f"\nUniform ids move rows at {rate / copy_rate:.0%} of a copy's {copy_rate:.3g} B/s.")


if __name__ == "__main__":
    main()
