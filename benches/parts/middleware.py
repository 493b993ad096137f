"""The time that a limiter adds to a request: the app with it, less the same app without."""

import asyncio
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from werkzeug.test import create_environ

from benches.apps.web import LIMIT, fastapi_app, flask_app
from benches.method import ROUNDS, each_key, require, run_node, scaled, time_calls
from benches.rows import Row

LIMITERS = ("none", "ours", "peer")
ADDRESSES = list(each_key("addresses", 100))
# The difference is small beside a request, so the apps take many short turns within a round.
TURNS = scaled(30)


def check(limiter: str, status: int, header_names: list[str]) -> None:
    limited = "x-ratelimit-remaining" in [name.lower() for name in header_names]
    require(
        status == 200 and limited == (limiter in ("ours", "peer")), f"{limiter}: wrong response"
    )


def wsgi_timer(limiter: str) -> Callable[[], float]:
    app = flask_app(limiter)
    requests = [{**create_environ(), "REMOTE_ADDR": address} for address in ADDRESSES]
    started: list[Any] = [None, None]

    def start_response(status: str, headers: Any, error: Any = None) -> None:
        started[:] = status, headers

    def serve(environ: dict[str, Any]) -> None:
        body = app(dict(environ), start_response)
        b"".join(body)
        body.close()

    serve(requests[0])
    check(limiter, int(started[0][:3]), [name for name, _ in started[1]])
    return partial(time_calls, serve, requests)


def asgi_timer(
    limiter: str, loop: asyncio.AbstractEventLoop, on_route: bool
) -> Callable[[], float]:
    app = fastapi_app(limiter, on_route=on_route)
    scope = {"type": "http", "method": "GET", "path": "/", "raw_path": b"/", "query_string": b""}
    scope |= {"scheme": "http", "root_path": "", "headers": [(b"host", b"localhost")]}
    sent: dict[str, Any] = {}

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: dict[str, Any]) -> None:
        sent[message["type"]] = message

    async def serve_all() -> float:
        start = time.perf_counter_ns()
        for address in ADDRESSES:
            await app({**scope, "client": (address, 50000)}, receive, send)
        return (time.perf_counter_ns() - start) / len(ADDRESSES)

    loop.run_until_complete(serve_all())
    response = sent["http.response.start"]
    check(limiter, response["status"], [name.decode() for name, _ in response["headers"]])
    return lambda: loop.run_until_complete(serve_all())


def take_turns(timers: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
    costs: dict[str, list[float]] = {limiter: [] for limiter in timers}
    order = list(timers)
    for _ in range(ROUNDS * TURNS):
        for limiter in order:
            costs[limiter].append(timers[limiter]())
        order.reverse()
    return costs


def added(interface: str, case: str, peer: str, costs: dict[str, Any], target: float | None) -> Row:
    """Each round's figure is the median, over its turns, of the microseconds added."""

    def rounds(limiter: str) -> list[float]:
        extra = [cost - bare for cost, bare in zip(costs[limiter], costs["none"], strict=True)]
        return [statistics.median(extra[n : n + TURNS]) / 1000 for n in range(0, len(extra), TURNS)]

    return Row(interface, case, peer, "µs", rounds("ours"), rounds("peer"), target)


def measure() -> Iterator[Row]:
    costs = take_turns({limiter: wsgi_timer(limiter) for limiter in LIMITERS})
    yield added("Flask", "every route", "Flask-Limiter", costs, 10)

    loop = asyncio.new_event_loop()
    for case, on_route in [("every route", False), ("one route", True)]:
        limiters = (*LIMITERS, "empty") if on_route else LIMITERS
        costs = take_turns({limiter: asgi_timer(limiter, loop, on_route) for limiter in limiters})
        yield added("FastAPI", case, "slowapi", costs, 10)
    yield added("FastAPI", "one route", "a bare Depends", {**costs, "peer": costs["empty"]}, None)
    loop.close()

    for framework, headers, peer, target in [
        ("Express", 3, "express-rate-limit", 3),
        ("Express", 6, "express-rate-limit", 3),
        ("Fastify", 3, "@fastify/rate-limit", 2),
    ]:
        settings = {"framework": framework, "headers": headers, "limit": LIMIT}
        costs = run_node("middleware", **settings, addresses=ADDRESSES, rounds=ROUNDS * TURNS)
        case = f"{headers} headers"
        yield added(framework, case, peer, costs, target)
        if "floor" in costs:
            floor = {**costs, "peer": costs["floor"]}
            yield added(framework, case, "a bare req.ip and setHeader", floor, None)
