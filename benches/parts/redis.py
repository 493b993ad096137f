"""Decisions on a real Redis over loopback."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import limits
import limits.aio

from benches.cases import ALGORITHMS
from benches.method import alternate, each_key, require, run_node, scaled, time_calls, traffic
from benches.rows import Row
from tests.support import RedisServer
from tidegate import Limiter

IN_FLIGHT = 64
LIMIT = 1000
CALLS = traffic(list(each_key("addresses", 10_000)), scaled(10_000))
LONE_CALLS = CALLS[: scaled(2000)]


def shared(url: str, name: str, algorithm: str, limit: int = LIMIT) -> Limiter:
    """Raises on an outage, which would otherwise be timed as a very fast local decision."""
    rule = ALGORITHMS[algorithm].format(limit=limit)
    return Limiter(rule, name=f"{name} {algorithm}", store=url, on_store_error="raise", timeout=10)


async def time_in_flight(call: Callable[[str], Awaitable[object]]) -> float:
    keys = iter(CALLS)

    async def caller() -> None:
        for key in keys:
            require(await call(key), "a call was denied")

    start = time.perf_counter_ns()
    await asyncio.gather(*(caller() for _ in range(IN_FLIGHT)))
    return (time.perf_counter_ns() - start) / len(CALLS)


def python_in_flight(url: str) -> Iterator[Row]:
    loop = asyncio.new_event_loop()
    storage = limits.storage.storage_from_string(f"async+{url}")
    for algorithm, strategy in [
        ("fixed window", limits.aio.strategies.FixedWindowRateLimiter),
        ("plain rule", limits.aio.strategies.MovingWindowRateLimiter),
    ]:
        calls = {
            "ours": shared(url, "in-flight", algorithm).allow_async,
            "peer": partial(strategy(storage).hit, limits.parse(f"{LIMIT}/hour"), algorithm),
        }
        costs = alternate(
            {
                name: lambda call=call: loop.run_until_complete(time_in_flight(call))
                for name, call in calls.items()
            }
        )
        case = f"{algorithm}, {IN_FLIGHT} in flight"
        yield Row("Python on Redis", case, "limits.aio", "ns", costs["ours"], costs["peer"], 4)
    loop.close()


def node_in_flight(url: str) -> Iterator[Row]:
    for algorithm in ("fixed window", "plain rule"):
        rule = ALGORITHMS[algorithm].format(limit=LIMIT)
        settings = {"url": url, "rule": rule, "limit": LIMIT, "inFlight": IN_FLIGHT}
        costs = run_node("redis", **settings, calls=scaled(20_000))
        # The peer's client can pipeline or not: it gets the better of the two in each round.
        best = list(map(min, costs["peer"], costs["pipelined peer"]))
        case = f"{algorithm}, {IN_FLIGHT} in flight"
        yield Row("Node on Redis", case, "rate-limiter-flexible", "ns", costs["ours"], best, 2)


def lone_calls(server: RedisServer) -> Iterator[Row]:
    with socket.create_connection(("127.0.0.1", server.port)) as bare:
        bare.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def ping(key: str) -> None:
            bare.sendall(b"PING\r\n")
            bare.recv(16)

        calls = {name: shared(server.url, "lone", name).allow for name in ALGORITHMS}
        calls |= {"socket": ping, "redis-py": lambda key: server.client.ping()}
        costs = alternate(
            {name: partial(time_calls, call, LONE_CALLS) for name, call in calls.items()}
        )
    interface = "Python on Redis, a lone call"
    for name in ALGORITHMS:
        yield Row(interface, name, "a bare PING", "ns", costs[name], costs["socket"], 1 / 1.25)
    ours = costs["plain rule"]
    yield Row(interface, "plain rule", "a bare PING by redis-py", "ns", ours, costs["redis-py"])


def denied_flood(server: RedisServer) -> Iterator[Row]:
    def scripts_run() -> int:
        commands = server.client.info("commandstats").items()
        return sum(stats["calls"] for name, stats in commands if name.startswith("cmdstat_eval"))

    def share_sent(call: Callable[[str], object]) -> float:
        before = scripts_run()
        time_calls(call, ["flooder"] * len(CALLS))
        return 100 * (scripts_run() - before) / len(CALLS)

    peer = limits.strategies.FixedWindowRateLimiter(limits.storage.storage_from_string(server.url))
    ours = shared(server.url, "flood", "fixed window", limit=1)
    shares = [[share_sent(ours.allow)], [share_sent(partial(peer.hit, limits.parse("1/hour")))]]
    case = "calls on one denied key that reach Redis"
    yield Row("Python on Redis", case, "limits", "%", *shares, ceiling=1)


def measure() -> Iterator[Row]:
    with RedisServer() as server:
        yield from python_in_flight(server.url)
        yield from node_in_flight(server.url)
        yield from lone_calls(server)
        yield from denied_flood(server)
