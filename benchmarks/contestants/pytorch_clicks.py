"""The click model in PyTorch. Its batches are made ahead, without padding. A call is an epoch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks import contestants
from benchmarks.contestants import Runner
from benchmarks.contestants.pytorch_common import fbgemm_module, joined_bags, to_numpy
from benchmarks.workloads import LEARNING_RATE, Arrays, ClicksWorkload

# What pools a batch, what the optimizer is to train, and what makes a batch of each feature's
# padded ids.
Tables = tuple[Callable[[Any], list[Any]], list[Any], Callable[[list[Any]], Any]]


def _without_padding(features: list[Any]) -> Any:
    return joined_bags([ids[ids >= 0] for ids in features], [(ids >= 0).sum(1) for ids in features])


def _fbgemm(workload: ClicksWorkload, tables: list[Any]) -> Tables:
    module = fbgemm_module(tables, "EXACT_ADAGRAD")
    for (accumulator,) in module.split_optimizer_states():
        accumulator.fill_(workload.first_accumulator)
    return lambda bags: [module(*bags)], [], _without_padding


def _plain(workload: ClicksWorkload, tables: list[Any]) -> Tables:
    weights = [torch.tensor(table, requires_grad=True) for table in tables]

    def pool(features: list[Any]) -> list[Any]:
        options = {"mode": "sum", "include_last_offset": True, "sparse": True}
        return [
            torch.nn.functional.embedding_bag(ids, table, offsets, **options)
            for table, (ids, offsets) in zip(weights, features, strict=True)
        ]

    return pool, weights, lambda features: [_without_padding([ids]) for ids in features]


def _linear(kernel: Any) -> Any:
    layer = torch.nn.Linear(*kernel.shape)
    layer.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.zeros(kernel.shape[1])})
    return layer


def prepare(name: str, workload: ClicksWorkload, job: str, arrays: Arrays) -> Runner:
    tables = [arrays[f"table{i}"] for i in workload.features]
    pool, weights, arrange = (_fbgemm if name == contestants.FBGEMM else _plain)(workload, tables)
    bottom, middle, top = dense = torch.nn.ModuleList(
        _linear(arrays[f"kernel{i}"]) for i in range(3)
    )
    optimizer = torch.optim.Adagrad(
        [*weights, *dense.parameters()],
        LEARNING_RATE,
        initial_accumulator_value=workload.first_accumulator,
    )
    batches = [
        (
            arrange([arrays[f"ids{i}"][own] for i in workload.features]),
            torch.tensor(arrays["numbers"][own]),
            torch.tensor(arrays["labels"][own]),
        )
        for own in np.arange(len(arrays["labels"])).reshape(workload.batches, -1)
    ]

    def predict(bags: Any, numbers: Any) -> Any:
        return top(middle(torch.cat([*pool(bags), bottom(numbers).relu()], dim=1)).relu())

    def epoch() -> list[Any]:
        for bags, numbers, labels in batches:
            optimizer.zero_grad()
            logits = predict(bags, numbers)
            torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
            optimizer.step()
        return []

    return Runner(epoch, lambda _: to_numpy([predict(*batches[0][:2])]), steps=workload.batches)
