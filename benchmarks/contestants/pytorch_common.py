"""What the contestants that run in PyTorch share."""

import contextlib
import importlib.metadata
from typing import Any

import torch

VERSION = f"PyTorch {torch.__version__}"
with contextlib.suppress(importlib.metadata.PackageNotFoundError):
    VERSION += f", FBGEMM {importlib.metadata.version('fbgemm-gpu-cpu')}"


def to_numpy(results: list[Any]) -> list[Any]:
    return [result.detach().to_dense().float().cpu().numpy() for result in results]
