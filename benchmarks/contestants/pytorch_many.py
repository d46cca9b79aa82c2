"""Lookups in many tables: PyTorch's one by one, and FBGEMM's in one call."""

from typing import Any

import numpy as np
import torch

from benchmarks import contestants
from benchmarks.contestants import Runner
from benchmarks.contestants.pytorch_common import to_numpy
from benchmarks.workloads import FORWARD, LEARNING_RATE, Arrays, ManyWorkload


def prepare(name: str, workload: ManyWorkload, job: str, arrays: Arrays) -> Runner:
    if name == contestants.FBGEMM:
        return _prepare_fbgemm(workload, job, arrays)
    tables = [torch.tensor(table, requires_grad=job != FORWARD) for table in arrays["tables"]]
    ids, offsets = (
        [torch.tensor(arrays[f"{key}{table}"]) for table in range(workload.tables)]
        for key in ("ids", "splits")
    )

    def forward() -> list[Any]:
        options = {"mode": "sum", "include_last_offset": True, "sparse": True}
        lookups = zip(ids, tables, offsets, strict=True)
        return [torch.nn.functional.embedding_bag(*lookup, **options) for lookup in lookups]

    if job == FORWARD:
        return Runner(forward, to_numpy)
    optimizer = torch.optim.SGD(tables, LEARNING_RATE)
    upstream = list(torch.tensor(arrays["upstream"]))

    def step() -> list[Any]:
        optimizer.zero_grad()
        torch.autograd.backward(outputs := forward(), upstream)
        optimizer.step()
        return outputs

    return Runner(step, to_numpy)


def _prepare_fbgemm(workload: ManyWorkload, job: str, arrays: Arrays) -> Runner:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    spec = (workload.rows, workload.width, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [spec] * workload.tables, optimizer=tbe.OptimType.EXACT_SGD, learning_rate=LEARNING_RATE
    )
    for own, table in zip(module.split_embedding_weights(), arrays["tables"], strict=True):
        own.copy_(torch.from_numpy(table))
    tables = range(workload.tables)
    ids = torch.tensor(np.concatenate([arrays[f"ids{table}"] for table in tables]))
    lengths = [np.diff(arrays[f"splits{table}"]) for table in tables]
    offsets = torch.tensor(np.concatenate([[0], *lengths]).cumsum())
    upstream = torch.tensor(np.hstack(list(arrays["upstream"])))

    def run() -> list[Any]:
        with torch.set_grad_enabled(job != FORWARD):
            output = module(ids, offsets)
        if job != FORWARD:
            output.backward(upstream)  # Its backward pass updates the tables.
        return [output]

    return Runner(run, lambda results: to_numpy(results[0].split(workload.width, dim=1)))
