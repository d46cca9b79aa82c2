"""What is timed. The peers' environments import this too, so it needs only NumPy."""

import dataclasses
from typing import Any, ClassVar, get_args

import numpy as np

Arrays = dict[str, "np.ndarray[Any, Any]"]

FORWARD = "forward"
BACKWARD = "backward"
GRADIENTS = "forward and gradients"
SGD_STEP = "SGD step"
ROWWISE_STEP = "row-wise Adagrad step"
ADAM_STEP = "Adam step"
STEPS = (SGD_STEP, ROWWISE_STEP, ADAM_STEP)

LEARNING_RATE = 0.1
ZIPF_EXPONENT = 1.05


def _zipf_ranks(rng: np.random.Generator, vocabulary: int, count: int) -> Any:
    odds = np.arange(1, vocabulary + 1) ** -ZIPF_EXPONENT
    return rng.choice(vocabulary, count, p=odds / odds.sum())


@dataclasses.dataclass(frozen=True)
class Workload:
    """Bags of ids."""

    family: ClassVar[str] = "bags"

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
    drop_in: bool = False  # If so, ours is called as `tf.nn`'s is, with sparse ids.

    def make_arrays(self) -> Arrays:
        """Flat int64 ids with their splits, and float32 values for contestants to cast."""
        rng = np.random.default_rng(0)
        shortest = 0 if self.ragged else self.length
        lengths = rng.integers(shortest, self.length + 1, self.bags)
        splits = np.concatenate([[0], np.cumsum(lengths)])
        if self.zipf:
            ranks = _zipf_ranks(rng, self.vocabulary or self.rows, splits[-1])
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


@dataclasses.dataclass(frozen=True)
class CooWorkload:
    """The sum of a tensor with two sparse axes and two dense ones."""

    family: ClassVar[str] = "coo"
    dtype: ClassVar[str] = "float32"
    shape: ClassVar[tuple[int, ...]] = (1000, 1000, 2, 2)

    entries: int
    axes: tuple[int, ...] | None
    coalesced: bool = True  # If not, the entries are in no order, and some repeat.

    @property
    def name(self) -> str:
        axes = "all axes" if self.axes is None else f"axes {list(self.axes)}"
        return f"coo {self.entries:,} {'coalesced' if self.coalesced else 'unsorted'}, {axes}"

    def make_arrays(self) -> Arrays:
        """The upstream gradient is dense. A sparse result takes the part that it needs."""
        rng = np.random.default_rng(0)
        places = rng.choice(self.shape[0] * self.shape[1], self.entries, replace=not self.coalesced)
        places = np.sort(places) if self.coalesced else places
        kept = () if self.axes is None else tuple(np.delete(self.shape, self.axes))
        return {
            "indices": np.stack(np.unravel_index(places, self.shape[:2]), axis=1),
            # Whole numbers, or the contestants that keep one running sum would not agree.
            "values": rng.integers(-8, 9, (self.entries, *self.shape[2:])).astype(np.float32),
            "upstream": rng.standard_normal(kept, np.float32),
        }


@dataclasses.dataclass(frozen=True)
class RoutedWorkload:
    """Rows that each go through one of several matrices."""

    family: ClassVar[str] = "routed"

    name: str
    rows: int
    inputs: int
    outputs: int
    routes: int
    zipf: bool = False
    dtype: str = "float32"

    def make_arrays(self) -> Arrays:
        rng = np.random.default_rng(0)
        uniform = rng.integers(0, self.routes, self.rows)
        return {
            "x": rng.standard_normal((self.rows, self.inputs), np.float32),
            "weights": rng.standard_normal((self.routes, self.inputs, self.outputs), np.float32),
            "routes": _zipf_ranks(rng, self.routes, self.rows) if self.zipf else uniform,
            "upstream": rng.standard_normal((self.rows, self.outputs), np.float32),
        }


