"""The races that matter to a server: quantized tables, and a request of one bag."""

from benchmarks.contestants import FBGEMM, GATHER, OURS, PYTORCH
from benchmarks.race import Heat, Race
from benchmarks.report import looped_table, milliseconds, table, times
from benchmarks.workloads import FORWARD, ZIPF, QuantizedWorkload, Workload

_ONE_BAG = Workload("one bag of 20 ids", 100_000, 64, 1, 20, weighted=False, variable=True)
_QUANTIZED = [
    QuantizedWorkload(f"zipf int{bits}", bits, ZIPF.rows, ZIPF.width, ZIPF.bags, ZIPF.length)
    for bits in (8, 4)
]

HEATS = [
    *(Heat(workload, FORWARD, [FBGEMM, PYTORCH]) for workload in _QUANTIZED),
    Heat(_ONE_BAG, FORWARD, [GATHER]),
]


def describe(races: list[Race]) -> list[str]:
    sections = []
    if rows := [row for race in races for row in _quantized_rows(race)]:
        legend = (
            "FBGEMM is its table-batched inference module. PyTorch is `torch.ops.quantized`, "
            "which runs FBGEMM's quantized kernels too."
        )
        header = ["Workload", "Contestant", "ms (range)", "Our speedup", "Table MB", "Smaller by"]
        sections += ["### Quantized tables: forward", legend, table(header, rows)]
    if single := [race for race in races if isinstance(race.workload, Workload)]:
        sections += ["### One bag", looped_table(single, "µs")]
    return sections


def _quantized_rows(race: Race) -> list[list[str]]:
    if not isinstance(workload := race.workload, QuantizedWorkload):
        return []
    rows = [
        [
            workload.name if name == OURS else "",
            name,
            milliseconds(timing),
            "" if name == OURS else times(race.speedup(name)),
            f"{timing.table_bytes / 1e6:,.0f}",
            times(4 * workload.rows * workload.width / timing.table_bytes),
        ]
        for name, timing in race.timings.items()
    ]
    return rows + [["", name, reason, "", "", ""] for name, reason in race.absent.items()]
