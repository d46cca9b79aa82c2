"""A setting that holds within a `with` block, in one thread."""

import concurrent.futures
import contextlib
import contextvars
from collections.abc import Callable, Iterator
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


def outside_all_scopes(function: Callable[[], _Value]) -> _Value:
    """Calls it eagerly, under no strategy, tape or device. Those are all kept by thread."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()
