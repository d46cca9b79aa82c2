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
FIT_STEP = "training step"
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
    eager: bool = False  # If so, ours is called outside any `tf.function`.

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
    """Tables of one width, with Zipf ids."""

    family: ClassVar[str] = "many"
    dtype: ClassVar[str] = "float32"

    name: str
    rows: tuple[int, ...]
    lengths: tuple[int, ...]  # Of each table's bags.
    width: int
    bags: int
    ragged: bool = False  # If so, a length above 1 is the most that a bag has.

    @property
    def tables(self) -> range:
        return range(len(self.rows))

    def is_ragged(self, table: int) -> bool:
        return self.ragged and self.lengths[table] > 1

    def make_arrays(self) -> Arrays:
        rng = np.random.default_rng(0)
        shape = len(self.rows), self.bags, self.width
        arrays = {"upstream": rng.standard_normal(shape, np.float32)}
        for table, (rows, longest) in enumerate(zip(self.rows, self.lengths, strict=True)):
            lengths = rng.integers(0 if self.is_ragged(table) else longest, longest + 1, self.bags)
            lengths[-1] = longest  # `tf.nn` would drop an empty last bag.
            arrays[f"table{table}"] = rng.standard_normal((rows, self.width), np.float32)
            arrays[f"ids{table}"] = rng.permutation(rows)[_zipf_ranks(rng, rows, lengths.sum())]
            arrays[f"splits{table}"] = np.concatenate([[0], np.cumsum(lengths)])
        return arrays


@dataclasses.dataclass(frozen=True)
class ClicksWorkload:
    """A whole model: the pooled features, and numbers through a layer, go into two more layers."""

    family: ClassVar[str] = "clicks"
    dtype: ClassVar[str] = "float32"
    numbers: ClassVar[int] = 13
    hidden: ClassVar[int] = 64
    first_accumulator: ClassVar[float] = 0.1

    name: str
    rows: tuple[int, ...]
    width: int
    batch: int
    length: int  # Every fourth feature has up to this many ids, padded with -1. Others have one.
    batches: int  # An epoch.
    # How our model is written:
    separate: bool = False  # A layer for each feature.
    dynamic: bool = False
    xla: bool = False
    clipped: bool = False
    shared: bool = False  # The features take turns in the last two tables, which are the largest.

    @property
    def features(self) -> range:
        return range(len(self.rows))

    def plain(self) -> "ClicksWorkload":
        return ClicksWorkload(*dataclasses.astuple(self)[:6])

    def make_arrays(self) -> Arrays:
        rng, examples = np.random.default_rng(0), self.batches * self.batch
        arrays: Arrays = {
            "numbers": rng.standard_normal((examples, self.numbers), np.float32),
            "labels": (rng.random((examples, 1)) < 0.25).astype(np.float32),
        }
        joined = (len(self.rows) + 1) * self.width
        shapes = (self.numbers, self.width), (joined, self.hidden), (self.hidden, 1)
        for layer, shape in enumerate(shapes):
            arrays[f"kernel{layer}"] = rng.standard_normal(shape, np.float32) / shape[0] ** 0.5
        for feature, rows in enumerate(self.rows):
            length = 1 if feature % 4 else self.length
            ids = rng.permutation(rows)[_zipf_ranks(rng, rows, examples * length)]
            is_kept = np.arange(length) < rng.integers(1, length + 1, (examples, 1))
            arrays[f"ids{feature}"] = np.where(is_kept, ids.reshape(examples, length), -1)
            arrays[f"table{feature}"] = rng.standard_normal((rows, self.width), np.float32) / 32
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


@dataclasses.dataclass(frozen=True)
class SearchWorkload:
    """The k rows with the highest inner product, for each query."""

    family: ClassVar[str] = "search"
    dtype: ClassVar[str] = "float32"

    name: str
    rows: int
    width: int
    queries: int
    k: int
    bits: int | None = (
        None  # If so, ours is quantized, and the rows are such that it loses nothing.
    )

    def make_arrays(self) -> Arrays:
        rng = np.random.default_rng(0)
        table = rng.standard_normal((self.rows, self.width), np.float32)
        if self.bits:
            half = 2 ** (self.bits - 1)
            table = np.rint(table * half / 4).clip(-half, half - 1)
            table[:, :2] = -half, half - 1
        queries = rng.standard_normal((self.queries, self.width), np.float32)
        return {"table": table, "queries": queries}


@dataclasses.dataclass(frozen=True)
class SoftmaxWorkload:
    """Queries, each with a target among the rows of a variable."""

    family: ClassVar[str] = "softmax"
    dtype: ClassVar[str] = "float32"

    name: str
    rows: int
    width: int
    queries: int
    sampled: int | None = None  # Uniformly. Each contestant draws its own.

    def make_arrays(self) -> Arrays:
        rng = np.random.default_rng(0)
        return {
            "table": rng.standard_normal((self.rows, self.width), np.float32),
            "queries": rng.standard_normal((self.queries, self.width), np.float32)
            / self.width**0.5,
            "targets": rng.integers(0, self.rows, self.queries),
            "upstream": rng.standard_normal(self.queries, np.float32),
        }


AnyWorkload = (
    Workload
    | CooWorkload
    | RoutedWorkload
    | DynamicWorkload
    | ManyWorkload
    | ClicksWorkload
    | QuantizedWorkload
    | SearchWorkload
    | SoftmaxWorkload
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

EAGER = Workload("a small eager call", 1000, 32, 64, 8, weighted=False, variable=True, eager=True)

MANY = ManyWorkload("many", (200_000,) * 26, (1, 16) * 13, width=32, bags=2048, ragged=True)
# The tables of MLPerf's DLRM-DCNv2, with at most 500,000 rows.
_MOST = 500_000
MLPERF = ManyWorkload(
    "mlperf",
    rows=(
        *(_MOST, 39_060, 17_295, 7424, 20_265, 3, 7122, 1543, 63, _MOST, _MOST, 405_282, 10),
        *(2209, 11_938, 155, 4, 976, 14, _MOST, _MOST, _MOST, _MOST, 12_973, 108, 36),
    ),
    lengths=(3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1),
    width=128,
    bags=2048,
)
CLICKS = ClicksWorkload(
    "clicks",
    rows=tuple(round(rows) for rows in np.geomspace(20, 2_000_000, 26).tolist()),
    width=32,
    batch=2048,
    length=20,
    batches=64,
)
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
