"""A softmax loss with both gradients in PyTorch. With negatives, that of the table is sparse."""

import math
from typing import Any

import torch
from torch.nn import functional

from benchmarks.contestants import Runner
from benchmarks.contestants.pytorch_common import to_numpy
from benchmarks.workloads import Arrays, SoftmaxWorkload


def prepare(name: str, workload: SoftmaxWorkload, job: str, arrays: Arrays) -> Runner:
    queries, table = (torch.tensor(arrays[key], requires_grad=True) for key in ("queries", "table"))
    targets, upstream = torch.tensor(arrays["targets"]), torch.tensor(arrays["upstream"])

    def forward() -> Any:
        if workload.sampled is None:
            return functional.cross_entropy(queries @ table.T, targets, reduction="none")
        drawn = torch.randint(workload.rows, [workload.sampled])
        own, rows = (functional.embedding(ids, table, sparse=True) for ids in (targets, drawn))
        scores = (queries @ rows.T).masked_fill_(targets[:, None] == drawn, -math.inf)
        others = scores.logsumexp(dim=1) - math.log(workload.sampled / workload.rows)
        return functional.softplus(others - (queries * own).sum(dim=1))

    def compared(results: list[Any]) -> list[Any]:
        *firsts, of_table = to_numpy(results)
        return [*firsts, of_table[targets.numpy()] if workload.sampled else of_table]

    return Runner(
        lambda: [losses := forward(), *torch.autograd.grad(losses, [queries, table], upstream)],
        compared,
    )
