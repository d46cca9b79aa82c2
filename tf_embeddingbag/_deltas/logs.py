"""Finds the rows of a weight that have changed. Each of the models that share it must hear."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_embeddingbag._framework.library import ops
from tf_embeddingbag.dynamic._storage import NO_STAMP, Storage


class Inbox:
    """The changes that one chain of deltas has yet to send."""

    def __init__(self, owner: tf.Variable | Storage) -> None:
        self.ids: Any = None  # In ascending order. None stands for all.
        self.log = _logs.get(id(owner)) or _logs.setdefault(id(owner), _new_log(owner))
        self.log.inboxes.add(self)


class Log:
    """It lives as long as an inbox of it. Until there is one, nothing keeps track."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.inboxes = owner, weakref.WeakSet[Inbox]()

    def take(self) -> Any:
        """The ids that have changed since the last call, or None if they are not known."""
        raise NotImplementedError

    def deliver(self) -> None:
        self._post(self.take())

    def _post(self, ids: Any) -> None:
        for inbox in self.inboxes:
            inbox.ids = None if ids is None or inbox.ids is None else np.union1d(inbox.ids, ids)

    @contextlib.contextmanager
    def writing(self, ids: Any) -> Iterator[None]:
        """In this scope, stock ops can write these rows in place."""
        yield
        self.deliver()


class _HostLog(Log):
    """kernels/tensorflow/readers/change_log.h says how it sees every writer."""

    def __init__(self, variable: tf.Variable) -> None:
        super().__init__(variable)
        weakref.finalize(self, _take_rows, variable.handle, stop=True).atexit = False

    def take(self) -> Any:
        return _take_rows(self.owner.handle)

    @contextlib.contextmanager
    def writing(self, ids: Any) -> Iterator[None]:
        self._post(_take_rows(self.owner.handle, stop=True))
        try:
            yield
        finally:
            self.take()
            self._post(ids)


def _take_rows(handle: tf.Tensor, stop: bool = False) -> Any:
    with tf.init_scope():
        rows, is_full = ops.resource_take_changed_rows(handle, stop)
        return None if is_full else rows.numpy()


class _ComparingLog(Log):
    """For a variable on an accelerator, of which it keeps a copy on the host."""

    _before: Any = None

    def take(self) -> Any:
        now = np.atleast_1d(self.owner.numpy())
        now = now.view(np.uint8).reshape(len(now), now[:1].nbytes)
        before, self._before = self._before, now
        return None if before is None else np.flatnonzero((before != now).any(axis=1))


class _KeyLog(Log):
    _takes = -1

    def take(self) -> Any:
        storage = self.owner
        has_missed_some = storage.takes != self._takes
        storage.set_stamps(exported=NO_STAMP)  # The table's own deltas will miss these.
        shares = storage.take_changes(with_values=False)
        self._takes = storage.takes
        if has_missed_some or any(share.is_full for share in shares):
            return None
        return np.concatenate([keys for own in shares for keys in (own.keys, own.removed_keys)])


_logs = weakref.WeakValueDictionary[int, Log]()


def _new_log(owner: tf.Variable | Storage) -> Log:
    if isinstance(owner, Storage):
        return _KeyLog(owner)
    return _HostLog(owner) if is_on_host(owner) else _ComparingLog(owner)


def is_on_host(variable: tf.Variable) -> bool:
    return "CPU" in variable.device
