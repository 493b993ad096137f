"""An HTTP client that sends a path and headers exactly as written."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage

from tests.support.servers import DEADLINE


@dataclass(frozen=True)
class Response:
    """A response read to its end. `headers` ignores case; times are `time.monotonic()`."""

    status: int
    headers: HTTPMessage
    body: bytes
    sent_at: float
    received_at: float

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)


@dataclass(frozen=True)
class Client:
    """Talks to a loopback port from the address `source`.

    Each request has its own connection, so threads can share a client and requests spread over
    a server's workers.
    """

    port: int
    source: str = "127.0.0.1"

    def request(self, method, path, headers=None, body=None):
        connection = HTTPConnection("127.0.0.1", self.port, DEADLINE, (self.source, 0))
        sent_at = time.monotonic()
        try:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return Response(reply.status, reply.headers, reply.read(), sent_at, time.monotonic())
        finally:
            connection.close()

    def get(self, path, headers=None):
        return self.request("GET", path, headers)

    def post(self, path, headers=None, body=None):
        return self.request("POST", path, headers, body)


def in_parallel(call, times, threads=32):
    """The results of `times` calls of `call()`, made from `threads` threads at once."""
    with ThreadPoolExecutor(min(times, threads)) as pool:
        futures = [pool.submit(call) for _ in range(times)]
        return [future.result() for future in futures]
