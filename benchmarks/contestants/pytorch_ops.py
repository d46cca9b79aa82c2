"""The contestants that run in PyTorch."""

import importlib.metadata
from collections.abc import Callable
from typing import Any

import torch

from benchmarks import contestants
from benchmarks.workloads import FORWARD, Arrays, Workload

VERSION = f"PyTorch {torch.__version__}, FBGEMM {importlib.metadata.version('fbgemm-gpu-cpu')}"


def prepare(name: str, workload: Workload, job: str, arrays: Arrays) -> Callable[[], list[Any]]:
    ids, offsets = torch.tensor(arrays["ids"]), torch.tensor(arrays["splits"])
    table, weights, upstream = (
        torch.tensor(arrays[key], dtype=getattr(torch, workload.dtype))
        for key in ("table", "weights", "upstream")
    )
    weights = weights if workload.weighted else None
    if name == contestants.FBGEMM:
        module = _fbgemm_module(table)
        return torch.no_grad()(lambda: [module(ids, offsets, weights)])  # type: ignore[no-any-return]

    def forward() -> list[Any]:
        options = {"mode": "sum", "per_sample_weights": weights, "include_last_offset": True}
        return [torch.nn.functional.embedding_bag(ids, table, offsets, **options)]

    if job == FORWARD:
        return forward
    sources = [source.requires_grad_() for source in (table, weights) if source is not None]

    def gradients() -> list[Any]:
        (output,) = forward()
        return [output, *torch.autograd.grad(output, sources, upstream)]

    return gradients


def _fbgemm_module(table: Any) -> Any:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    spec = (*table.shape, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen([spec])
    module.split_embedding_weights()[0].copy_(table)
    return module


def to_numpy(result: Any) -> Any:
    return result.detach().float().numpy()
