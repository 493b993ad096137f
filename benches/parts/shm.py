"""A decision on shared memory, beside the same one in process memory and on Redis."""

import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benches.cases import ALGORITHMS, Case
from benches.method import alternate, require, scaled, time_calls, traffic
from benches.rows import Row
from tests.support import RedisServer
from tidegate import Limiter


def compare(case: Case, segment: str, redis_url: str) -> Iterator[Row]:
    calls = traffic(case.keys(), scaled(50_000))
    shared = partial(Limiter, case.rule, name=case.algorithm, on_store_error="raise", timeout=10)
    ours = shared(store=f"shm://{segment}")
    costs = alternate(
        {
            "shm": partial(time_calls, ours.allow, calls),
            "memory": partial(time_calls, Limiter(case.rule).allow, calls),
            "Redis": partial(time_calls, shared(store=redis_url).allow, calls[: scaled(1000)]),
        }
    )
    require(ours.stats().overflows == 0, f"the segment was too small: {case}")
    ours.close()
    for store, target in [("memory", 1 / 3), ("Redis", 200)]:
        peer = f"our {store} store"
        yield Row("Python on shm", str(case), peer, "ns", costs["shm"], costs[store], target)


def measure() -> Iterator[Row]:
    with RedisServer() as server:
        for algorithm in ALGORITHMS:
            segment = f"bench-{uuid.uuid4().hex}"
            try:
                yield from compare(Case(algorithm), segment, server.url)
            finally:
                for file in Path("/dev/shm").glob(f"tidegate-*-{segment}"):
                    file.unlink()
