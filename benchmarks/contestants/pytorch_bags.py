"""The lookups that run in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch

from benchmarks import contestants, workloads
from benchmarks.contestants import Runner
from benchmarks.contestants.pytorch_common import fbgemm_module, fbgemm_rule, to_numpy
from benchmarks.workloads import FORWARD, Arrays, Workload


def prepare(name: str, workload: Workload, job: str, arrays: Arrays) -> Runner:
    return Runner(_prepare_call(name, workload, job, arrays), to_numpy)


def _prepare_call(
    name: str, workload: Workload, job: str, arrays: Arrays
) -> Callable[[], list[Any]]:
    ids, offsets = torch.tensor(arrays["ids"]), torch.tensor(arrays["splits"])
    table, weights, upstream = (
        torch.tensor(arrays[key], dtype=getattr(torch, workload.dtype))
        for key in ("table", "weights", "upstream")
    )
    weights = weights if workload.weighted else None
    if name == contestants.FBGEMM:
        return _prepare_fbgemm(job, table, (ids, offsets, weights), upstream)

    def forward() -> list[Any]:
        options = {"mode": "sum", "per_sample_weights": weights, "include_last_offset": True}
        sparse = job in workloads.STEPS
        return [torch.nn.functional.embedding_bag(ids, table, offsets, sparse=sparse, **options)]

    if job == FORWARD:
        return forward
    sources = [source.requires_grad_() for source in (table, weights) if source is not None]
    if job == workloads.GRADIENTS:
        return lambda: [output := forward()[0], *torch.autograd.grad(output, sources, upstream)]

    kind = torch.optim.SparseAdam if job == workloads.ADAM_STEP else torch.optim.SGD
    settings = {"eps": 1e-7} if job == workloads.ADAM_STEP else {}
    optimizer = kind([table], workloads.LEARNING_RATE, **settings)

    def step() -> list[Any]:
        optimizer.zero_grad()
        (output,) = forward()
        output.backward(upstream)
        optimizer.step()
        return [output]

    return step


def _prepare_fbgemm(job: str, table: Any, bags: Any, upstream: Any) -> Callable[[], list[Any]]:
    module = fbgemm_module([table], fbgemm_rule(job))

    def run() -> list[Any]:
        with torch.set_grad_enabled(job != FORWARD):
            output = module(*bags)
        if job != FORWARD:
            output.backward(upstream)  # Its backward pass updates the table.
        return [output]

    return run
