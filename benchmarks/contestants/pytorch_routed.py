"""Routed matmul as mixtures of experts do it in PyTorch: sort, split, multiply, and put back."""

from typing import Any

import torch

from benchmarks.contestants import Runner
from benchmarks.contestants.pytorch_common import to_numpy
from benchmarks.workloads import FORWARD, Arrays, RoutedWorkload


def prepare(name: str, workload: RoutedWorkload, job: str, arrays: Arrays) -> Runner:
    routes = torch.tensor(arrays["routes"])
    x, weights, upstream = (
        torch.tensor(arrays[key], dtype=getattr(torch, workload.dtype))
        for key in ("x", "weights", "upstream")
    )

    def forward() -> Any:
        order = torch.argsort(routes, stable=True)
        counts = torch.bincount(routes, minlength=workload.routes).tolist()
        groups = x.index_select(0, order).split(counts)
        products = torch.cat([rows @ w for rows, w in zip(groups, weights.unbind(), strict=True)])
        return torch.empty_like(products).index_copy_(0, order, products)

    if job == FORWARD:
        return Runner(lambda: [forward()], to_numpy)
    sources = [x.requires_grad_(), weights.requires_grad_()]
    return Runner(
        lambda: [output := forward(), *torch.autograd.grad(output, sources, upstream)], to_numpy
    )
