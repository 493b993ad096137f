"""Waits out a queue delay, unless the client disconnects first."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

# In an ASGI scope: the request's `BufferedReceive`.
RECEIVE = "tidegate.receive"

_POLL_INTERVAL_SECONDS = 0.05
# A disconnect comes after the body, so that of a client with a longer body goes unnoticed.
_MAX_BUFFERED_BYTES = 64 * 1024


def iter_poll_intervals(delay: float) -> Iterator[float]:
    """The durations to sleep for, with a check for a disconnect after each, until `delay` ends."""
    deadline = time.monotonic() + delay
    while (remaining := deadline - time.monotonic()) > _POLL_INTERVAL_SECONDS:
        yield _POLL_INTERVAL_SECONDS
    yield max(remaining, 0)


def sleep_while_connected(delay: float, environ: Any) -> bool:
    """Sleeps for `delay` seconds, and returns false as soon as the WSGI client has disconnected."""
    # WSGI has no standard way to tell, but these two servers expose the socket.
    connection = environ.get("gunicorn.socket") or environ.get("werkzeug.socket")
    if connection is None or os.name != "posix":
        time.sleep(delay)
        return True
    for interval in iter_poll_intervals(delay):
        time.sleep(interval)
        if _is_closed(connection.fileno()):
            return False
    return True


def _is_closed(descriptor: int) -> bool:
    # The plain type, since a TLS socket takes no flags and gevent's would wait for data.
    import _socket

    probe = _socket.socket(fileno=descriptor)
    try:
        return probe.recv(1, _socket.MSG_PEEK | _socket.MSG_DONTWAIT) == b""
    except (BlockingIOError, TimeoutError):
        return False
    except OSError:
        return True
    finally:
        probe.detach()


class BufferedReceive:
    """An ASGI `receive` that can be read ahead for a disconnect without losing a message."""

    def __init__(self, receive: Callable[[], Awaitable[Any]]) -> None:
        self._receive = receive
        # Only the last can be pending. It is never cancelled, which might drop a message.
        self._reads: deque[asyncio.Future[Any]] = deque()

    def __call__(self) -> Awaitable[Any]:
        return self._replay() if self._reads else self._receive()

    async def _replay(self) -> Any:
        import asyncio

        message = await asyncio.shield(self._reads[0])
        self._reads.popleft()
        return message

    async def sleep_while_connected(self, delay: float) -> bool:
        """Sleeps for `delay` seconds, and returns false as soon as the client has disconnected."""
        import asyncio

        timer = asyncio.ensure_future(asyncio.sleep(delay))
        index = buffered_size = 0
        try:
            while buffered_size <= _MAX_BUFFERED_BYTES:
                if index == len(self._reads):
                    self._reads.append(asyncio.ensure_future(self._receive()))
                read = self._reads[index]
                await asyncio.wait([read, timer], return_when=asyncio.FIRST_COMPLETED)
                if not read.done() or read.exception() is not None:
                    break
                if read.result()["type"].endswith(".disconnect"):
                    return False
                # An empty message counts too, or a `receive` that never waits would fill memory.
                buffered_size += len(read.result().get("body", b"")) + 256
                index += 1
            await timer
            return True
        finally:
            timer.cancel()
