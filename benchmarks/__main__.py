"""Runs the benchmark. For flags: python -m benchmarks --help"""

import re
from pathlib import Path

from absl import app, flags

from benchmarks import race, report, tiny, workloads
from benchmarks.contestants import (
    ADDONS,
    FBGEMM,
    KERAS,
    LOOKUP_SPARSE,
    MATMUL,
    OURS,
    PYTORCH,
    STOCK_TENSORFLOW,
)
from benchmarks.workloads import FORWARD, GRADIENTS

_ONLY = flags.DEFINE_string("only", "", "Run the races whose title matches this expression.")
_PEERS = flags.DEFINE_string("peers", "", "Run the peers whose name matches this expression.")
_ROUNDS = flags.DEFINE_integer("rounds", 7, "Turns for each contestant in a race.", lower_bound=1)
_OUTPUT = flags.DEFINE_string("output", "build/benchmark", "Where the tables and the chart go.")

_HEADLINE = [
    (workloads.WEIGHTED, GRADIENTS, [PYTORCH, ADDONS, MATMUL]),
    (workloads.WEIGHTED, FORWARD, [PYTORCH, ADDONS, MATMUL]),
    (workloads.ZIPF, FORWARD, [PYTORCH, FBGEMM, LOOKUP_SPARSE]),
    (workloads.ZIPF, workloads.SGD_STEP, [FBGEMM, PYTORCH]),
    (workloads.ZIPF, workloads.ROWWISE_STEP, [FBGEMM]),
    (workloads.ZIPF, workloads.ADAM_STEP, [PYTORCH, KERAS]),
    *((workload, workloads.ADAM_STEP, []) for workload in workloads.TABLE_SIZES),
]


def _names(peers: list[str]) -> list[str]:
    return [OURS, *(peer for peer in peers if re.search(_PEERS.value, peer))]


def main(_: list[str]) -> None:
    headline = [r for r in _HEADLINE if re.search(_ONLY.value, f"{r[0].name}, {r[1]}")]
    sweep = [
        (workload, job)
        for workload in workloads.sweep()
        for job in (GRADIENTS, FORWARD)
        if re.search(_ONLY.value, f"sweep {workload.name}, {job}")
    ]
    total = len(headline) + len(sweep)
    runs_tiny = re.search(_ONLY.value, "tiny")
    if total == 0 and not runs_tiny:
        raise app.UsageError(f"No race matches {_ONLY.value!r}.")
    races: list[race.Race] = []

    def run(field: race.Field, workload: workloads.Workload, job: str) -> None:
        print(f"[{len(races) + 1}/{total}] {workload.name}, {job}: ", end="", flush=True)
        races.append(race.run(field, workload, job, _ROUNDS.value))
        timings = races[-1].timings.items()
        print("; ".join(f"{name} {1e3 * timing.median:.2f} ms" for name, timing in timings))

    for workload, job, peers in headline:
        with race.line_up(_names(peers)) as field:  # Fresh processes, for their peak memory.
            run(field, workload, job)
    if sweep:
        with race.line_up(_names([PYTORCH, *STOCK_TENSORFLOW])) as field:
            for workload, job in sweep:
                run(field, workload, job)

    extras = []
    if runs_tiny:
        print("tiny", flush=True)
        extras = ["### Tiny", tiny.run()]

    output = Path(_OUTPUT.value)
    print("\n" + report.write(output, races[: len(headline)], races[len(headline) :], extras))
    print(f"The results are in {output}.")


if __name__ == "__main__":
    app.run(main)
