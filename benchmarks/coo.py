"""The races of `sparse_sum`, and their tables."""

import statistics
from collections.abc import Iterable

from benchmarks.contestants import DENSE_REDUCE, OURS, PYTORCH, SPARSE_REDUCE
from benchmarks.race import Heat, Race
from benchmarks.report import number, table, times
from benchmarks.workloads import BACKWARD, FORWARD, GRADIENTS, CooWorkload

_AXES = [None, (0, 1), (2, 3), (0, 2, 3)]
_MILLION = 1_000_000
_PEERS = [PYTORCH, SPARSE_REDUCE, DENSE_REDUCE]

HEATS = [
    *(
        Heat(CooWorkload(10_000, axes, coalesced), GRADIENTS, [PYTORCH, SPARSE_REDUCE])
        for coalesced in (True, False)
        for axes in _AXES[1:]
    ),
    *(
        Heat(CooWorkload(entries, axes, coalesced), job, peers, brief=True)
        for entries, coalesced, peers in [
            (1000, True, _PEERS),
            (10_000, True, _PEERS),
            (_MILLION, True, [PYTORCH, DENSE_REDUCE]),  # sparse.reduce_sum would take minutes.
            (_MILLION, False, [PYTORCH]),
        ]
        for axes in _AXES
        for job in (FORWARD, BACKWARD)
    ),
]


def describe(races: list[Race]) -> list[str]:
    sections = []
    if together := [race for race in races if race.job == GRADIENTS]:
        sections += ["### Sparse sums: forward and backward", _table(together, _PEERS[:2])]
    if apart := [race for race in races if race.job != GRADIENTS]:
        sections += ["### Sparse sums: each pass", _table(apart, _PEERS)]
    if largest := [race for race in apart if f"{_MILLION:,}" in race.workload.name]:
        parts = [
            f"{_mean(race for race in largest if word in race.workload.name)} {word}"
            for word in ("coalesced", "unsorted")
        ]
        sections.append(
            f"At {_MILLION:,} entries, over PyTorch in geometric mean: {_mean(largest)} "
            f"({', '.join(parts)}). For all axes, PyTorch's gradient is a view of one number."
        )
    return sections


def _mean(races: Iterable[Race]) -> str:
    speedups = [speedup for race in races if (speedup := race.speedup(PYTORCH))]
    return times(statistics.geometric_mean(speedups) if speedups else None)


def _table(races: list[Race], peers: list[str]) -> str:
    rows = [
        [race.workload.name, race.job, *(_cell(race, name) for name in (OURS, *peers))]
        for race in races
    ]
    legend = (
        "Microseconds, then our speedup. TensorFlow's are from a loop inside the graph, with the "
        "time of a single call in brackets."
    )
    return f"{legend}\n\n{table(['Workload', 'Pass', OURS, *peers], rows)}"


def _cell(race: Race, name: str) -> str:
    if not (timing := race.timings.get(name)):
        return race.absent.get(name, "")
    text = number(1e6 * timing.median)
    if timing.single_calls:
        text += f" [{number(1e6 * statistics.median(timing.single_calls))}]"
    return text if name == OURS else f"{text}, {times(race.speedup(name))}"
