"""Short ways to ask and to read answers."""

import select
import socket
from contextlib import ExitStack, contextmanager

from tests.support.servers import DEADLINE

HOUR = 3600


def statuses(client, path, times, headers=None, method="GET"):
    return [client.request(method, path, headers).status for _ in range(times)]


def budget(response):
    """(limit, remaining) as the response's headers give them."""
    return int(response.headers["RateLimit-Limit"]), int(response.headers["RateLimit-Remaining"])


def limit_headers(response):
    """The names of the response's rate-limit headers, in lower case, repeats included."""
    return sorted(name.lower() for name in response.headers if "ratelimit" in name.lower())


def peek(client, name, key):
    """What the gate says remains of a named limit."""
    return client.get("/peek", {"X-Name": name, "X-Key": key}).json()["remaining"]


@contextmanager
def unanswered(client, path, headers=None):
    """Sends a request and gives its socket, which is closed on leaving."""
    lines = [f"GET {path} HTTP/1.1", "Host: 127.0.0.1"]
    lines += [f"{name}: {value}" for name, value in (headers or {}).items()]
    with socket.create_connection(("127.0.0.1", client.port), DEADLINE, (client.source, 0)) as peer:
        peer.sendall("\r\n".join([*lines, "", ""]).encode())
        yield peer


@contextmanager
def fill_queue(client, path, waiting_count, headers=None):
    """Overflows a queue, and gives the sockets of the `waiting_count` that wait."""
    with ExitStack() as sockets:
        held = [sockets.enter_context(unanswered(client, path, headers)) for _ in range(20)]
        while len(held) > waiting_count:
            answered, _, _ = select.select(held, [], [], 30)
            assert answered, f"{len(held)} requests are being held"
            with answered[0] as peer:
                assert peer.recv(4096).startswith(b"HTTP/1.1 429")
            held.remove(peer)
        yield held
