"""The races of `routed_matmul`, and their tables."""

import dataclasses
from typing import Any

from benchmarks import contestants
from benchmarks.contestants import OURS, PARTITION, PLAIN_MATMUL, PYTORCH
from benchmarks.race import Heat, Race
from benchmarks.report import full_table, milliseconds, table, times
from benchmarks.workloads import FORWARD, GRADIENTS, ROUTED

# The gathered batch matmul copies a matrix for each row: half a gigabyte here.
_SMALL = dataclasses.replace(ROUTED, name="routed, 2,048 rows", rows=2048)
_SWEEP = "routed sweep"
_SWEEP_PEERS = [PLAIN_MATMUL, PYTORCH]


def _sweep() -> list[Heat]:
    """A smaller batch, and variants that each differ from it in one or two respects."""
    changes: list[dict[str, Any]] = [
        {"routes": 1},
        {"routes": 64},
        {"routes": 1000},
        {"routes": 1000, "zipf": True},
        {"routes": 4000, "inputs": 64, "outputs": 64},
        {"inputs": 33, "outputs": 19},
        {"outputs": 1},
        {"rows": 2048, "inputs": 1024, "outputs": 1024},
        {"rows": 64},
        {"dtype": "float64"},
        {"dtype": "float16"},
        {"dtype": "bfloat16"},
    ]
    heats = []
    for change in changes:
        name = f"{_SWEEP} " + ", ".join(f"{key}={value}" for key, value in change.items())
        workload = dataclasses.replace(ROUTED, **{"name": name, "rows": 16_384, **change})
        # Without instructions for them, PyTorch takes many seconds over 16-bit types.
        peers = [PLAIN_MATMUL] if "16" in workload.dtype else _SWEEP_PEERS
        heats.append(Heat(workload, GRADIENTS, peers, brief=True))
    return heats


_EVERYONE = [*contestants.STOCK_ROUTED, PYTORCH, contestants.OURS_XLA]
HEATS = [
    *(Heat(ROUTED, job, [PLAIN_MATMUL, PARTITION, PYTORCH]) for job in (FORWARD, GRADIENTS)),
    *(Heat(_SMALL, job, _EVERYONE, brief=True) for job in (FORWARD, GRADIENTS)),
    *_sweep(),
]


def describe(races: list[Race]) -> list[str]:
    sections = []
    if main := [race for race in races if not race.workload.name.startswith(_SWEEP)]:
        sections += ["### Routed matmul", full_table(main)]
    rows = [
        [
            race.workload.name.removeprefix(f"{_SWEEP} "),
            milliseconds(race.timings[OURS]),
            *(times(race.speedup(peer)) if race.invited(peer) else "" for peer in _SWEEP_PEERS),
        ]
        for race in races
        if race.workload.name.startswith(_SWEEP)
    ]
    if rows:
        header = ["16,384 rows, but", "Our ms (range)", *(f"Over {p}" for p in _SWEEP_PEERS)]
        sections += [f"### Routed matmul: sweep, {GRADIENTS}", table(header, rows)]
    return sections
