"""Awaits native operations on the running event loop."""

import asyncio
import contextlib
import contextvars
import os
import socket
import weakref
from typing import Any

from tidegate._native import Operation, WakeupSocket


class _Waiters:
    """One loop's waiting operations. The loop keeps this alive until it is closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.wakeup = WakeupSocket()
        self.futures: dict[int, asyncio.Future[None]] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        try:
            # In an empty context, or the loop would keep the first caller's variables forever.
            contextvars.Context().run(loop.add_reader, self.wakeup.fileno, self._wake_futures)
        except NotImplementedError:  # Windows' default loop watches no descriptors.
            self.retain_task(loop.create_task(self._read_wakeups()))

    def retain_task(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def wait(self, operation: Operation) -> Any:
        """Polls in the caller's own task, so a result cannot be lost to a late cancellation."""
        while (result := operation.poll(self.wakeup)) is operation:
            future = self.futures[id(operation)] = self.loop.create_future()
            timeout = operation.poll_timeout
            timer = None if timeout is None else self.loop.call_later(timeout, _wake_future, future)
            try:
                await future
            finally:
                del self.futures[id(operation)]
                if timer:
                    timer.cancel()
        return result

    async def complete_cancelled(self, operation: Operation) -> None:
        # The caller was cancelled, and the core has counted and logged any failure of the store.
        with contextlib.suppress(Exception):
            await self.wait(operation)

    def _wake_futures(self) -> None:
        for operation_id in self.wakeup.drain():
            if future := self.futures.get(operation_id):
                _wake_future(future)

    async def _read_wakeups(self) -> None:
        with socket.socket(fileno=socket.dup(self.wakeup.fileno)) as reader:
            reader.setblocking(False)
            while await self.loop.sock_recv(reader, 64):
                self._wake_futures()


def _wake_future(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


_by_loop: weakref.WeakValueDictionary[int, _Waiters] = weakref.WeakValueDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_by_loop.clear)


async def wait_for_result(operation: Operation) -> Any:
    """Awaits `operation`. If cancelled, a Redis call that is in flight still completes."""
    if not operation.may_wait:
        return operation.poll(None)
    loop = asyncio.get_running_loop()
    waiters = _by_loop.get(id(loop))
    if waiters is None:
        waiters = _by_loop[id(loop)] = _Waiters(loop)
    try:
        return await waiters.wait(operation)
    except asyncio.CancelledError:
        needs_refund = operation.cancel()
        completion = waiters.retain_task(loop.create_task(waiters.complete_cancelled(operation)))
        if needs_refund:
            await asyncio.shield(completion)
        raise
