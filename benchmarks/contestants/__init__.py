"""Who runs, and where.

Each contestant's module has `prepare(name, workload, job, arrays)`, which returns the function to
time, and `to_numpy(result)`. The function returns the output and, for the gradients job, the
gradients of the table and of any weights. A step also updates the table.
"""

from typing import NamedTuple

OURS = "tf_embeddingbag"
PYTORCH = "PyTorch"
FBGEMM = "FBGEMM"
ADDONS = "Addons"
KERAS = "Keras's optimizer"
MATMUL = "sparse_dense_matmul"
LOOKUP_SPARSE = "embedding_lookup_sparse"
SEGMENT_SUM = "sparse.segment_sum"
GATHER = "gather and sum"
GATHER_XLA = "gather and sum, XLA"

STOCK_TENSORFLOW = (MATMUL, LOOKUP_SPARSE, SEGMENT_SUM, GATHER, GATHER_XLA)


class Home(NamedTuple):
    module: str
    environment: str | None = None  # A directory of .peers/, or None for this interpreter.


HOMES = {
    OURS: Home("tensorflow_ops"),
    KERAS: Home("tensorflow_ops"),
    ADDONS: Home("tensorflow_ops", "addons"),
    PYTORCH: Home("pytorch_ops", "torch"),
    FBGEMM: Home("pytorch_ops", "torch"),
    **dict.fromkeys(STOCK_TENSORFLOW, Home("tensorflow_ops")),
}
