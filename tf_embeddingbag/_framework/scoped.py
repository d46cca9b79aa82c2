"""A setting that holds within a `with` block, in one thread."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class Scoped(Generic[_Value]):
    def __init__(self, default: _Value) -> None:
        self._variable = contextvars.ContextVar("scoped", default=default)

    def get(self) -> _Value:
        return self._variable.get()

    @contextlib.contextmanager
    def set_to(self, value: _Value) -> Iterator[None]:
        token = self._variable.set(value)
        try:
            yield
        finally:
            self._variable.reset(token)
