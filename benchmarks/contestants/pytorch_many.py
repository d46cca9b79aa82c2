"""Lookups in many tables: PyTorch's one by one, and FBGEMM's in one call."""

from typing import Any

import numpy as np
import torch

from benchmarks import contestants
from benchmarks.contestants import Runner
from benchmarks.contestants.pytorch_common import fbgemm_module, fbgemm_rule, joined_bags, to_numpy
from benchmarks.workloads import FORWARD, LEARNING_RATE, Arrays, ManyWorkload


def prepare(name: str, workload: ManyWorkload, job: str, arrays: Arrays) -> Runner:
    if name == contestants.FBGEMM:
        return _prepare_fbgemm(workload, job, arrays)
    tables, ids, offsets = (
        [torch.tensor(arrays[f"{key}{table}"]) for table in workload.tables]
        for key in ("table", "ids", "splits")
    )

    def forward() -> list[Any]:
        options = {"mode": "sum", "include_last_offset": True, "sparse": True}
        lookups = zip(ids, tables, offsets, strict=True)
        return [torch.nn.functional.embedding_bag(*lookup, **options) for lookup in lookups]

    if job == FORWARD:
        return Runner(forward, to_numpy)
    optimizer = torch.optim.SGD([table.requires_grad_() for table in tables], LEARNING_RATE)
    upstream = list(torch.tensor(arrays["upstream"]))

    def step() -> list[Any]:
        optimizer.zero_grad()
        torch.autograd.backward(outputs := forward(), upstream)
        optimizer.step()
        return outputs

    return Runner(step, to_numpy)


def _prepare_fbgemm(workload: ManyWorkload, job: str, arrays: Arrays) -> Runner:
    module = fbgemm_module([arrays[f"table{i}"] for i in workload.tables], fbgemm_rule(job))
    ids, offsets = joined_bags(
        [arrays[f"ids{i}"] for i in workload.tables],
        [np.diff(arrays[f"splits{i}"]) for i in workload.tables],
    )
    upstream = torch.tensor(np.hstack(list(arrays["upstream"])))

    def run() -> list[Any]:
        with torch.set_grad_enabled(job != FORWARD):
            output = module(ids, offsets)
        if job != FORWARD:
            output.backward(upstream)  # Its backward pass updates the tables.
        return [output]

    return Runner(run, lambda results: to_numpy(results[0].split(workload.width, dim=1)))
