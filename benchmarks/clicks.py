"""The races of a whole model, as users write it in several ways."""

import dataclasses
from typing import Any

from benchmarks.contestants import FBGEMM, FLOOR, PLAIN_STEP, PYTORCH
from benchmarks.race import Heat
from benchmarks.workloads import CLICKS, FIT_STEP


def _variant(name: str, peer: str, **options: Any) -> Heat:
    return Heat(dataclasses.replace(CLICKS, name=f"clicks, {name}", **options), FIT_STEP, [peer])


HEATS = [
    Heat(CLICKS, FIT_STEP, [FBGEMM, PYTORCH, FLOOR]),
    _variant("26 separate layers", FBGEMM, separate=True),
    _variant("dynamic tables", FBGEMM, dynamic=True),
    _variant("jit_compile=True", FBGEMM, xla=True),
    _variant("global_clipnorm", PLAIN_STEP, clipped=True),
    _variant("two shared tables", PLAIN_STEP, shared=True),
]
