"""Has contestants take turns on a workload, in processes apart from this one."""

import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.contestants import HOMES, OURS, STOCK, YARDSTICKS
from benchmarks.workloads import FIT_STEP, STEPS, AnyWorkload

ROOT = Path(__file__).resolve().parent.parent
# Lets the spinning threads of one contestant fall asleep before the next starts.
PAUSE_SECONDS = 0.02
# Relative error that counts as agreement. Some peers add 16-bit values in 16 bits.
TOLERANCES = {"float64": 1e-5, "float32": 1e-5, "float16": 5e-3, "bfloat16": 4e-2}
# In a step, peers add the hottest row's 50,000 gradients in one running sum of float32.
STEP_TOLERANCE = 1e-4
# Two epochs of training magnify every difference in rounding.
FIT_TOLERANCE = 5e-3
# Each contestant draws other negatives.
SAMPLING_TOLERANCE = 0.08


class Heat(NamedTuple):
    """A race that is yet to be run."""

    workload: AnyWorkload
    job: str
    peers: Sequence[str]
    brief: bool = False  # One of many in a table, which gets half the rounds.

    @property
    def title(self) -> str:
        return f"{self.workload.name}, {self.job}"


@dataclasses.dataclass
class Timing:
    seconds: list[float]  # One for each round.
    extra_bytes: int  # The peak beyond inputs and outputs.
    version: str
    table_bytes: int = 0
    # Where `seconds` come from a loop inside the graph: the time of a call by itself.
    single_calls: list[float] = dataclasses.field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


@dataclasses.dataclass
class Race:
    workload: AnyWorkload
    job: str
    timings: dict[str, Timing]
    absent: dict[str, str]  # Why a contestant did not run.

    def invited(self, name: str) -> bool:
        return name in self.timings or name in self.absent

    def speedup(self, *peers: str) -> float | None:
        """Over the fastest of those peers that ran."""
        medians = [self.timings[peer].median for peer in peers if peer in self.timings]
        return min(medians) / self.timings[OURS].median if medians else None


class Process:
    """This side of a benchmarks.worker process."""

    def __init__(self, names: Sequence[str], python: Path) -> None:
        uses_openmp = HOMES[names[0]].framework in ("pytorch", "faiss")
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.worker", *names],
            cwd=ROOT,
            # Two spinning OpenMP threads on one core would each wait out the other's time slice.
            env={"OMP_PROC_BIND": "true", **os.environ} if uses_openmp else None,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def ask(self, name: str, method: str, **arguments: Any) -> Any:
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([name, method, arguments]), file=self._process.stdin, flush=True)
        if reply := self._process.stdout.readline():
            return json.loads(reply)
        self._log.seek(0)
        raise RuntimeError(f"{name} stopped:\n{self._log.read()[-3000:]}")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._log.close()


Field = dict[str, Process | None]  # None where a contestant's environment is not installed.


@contextlib.contextmanager
def line_up(names: Sequence[str]) -> Iterator[Field]:
    """Stock ops share a process: each process keeps the gigabytes that they once allocated."""
    stock = [name for name in names if name in STOCK]
    teams = [[name] for name in names if name not in stock] + ([stock] if stock else [])
    with contextlib.ExitStack() as stack:
        field: Field = dict.fromkeys(names)
        for team in teams:
            python = Path(sys.executable)
            if environment := HOMES[team[0]].environment:
                python = ROOT / ".peers" / environment / "bin/python"
                if not (python.parent.parent / ".installed").exists():
                    continue
            process = stack.enter_context(contextlib.closing(Process(team, python)))
            field.update(dict.fromkeys(team, process))
        yield field


def run(field: Field, workload: AnyWorkload, job: str, rounds: int) -> Race:
    race = Race(workload, job, {}, {})
    by_job = dict.fromkeys(STEPS, STEP_TOLERANCE) | {FIT_STEP: FIT_TOLERANCE}
    tolerance = by_job.get(job, TOLERANCES[workload.dtype])
    tolerance = SAMPLING_TOLERANCE if getattr(workload, "sampled", None) else tolerance
    runners = {}
    with tempfile.TemporaryDirectory() as directory:
        for key, array in workload.make_arrays().items():
            np.save(Path(directory) / key, array)
        request = {"family": workload.family, "workload": dataclasses.asdict(workload)}
        request |= {"job": job, "directory": directory}
        for name, process in field.items():
            reply = process.ask(name, "prepare", **request) if process else {"absent": "missing"}
            if process and "absent" not in reply:
                if name not in YARDSTICKS:
                    _check_agreement(Path(directory), name, tolerance)
                race.timings[name] = Timing([], **reply)
                runners[name] = process
            else:
                race.absent[name] = reply["absent"]

    for _ in range(rounds):
        for name, process in runners.items():
            time.sleep(PAUSE_SECONDS)
            turn = process.ask(name, "take_turn")
            race.timings[name].seconds.append(turn["seconds"])
            if "single_call" in turn:
                race.timings[name].single_calls.append(turn["single_call"])
    return race


def _check_agreement(directory: Path, name: str, tolerance: float) -> None:
    ours, theirs = (np.load(directory / f"{who}.npz") for who in (OURS, name))
    for key in ours:
        error = np.linalg.norm(ours[key] - theirs[key]) / np.linalg.norm(ours[key])
        if not error <= tolerance:
            raise RuntimeError(f"{name} disagrees with {OURS} on {key}: relative error {error:.2g}")
