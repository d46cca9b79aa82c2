"""Whether lookups are made for training, or only to read."""

import dataclasses
from typing import ClassVar


@dataclasses.dataclass(frozen=True)
class ModelMode:
    """The names of the two modes, and the one that the process is in.

    A lookup keeps the mode in which it was called or traced.
    """

    TRAIN: ClassVar[str] = "train"
    INFERENCE: ClassVar[str] = "inference"
    CURRENT_SETTING: ClassVar[str] = TRAIN


def get_model_mode() -> str:
    """`ModelMode.TRAIN` or `ModelMode.INFERENCE`."""
    return ModelMode.CURRENT_SETTING


def enable_train_mode() -> None:
    """Later lookups give their tables gradients, as they do at the start."""
    ModelMode.CURRENT_SETTING = ModelMode.TRAIN


def enable_inference_mode() -> None:
    """Later lookups only read: their tables get no gradient, and policies do not hear of them."""
    ModelMode.CURRENT_SETTING = ModelMode.INFERENCE


def is_training() -> bool:
    return get_model_mode() == ModelMode.TRAIN
