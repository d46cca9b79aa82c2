"""What is timed. The peers' environments import this too, so it needs only NumPy."""

import dataclasses
from typing import Any

import numpy as np

Arrays = dict[str, "np.ndarray[Any, Any]"]

FORWARD = "forward"
GRADIENTS = "forward and gradients"
SGD_STEP = "SGD step"
ROWWISE_STEP = "row-wise Adagrad step"
ADAM_STEP = "Adam step"
STEPS = (SGD_STEP, ROWWISE_STEP, ADAM_STEP)

LEARNING_RATE = 0.1
ZIPF_EXPONENT = 1.05


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    rows: int
    width: int
    bags: int
    length: int
    ragged: bool = False  # If so, bags have from 0 to `length` ids.
    zipf: bool = False
    weighted: bool = True
    dtype: str = "float32"
    variable: bool = False
    vocabulary: int | None = None  # Zipf ids use only this many of the rows.

    def make_arrays(self) -> Arrays:
        """Flat int64 ids with their splits, and float32 values for contestants to cast."""
        rng = np.random.default_rng(0)
        shortest = 0 if self.ragged else self.length
        lengths = rng.integers(shortest, self.length + 1, self.bags)
        splits = np.concatenate([[0], np.cumsum(lengths)])
        if self.zipf:
            odds = np.arange(1, (self.vocabulary or self.rows) + 1) ** -ZIPF_EXPONENT
            ranks = rng.choice(len(odds), splits[-1], p=odds / odds.sum())
            ids = rng.permutation(self.rows)[ranks]
        else:
            ids = rng.integers(0, self.rows, splits[-1])
        return {
            "table": rng.standard_normal((self.rows, self.width), np.float32),
            "ids": ids,
            "splits": splits,
            "weights": rng.random(len(ids), np.float32),
            "upstream": rng.standard_normal((self.bags, self.width), np.float32),
        }


WEIGHTED = Workload("weighted", rows=262_144, width=256, bags=16_384, length=128)
ZIPF = Workload(
    "zipf", 4_000_000, 64, 16_384, 64, ragged=True, zipf=True, weighted=False, variable=True
)

# The same bags, and so the same number of distinct ids, in tables of two sizes.
TABLE_SIZES = [
    dataclasses.replace(ZIPF, name=f"{rows:,} rows", rows=rows, vocabulary=400_000)
    for rows in (400_000, 4_000_000)
]


def sweep() -> list[Workload]:
    """A typical lookup, and variants that each differ from it in one respect."""
    base = Workload("base", rows=100_000, width=64, bags=4096, length=32)
    axes: dict[str, list[Any]] = {
        "width": [1, 3, 8, 16, 33, 128, 255, 512, 1024],
        "length": [1, 4, 128, 1000],
        "bags": [32, 512, 32_768],
        "rows": [1000, 10_000, 1_000_000, 4_000_000],
        "zipf": [True],
        "weighted": [False],
        "dtype": ["float64", "float16", "bfloat16"],
    }
    return [base] + [
        dataclasses.replace(base, name=f"{axis}={value}", **{axis: value})
        for axis, values in axes.items()
        for value in values
    ]
