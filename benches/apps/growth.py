"""Fills one limiter with keys, in a process of its own, and prints what that cost."""

import json
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice
from typing import Any

import psutil
from rust_py_rate_limit import RateLimiter

from benches.method import each_key, require, time_calls
from tidegate import Limiter


def size(rule: str | None, shape: str, count: int) -> dict[str, float]:
    """Resident bytes a key, and nanoseconds a call among that many. No rule means the peer."""
    # The oldest keys, which have left the caches by the time that they are used again.
    sample = list(each_key(shape, count // 10))
    # A first call pages in the libraries' code, which is no part of a key's cost.
    Limiter("1/s").allow("first")
    RateLimiter(1, 1).allow("first")
    before = psutil.Process().memory_info().rss
    limiter = Limiter(rule, max_keys=2 * count) if rule else RateLimiter(100, 3600)
    for key in each_key(shape, count):
        limiter.allow(key)
    grown = psutil.Process().memory_info().rss - before
    return {"bytes": grown / count, "ns": time_calls(limiter.allow, sample)}


def duration_ms(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - start) * 1000


def slowest(rule: str | None, shape: str, count: int) -> float:
    """The longest call, in milliseconds, while `count` keys arrive and then expire."""
    limiter = Limiter(rule) if rule else RateLimiter(100, 1)
    longest = max(duration_ms(limiter.allow, key) for key in each_key(shape, count))
    if not rule:
        # The peer drops keys only when told to, and is not charged for that.
        return longest
    # Time is handed in, so as not to wait for it: a quarter of an hour of steady traffic.
    now, step = time.time(), 900 / count
    for number, key in enumerate(islice(cycle(each_key(shape, 100)), count)):
        longest = max(longest, duration_ms(limiter.allow, key, now + number * step))
    require(limiter.stats().keys <= 100, "the keys did not expire")
    return longest


if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    print(json.dumps({"size": size, "slowest": slowest}[settings.pop("measure")](**settings)))
