"""Four workers under one exact limit, end to end: ours by default, the peer on Redis."""

import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

from benches.apps.web import LIMIT
from benches.method import alternate, require
from benches.rows import Row
from tests.support import Client, RedisServer, Server, find_program, free_port


def gunicorn(limiter: str, store: str) -> Server:
    port = free_port()
    app = f"benches.apps.web:flask_app({limiter!r}, {store!r})"
    return Server([sys.executable, "-m", "gunicorn", "-w4", f"-b127.0.0.1:{port}", app], port)


def cluster(limiter: str, store: str) -> Server:
    port = free_port()
    settings = json.dumps({"limiter": limiter, "store": store, "port": port, "limit": LIMIT})
    return Server(["node", "benches/node/cluster.mjs", settings], port)


def load(server: Server, limited: bool) -> float:
    """Microseconds a request over a second of load."""

    def remaining() -> int:
        return int(Client(server.port).get("/").headers.get("X-RateLimit-Remaining", 0))

    # This also waits for a worker: the port opens before any has started.
    before = remaining()
    command = [find_program("wrk"), "-t1", "-c32", "-d1s", f"http://127.0.0.1:{server.port}/"]
    output = subprocess.check_output(command, text=True)
    require("Non-2xx" not in output, f"requests failed:\n{output}")
    (served,) = re.findall(r"(\d+) requests in", output)
    (rate,) = re.findall(r"Requests/sec:\s+([\d.]+)", output)
    if limited:
        require(before - remaining() >= int(served), "the workers do not share one count")
    return 1e6 / float(rate)


def compare(interface: str, peer: str, start: Callable[[str, str], Server]) -> Iterator[Row]:
    with ExitStack() as running:
        store = running.enter_context(RedisServer()).url
        loads = {
            limiter: partial(load, running.enter_context(start(limiter, store)), limiter != "none")
            for limiter in ("none", "ours", "peer")
        }
        costs = alternate(loads)
    case = "time a request, 32 connections"
    yield Row(interface, case, "no limiter", "µs", costs["ours"], costs["none"], 0.95)
    yield Row(interface, case, f"{peer} on Redis", "µs", costs["ours"], costs["peer"])


def measure() -> Iterator[Row]:
    yield from compare("Flask under gunicorn", "Flask-Limiter", gunicorn)
    yield from compare("Express under cluster", "express-rate-limit", cluster)
