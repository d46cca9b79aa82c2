"""The races of `embedding_bags`, and their tables."""

from benchmarks.contestants import FBGEMM, LOOKUP_SPARSE, PYTORCH, SEGMENT_SUM
from benchmarks.race import Heat, Race
from benchmarks.report import full_table, looped_table
from benchmarks.workloads import FORWARD, MANY, MLPERF, ROWWISE_STEP, SGD_STEP

HEATS = [
    Heat(MANY, FORWARD, [PYTORCH, FBGEMM, LOOKUP_SPARSE, SEGMENT_SUM]),
    Heat(MANY, SGD_STEP, [FBGEMM, PYTORCH]),
    Heat(MLPERF, FORWARD, [PYTORCH, FBGEMM]),
    Heat(MLPERF, ROWWISE_STEP, [FBGEMM]),
]


def describe(races: list[Race]) -> list[str]:
    sections = []
    if forward := [race for race in races if race.job == FORWARD]:
        legend = (
            "TensorFlow's stock contestants use `tf.gather` for the tables with one id in each "
            "bag. PyTorch and FBGEMM have no graph, so each has one time, shown twice."
        )
        sections += ["### Many tables: forward", legend, looped_table(forward)]
    if steps := [race for race in races if race.job != FORWARD]:
        sections += ["### Many tables: a training step", full_table(steps)]
    return sections
