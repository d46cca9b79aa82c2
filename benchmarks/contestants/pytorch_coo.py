"""`torch.sparse.sum`."""

from typing import Any

import torch

from benchmarks.contestants import Runner, pytorch_common
from benchmarks.workloads import BACKWARD, FORWARD, Arrays, CooWorkload


def prepare(name: str, workload: CooWorkload, job: str, arrays: Arrays) -> Runner:
    indices, values = torch.tensor(arrays["indices"].T.copy()), torch.tensor(arrays["values"])
    x = torch.sparse_coo_tensor(indices, values, workload.shape, is_coalesced=workload.coalesced)
    x.requires_grad_(job != FORWARD)

    def forward() -> Any:
        return torch.sparse.sum(x) if workload.axes is None else torch.sparse.sum(x, workload.axes)

    output, upstream = forward(), torch.tensor(arrays["upstream"])
    if output.is_sparse:
        upstream = upstream.sparse_mask(output.detach().coalesce())

    def call() -> list[Any]:
        if job == FORWARD:
            return [forward()]
        result = output if job == BACKWARD else forward()
        return [result, *torch.autograd.grad(result, x, upstream, retain_graph=job == BACKWARD)]

    def to_numpy(results: list[Any]) -> list[Any]:
        # The gradient of the whole sum repeats entries as x does, and so must not be added up.
        gradients = [
            g._values() if g.is_sparse and not g.is_coalesced() else g.to_dense()[tuple(indices)]
            for g in results[1:]
        ]
        return pytorch_common.to_numpy([results[0], *gradients])

    return Runner(call, to_numpy)
