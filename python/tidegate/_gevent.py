"""Waits for native operations while other greenlets run."""

import contextlib
import os
from typing import Any

import gevent
from gevent.event import Event
from gevent.monkey import get_original

from tidegate._native import Operation, WakeupSocket

_READABLE = 1


class _Waiters:
    """One hub's waiting operations."""

    def __init__(self) -> None:
        self.wakeup = WakeupSocket()
        self.events: dict[int, Event] = {}
        self.watcher = gevent.get_hub().loop.io(self.wakeup.fileno, _READABLE)

    def wait(self, operation: Operation) -> None:
        # The watcher runs only while there are waiters: an active one keeps the hub from exiting.
        if not self.events:
            self.watcher.start(self._set_events)
        event = self.events[id(operation)] = Event()
        try:
            event.wait(operation.poll_timeout)
        finally:
            del self.events[id(operation)]
            if not self.events:
                self.watcher.stop()

    def _set_events(self) -> None:
        for operation_id in self.wakeup.drain():
            if event := self.events.get(operation_id):
                event.set()


# A hub belongs to a real thread, while the patched `threading.local` is one for each greenlet.
_thread = get_original("_thread", "_local")()


def _discard_inherited_waiters() -> None:
    if waiters := vars(_thread).pop("waiters", None):
        waiters.watcher.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_discard_inherited_waiters)


def wait_for_result(operation: Operation) -> Any:
    """Waits for `operation`. If the greenlet is killed meanwhile, its charge is refunded."""
    if not hasattr(_thread, "waiters"):
        _thread.waiters = _Waiters()
    waiters: _Waiters = _thread.waiters
    while (result := operation.poll(waiters.wakeup)) is operation:
        try:
            waiters.wait(operation)
        except BaseException:
            if operation.cancel():
                # The core has counted and logged any failure of the store.
                with contextlib.suppress(Exception):
                    wait_for_result(operation)
            raise
    return result