@dataclasses.dataclass(frozen=True)
class DynamicWorkload:
    """Bags of Zipf keys, in a hash table that holds them all."""

    family: ClassVar[str] = "dynamic"
    dtype: ClassVar[str] = "float32"

    name: str
    keys: int
    width: int
    bags: int
    length: int  # Bags have from 1 to this many keys.

    def make_arrays(self) -> Arrays:
        rng = np.random.default_rng(0)
        keys = rng.integers(-(2**63), 2**63 - 1, self.keys)
        splits = np.concatenate([[0], np.cumsum(rng.integers(1, self.length + 1, self.bags))])
        return {
            "keys": keys,
            "table": rng.standard_normal((self.keys, self.width), np.float32),
            "ids": rng.permutation(keys)[_zipf_ranks(rng, self.keys, splits[-1])],
            "splits": splits,
            "upstream": rng.standard_normal((self.bags, self.width), np.float32),
        }


@dataclasses.dataclass(frozen=True)
class ManyWorkload:
    """Tables of one size and Zipf ids. Every other table has one id in each bag."""

    family: ClassVar[str] = "many"
    dtype: ClassVar[str] = "float32"

    name: str
    tables: int
    rows: int
    width: int
    bags: int
    length: int  # In the remaining tables, bags have from 0 to this many ids.

    def is_ragged(self, table: int) -> bool:
        return table % 2 == 1

    def make_arrays(self) -> Arrays:
        rng = np.random.default_rng(0)
        arrays = {
            "tables": rng.standard_normal((self.tables, self.rows, self.width), np.float32),
            "upstream": rng.standard_normal((self.tables, self.bags, self.width), np.float32),
        }
        for table in range(self.tables):
            shortest, longest = (0, self.length) if self.is_ragged(table) else (1, 1)
            lengths = rng.integers(shortest, longest + 1, self.bags)
            lengths[-1] = longest  # `tf.nn` would drop an empty last bag.
            ranks = _zipf_ranks(rng, self.rows, lengths.sum())
            arrays[f"ids{table}"] = rng.permutation(self.rows)[ranks]
            arrays[f"splits{table}"] = np.concatenate([[0], np.cumsum(lengths)])
        return arrays


@dataclasses.dataclass(frozen=True)
class QuantizedWorkload:
    """Ragged bags of Zipf ids, in a table that each contestant quantizes in its own way."""

    family: ClassVar[str] = "quantized"
    dtype: ClassVar[str] = "float32"

    name: str
    bits: int
    rows: int
    width: int
    bags: int
    length: int

    def make_arrays(self) -> Arrays:
        """Each row has whole numbers from 0 to the largest code, so that no scheme rounds them."""
        ids = Workload("", self.rows, 0, self.bags, self.length, ragged=True, zipf=True)
        largest = 2**self.bits - 1
        table = np.random.default_rng(0).integers(0, largest + 1, (self.rows, self.width), np.uint8)
        table[:, :2] = 0, largest
        return {**ids.make_arrays(), "table": table}


AnyWorkload = (
    Workload | CooWorkload | RoutedWorkload | DynamicWorkload | ManyWorkload | QuantizedWorkload
)
FAMILIES = {kind.family: kind for kind in get_args(AnyWorkload)}

WEIGHTED = Workload("weighted", rows=262_144, width=256, bags=16_384, length=128)
ZIPF = Workload(
    "zipf", 4_000_000, 64, 16_384, 64, ragged=True, zipf=True, weighted=False, variable=True
)
DROP_IN = [
    dataclasses.replace(ZIPF, name=f"zipf through the drop-in{suffix}", drop_in=True, weighted=each)
    for suffix, each in [("", False), (", weighted", True)]
]

MANY = ManyWorkload("many", tables=26, rows=200_000, width=32, bags=2048, length=16)
ROUTED = RoutedWorkload("routed", rows=100_000, inputs=256, outputs=256, routes=8)
DYNAMIC = DynamicWorkload("dynamic", keys=2_000_000, width=32, bags=8192, length=31)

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
