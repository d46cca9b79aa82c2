"""Writes the results of races as Markdown tables, JSON and a chart."""

import dataclasses
import json
import os
import platform
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

import tf_embeddingbag as eb
from benchmarks.contestants import OURS, OURS_TRACED, PYTORCH, STOCK_TENSORFLOW, YARDSTICKS
from benchmarks.race import Race, Timing
from benchmarks.workloads import FORWARD, GRADIENTS

# For readers of the chart, who have not seen the table of workloads.
_PLAIN_NAMES = {
    "clicks": "Click model",
    "weighted": "Weighted bags",
    "zipf": "Ragged Zipf bags",
    "zipf through the drop-in": "tf.nn drop-in",
    "dynamic": "Hash table",
}


def write(
    directory: Path,
    headline: list[Race],
    sweep: list[Race],
    extras: list[str],
    others: Sequence[Race] = (),
) -> str:
    """Returns the Markdown. It ends with the sections `extras`, which describe the `others`."""
    everything = [*headline, *sweep, *others]
    machine = _describe_machine(everything)
    sections = [machine]
    directory.mkdir(parents=True, exist_ok=True)
    if headline:
        sections.append(full_table(headline))
    if contested := [race for race in headline if _peers_in(race)]:
        _draw_chart(contested, directory / "speedups.png")
    for job in (GRADIENTS, FORWARD):
        if races := [race for race in sweep if race.job == job]:
            sections += [f"### Sweep: {job}", _sweep_table(races), _sweep_summary(races)]
    text = "\n\n".join(sections + extras) + "\n"
    (directory / "results.md").write_text(text)
    records = [dataclasses.asdict(race) for race in everything]
    (directory / "results.json").write_text(
        json.dumps({"machine": machine, "races": records}, indent=1)
    )
    return text


def _describe_machine(races: list[Race]) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = sorted({timing.version for race in races for timing in race.timings.values()})
    return (
        f"{models[0] if models else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{eb.build_info()['simd_target']}. {'; '.join(versions)}."
    )


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def times(speedup: float | None) -> str:
    return "missing" if speedup is None else f"{number(speedup)}×"


def milliseconds(timing: Timing) -> str:
    low, high = (number(1e3 * pick(timing.seconds)) for pick in (min, max))
    return f"{number(1e3 * timing.median)} ({low}–{high})"


def full_table(races: list[Race]) -> str:
    rows = []
    for race in races:
        title = f"{race.workload.name}, {race.job}"
        for name, timing in race.timings.items():
            speedup = "" if name == OURS else times(race.speedup(name))
            megabytes = f"{timing.extra_bytes / 1e6:,.0f}"
            rows.append(
                [title if name == OURS else "", name, milliseconds(timing), speedup, megabytes]
            )
        rows += [["", name, reason, "", ""] for name, reason in race.absent.items()]
    return table(["Workload", "Contestant", "ms (range)", "Our speedup", "Extra MB"], rows)


def looped_table(races: list[Race], unit: str = "ms") -> str:
    """For races that TensorFlow runs in a loop inside the graph, as well as call by call."""
    factor = {"ms": 1e3, "µs": 1e6}[unit]
    rows = []
    for race in races:
        ours = race.timings[OURS]
        for name, timing in race.timings.items():
            cells = [f"{race.workload.name}, {race.job}" if name == OURS else "", name]
            for own, our in (
                (timing.seconds, ours.seconds),
                (timing.single_calls or timing.seconds, ours.single_calls or ours.seconds),
            ):
                median = statistics.median(own)
                middle, low, high = (number(factor * each) for each in (median, min(own), max(own)))
                speedup = "" if name == OURS else times(median / statistics.median(our))
                cells += [f"{middle} ({low}–{high})", speedup]
            rows.append(cells)
        rows += [["", name, reason, "", "", ""] for name, reason in race.absent.items()]
    columns = [f"In a loop, {unit}", "Our speedup", f"One call, {unit}", "Our speedup"]
    return table(["Workload", "Contestant", *columns], rows)


def _sweep_table(races: list[Race]) -> str:
    rows = []
    for race in races:
        stock = {n: race.timings[n].median for n in STOCK_TENSORFLOW if n in race.timings}
        best = min(stock, key=stock.__getitem__, default="")
        speedups = [times(race.speedup(peer)) for peer in (PYTORCH, best)]
        rows.append([race.workload.name, milliseconds(race.timings[OURS]), *speedups, best])
    return table(["Point", "Our ms (range)", "Over PyTorch", "Over stock", "Best stock op"], rows)


def _sweep_summary(races: list[Race]) -> str:
    lines = []
    for title, peers in (("PyTorch", [PYTORCH]), ("the best stock op", STOCK_TENSORFLOW)):
        speedups = {race.workload.name: s for race in races if (s := race.speedup(*peers))}
        mean = statistics.geometric_mean(speedups.values()) if speedups else None
        lost = ", ".join(f"{name} ({times(s)})" for name, s in speedups.items() if s < 1)
        lines.append(f"- Over {title}: {times(mean)} in geometric mean. Lost: {lost or 'none'}.")
    if traced := [race for race in races if {PYTORCH, OURS_TRACED} <= set(race.timings)]:
        ratios = [
            race.timings[PYTORCH].median / race.timings[OURS_TRACED].median for race in traced
        ]
        lines.append(
            "- These are eager calls, as PyTorch's are. With a `tf.function` around each, ours are "
            f"{times(statistics.geometric_mean(ratios))} PyTorch."
        )
    return "\n".join(lines)


def _peers_in(race: Race) -> list[str]:
    return [name for name in race.timings if name not in (OURS, *YARDSTICKS)]


def _draw_chart(races: list[Race], path: Path) -> None:
    """For the README: a bar for each peer, from a tie to our speedup over it."""
    figure = Figure(figsize=(9, 1 + 0.24 * sum(len(race.timings) - 0.5 for race in races)))
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    place, titles, ratios = 0.0, {}, [1.0]
    for race in races:
        speedups = {name: s for name in _peers_in(race) if (s := race.speedup(name))}
        family, comma, variant = race.workload.name.partition(",")
        work = _PLAIN_NAMES.get(family, family) + comma + variant
        titles[place + (len(speedups) - 1) / 2] = f"{work}, {race.job}"
        for name, speedup in sorted(speedups.items(), key=lambda pair: pair[1]):
            axes.barh(place, speedup - 1, left=1, color="#e8710a" if speedup >= 1 else "#9aa0a6")
            label = f" {speedup:.{0 if speedup >= 10 else 1}f}× {name}"
            axes.text(max(speedup, 1), place, label, va="center_baseline")
            place += 1
        place += 0.5
        axes.axhline(place - 0.75, color="#dadce0", linewidth=0.6)
        ratios += speedups.values()
    axes.set(xscale="log", xlim=(min(ratios), 8 * max(ratios)), ylim=(place - 0.75, -0.75))
    ticks = [tick for tick in (1, 3, 10, 30, 100, 300) if tick < 8 * max(ratios)]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_yticks(list(titles), list(titles.values()))
    axes.minorticks_off()
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(f"How many times as fast {OURS} is (log scale)", loc="left", weight="bold")
    figure.savefig(path, dpi=110)
