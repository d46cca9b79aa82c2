"""Who runs, and where.

There is a module for each framework and family of workloads, such as `pytorch_bags`. Its
`prepare(name, workload, job, arrays)` returns a `Runner`, or raises `NotImplementedError` with the
reason why the contestant stays away. A module such as `pytorch_common` has the `VERSION`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

OURS = "tf_embeddingbag"
OURS_TRACED = "ours in a tf.function"  # Where the race is that of our eager call.
PYTORCH = "PyTorch"
FBGEMM = "FBGEMM"
ADDONS = "Addons"
TFRA = "Recommenders-Addons"
KERAS = "Keras's optimizer"
MATMUL = "sparse_dense_matmul"
LOOKUP_SPARSE = "embedding_lookup_sparse"
SEGMENT_SUM = "sparse.segment_sum"
GATHER = "gather and sum"
GATHER_XLA = "gather and sum, XLA"
STOCK_TENSORFLOW = (MATMUL, LOOKUP_SPARSE, SEGMENT_SUM, GATHER, GATHER_XLA)

SPARSE_REDUCE = "sparse.reduce_sum"
DENSE_REDUCE = "dense reduce_sum"
STOCK_SUMS = (SPARSE_REDUCE, DENSE_REDUCE)

# A yardstick: the same arithmetic with one matrix for all rows, and so another result.
PLAIN_MATMUL = "one plain matmul"
PARTITION = "partition and stitch"
ONE_HOT = "one-hot einsum"
GATHERED = "gathered batch matmul"
MASKED = "masked wide matmul"
STOCK_ROUTED = (PLAIN_MATMUL, PARTITION, ONE_HOT, GATHERED, MASKED)
OURS_XLA = "our portable path, XLA"

FAISS = "faiss"
STOCK_SCAN = "stock TensorFlow"
OURS_PORTABLE = "our portable path"
OURS_FLOAT = "ours in float32"

FLOOR = "the model without tables"
PLAIN_STEP = "our plain model"
# They do other work than ours, so their results differ.
YARDSTICKS = (PLAIN_MATMUL, FLOOR, PLAIN_STEP)

STOCK = (*STOCK_TENSORFLOW, *STOCK_SUMS, *STOCK_ROUTED, STOCK_SCAN)


class Runner(NamedTuple):
    # The function to time. It returns the output and any gradients. A step also updates the table.
    call: Callable[[], list[Any]]
    # Turns those into arrays, of the same layout for every contestant.
    to_numpy: Callable[[list[Any]], list[Any]]
    # Where a call costs as much as its work: does the work that many times within one graph.
    loop: Callable[[int], Any] | None = None
    table_bytes: int = 0  # Where the size of the table is part of the race.
    steps: int = 1  # In one call. Times are for one.


class Home(NamedTuple):
    framework: str
    environment: str | None = None  # A directory of .peers/, or None for this interpreter.


HOMES = {
    **dict.fromkeys(
        [OURS, OURS_TRACED, OURS_XLA, OURS_PORTABLE, OURS_FLOAT, KERAS, FLOOR, PLAIN_STEP, *STOCK],
        Home("tensorflow"),
    ),
    ADDONS: Home("tensorflow", "addons"),
    TFRA: Home("tensorflow", "addons"),
    FAISS: Home("faiss", "faiss"),
    PYTORCH: Home("pytorch", "torch"),
    FBGEMM: Home("pytorch", "torch"),
}
