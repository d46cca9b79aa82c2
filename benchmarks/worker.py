"""The process in which contestants run. It answers requests, a line of JSON each."""

import ctypes
import gc
import importlib
import json
import os
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.contestants import HOMES, Runner
from benchmarks.workloads import FAMILIES

# A turn repeats a short call for this long, and reports the median.
TURN_SECONDS = 0.05
ITEM_BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2}
IDLE = Runner(list, list)


def resident_bytes(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def sketch(result: Any) -> Any:
    """A number for each row, to which every element of the row contributes."""
    if result.ndim <= 1:
        return result
    rows = result.reshape(-1, result.shape[-1])
    return rows @ np.random.default_rng(0).standard_normal(rows.shape[1], np.float32)


class Worker:
    def __init__(self, name: str) -> None:
        self.name = name
        self.version = self._module("common").VERSION
        self.runner = IDLE

    def _module(self, family: str) -> Any:
        framework = HOMES[self.name].framework
        return importlib.import_module(f"benchmarks.contestants.{framework}_{family}")

    def prepare(
        self, family: str, workload: dict[str, Any], job: str, directory: str
    ) -> dict[str, Any]:
        """Warms up, and saves sketches of the results for comparison."""
        self.runner = IDLE  # Frees the last workload.
        gc.collect()  # A Keras model has cycles.
        work = FAMILIES[family](**workload)
        arrays = {path.stem: np.load(path) for path in Path(directory).glob("*.npy")}
        try:
            self.runner = self._module(family).prepare(self.name, work, job, arrays)
        except NotImplementedError as error:
            return {"absent": str(error)}
        del arrays

        # Measured on the first call, before an allocator has memory in reserve.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = resident_bytes("VmRSS")
        self.runner.call()
        peak = resident_bytes("VmHWM") - before

        # After a step, the second call's output shows what the first did to the table.
        values = self.runner.to_numpy(self.runner.call())
        output_bytes = sum(value.size for value in values) * ITEM_BYTES[work.dtype]
        np.savez(Path(directory) / f"{self.name}.npz", *map(sketch, values))
        if self.runner.loop:
            self.runner.loop(2)
        return {
            "extra_bytes": max(0, peak - output_bytes),
            "version": self.version,
            "table_bytes": self.runner.table_bytes,
        }

    def take_turn(self) -> dict[str, float]:
        seconds: list[float] = []
        while sum(seconds) < TURN_SECONDS:
            start = time.perf_counter()
            self.runner.call()
            seconds.append(time.perf_counter() - start)
        single_call = statistics.median(seconds)
        if not self.runner.loop:
            return {"seconds": single_call / self.runner.steps}
        start = time.perf_counter()
        self.runner.loop(len(seconds))
        return {"seconds": (time.perf_counter() - start) / len(seconds), "single_call": single_call}


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Libraries print.
    workers = {name: Worker(name) for name in sys.argv[1:]}
    for line in sys.stdin:
        name, method, arguments = json.loads(line)
        print(json.dumps(getattr(workers[name], method)(**arguments)), file=replies, flush=True)


if __name__ == "__main__":
    main()
