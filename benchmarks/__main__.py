"""Runs the benchmark. For flags: python -m benchmarks --help"""

import multiprocessing
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from absl import app, flags

from benchmarks import (
    clicks,
    coo,
    deltas,
    exports,
    footprint,
    many,
    options,
    race,
    report,
    retrieval,
    routed,
    serving,
    tiny,
    workloads,
)
from benchmarks.contestants import (
    ADDONS,
    FBGEMM,
    KERAS,
    LOOKUP_SPARSE,
    MATMUL,
    OURS,
    OURS_TRACED,
    PYTORCH,
    STOCK_TENSORFLOW,
    TFRA,
)
from benchmarks.race import Heat, Race
from benchmarks.workloads import FORWARD, GRADIENTS

_ONLY = flags.DEFINE_string("only", "", "Run the races whose title matches this expression.")
_PEERS = flags.DEFINE_string("peers", "", "Run the peers whose name matches this expression.")
_ROUNDS = flags.DEFINE_integer("rounds", 7, "Turns for each contestant in a race.", lower_bound=1)
_OUTPUT = flags.DEFINE_string("output", "build/benchmark", "Where the tables and the chart go.")

_HEADLINE = [
    *clicks.HEATS,
    Heat(workloads.WEIGHTED, GRADIENTS, [PYTORCH, ADDONS, MATMUL]),
    Heat(workloads.WEIGHTED, FORWARD, [PYTORCH, ADDONS, MATMUL]),
    Heat(workloads.ZIPF, FORWARD, [PYTORCH, FBGEMM, LOOKUP_SPARSE]),
    *(Heat(workload, FORWARD, [LOOKUP_SPARSE]) for workload in workloads.DROP_IN),
    Heat(workloads.ZIPF, workloads.SGD_STEP, [FBGEMM, PYTORCH]),
    Heat(workloads.ZIPF, workloads.ROWWISE_STEP, [FBGEMM]),
    Heat(workloads.ZIPF, workloads.ADAM_STEP, [PYTORCH, KERAS]),
    *(Heat(workload, workloads.ADAM_STEP, []) for workload in workloads.TABLE_SIZES),
    Heat(workloads.DYNAMIC, FORWARD, [TFRA]),
    Heat(workloads.DYNAMIC, workloads.ADAM_STEP, [TFRA]),
    Heat(workloads.EAGER, FORWARD, [PYTORCH]),
]
_SWEEP = [
    heat
    for workload in workloads.sweep()
    for heat in (
        Heat(workload, GRADIENTS, [PYTORCH, *STOCK_TENSORFLOW]),
        Heat(replace(workload, eager=True), FORWARD, [PYTORCH, OURS_TRACED, *STOCK_TENSORFLOW]),
    )
]
# Each has its `HEATS`, and `describe(races)`, which returns sections of Markdown.
_SUITES = (many, serving, coo, routed, retrieval)
# Those that need no process for a peer. Each returns Markdown.
_MEASUREMENTS: dict[str, tuple[str, Callable[[], str]]] = {
    "tiny": ("Tiny", tiny.run),
    "footprint": ("The memory of a dynamic table", footprint.run),
    "exports": ("A request to an export", lambda: _in_a_process(exports.run)),
    "deltas": ("Deltas", lambda: _in_a_process(deltas.run)),
    "options": ("Optimizers and regularizers", lambda: _in_a_process(options.run)),
}


def _in_a_process(run: Callable[[int], str]) -> str:
    """Which takes its memory and its threads with it."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(run, [_ROUNDS.value])


def _chosen(heats: list[Heat], prefix: str = "") -> list[Heat]:
    return [heat for heat in heats if re.search(_ONLY.value, prefix + heat.title)]


def _names(peers: Iterable[str]) -> list[str]:
    return [OURS, *dict.fromkeys(peer for peer in peers if re.search(_PEERS.value, peer))]


def _run(heats: list[Heat]) -> list[Race]:
    """Runs them all in one set of processes."""
    if not heats:
        return []
    races = []
    with race.line_up(_names(peer for heat in heats for peer in heat.peers)) as everyone:
        for heat in heats:
            print(f"{heat.title}: ", end="", flush=True)
            field = {name: everyone[name] for name in _names(heat.peers)}
            rounds = max(1, _ROUNDS.value // 2) if heat.brief else _ROUNDS.value
            races.append(race.run(field, heat.workload, heat.job, rounds))
            timings = races[-1].timings.items()
            print("; ".join(f"{name} {1e3 * timing.median:.3f} ms" for name, timing in timings))
    return races


def main(_: list[str]) -> None:
    # Fresh processes for each headline, for their peak memory.
    headline = [result for heat in _chosen(_HEADLINE) for result in _run([heat])]
    sweep = _run(_chosen(_SWEEP, prefix="sweep "))
    extras: list[str] = []
    others: list[Race] = []
    for name, (title, measure) in _MEASUREMENTS.items():
        if re.search(_ONLY.value, name):
            print(name, flush=True)
            extras += [f"### {title}", measure()]
    for suite in _SUITES:
        races = _run(_chosen(suite.HEATS))
        extras += suite.describe(races)
        others += races
    if not (headline or sweep or extras):
        raise app.UsageError(f"No race matches {_ONLY.value!r}.")

    output = Path(_OUTPUT.value)
    print("\n" + report.write(output, headline, sweep, extras, others))
    print(f"The results are in {output}.")


if __name__ == "__main__":
    app.run(main)
