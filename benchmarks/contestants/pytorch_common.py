"""What the contestants that run in PyTorch share."""

import contextlib
import importlib.metadata
from typing import Any

import numpy as np
import torch

from benchmarks.workloads import LEARNING_RATE, ROWWISE_STEP

VERSION = f"PyTorch {torch.__version__}"
with contextlib.suppress(importlib.metadata.PackageNotFoundError):
    VERSION += f", FBGEMM {importlib.metadata.version('fbgemm-gpu-cpu')}"


def to_numpy(results: list[Any]) -> list[Any]:
    return [result.detach().to_dense().float().cpu().numpy() for result in results]


def fbgemm_module(tables: list[Any], rule: str, **options: Any) -> Any:
    """FBGEMM's table-batched lookup, whose backward pass updates the tables by an `OptimType`."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(*table.shape, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for table in tables],
        optimizer=tbe.OptimType[rule],
        learning_rate=LEARNING_RATE,
        **options,
    )
    for own, table in zip(module.split_embedding_weights(), tables, strict=True):
        own.copy_(torch.as_tensor(table))
    return module


def fbgemm_rule(job: str) -> str:
    return "EXACT_ROWWISE_ADAGRAD" if job == ROWWISE_STEP else "EXACT_SGD"


def joined_bags(ids: list[Any], lengths: list[Any]) -> tuple[Any, Any]:
    """The ids and offsets of all tables, as FBGEMM takes them."""
    return torch.tensor(np.concatenate(ids)), torch.tensor(np.concatenate([[0], *lengths]).cumsum())
