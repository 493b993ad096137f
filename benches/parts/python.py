"""`allow` and `hit` from Python, on the memory store."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import cycle
from typing import Any

import limits
from floodgate import FixedMapping
from rust_py_rate_limit import RateLimiter

from benches.cases import CASES, WINDOW, Case
from benches.method import ROUNDS, alternate, require, scaled, time_calls, traffic
from benches.rows import Row
from tidegate import Limiter

CALLS = scaled(50_000)
LIMITS_STRATEGIES = {
    "fixed window": limits.strategies.FixedWindowRateLimiter,
    "plain rule": limits.strategies.MovingWindowRateLimiter,
    "sliding log": limits.strategies.MovingWindowRateLimiter,
    "sliding counter": limits.strategies.SlidingWindowCounterRateLimiter,
}


@dataclass(frozen=True)
class Contender:
    call: Callable[[str], Any]
    admitted: Callable[[Any], bool] = bool


def contenders(case: Case) -> dict[str, Contender]:
    """A peer that lacks the case's algorithm runs its fixed window, which is its fastest."""
    algorithm = "sliding" if case.algorithm == "sliding counter" else "fixed"
    rust_py = partial(RateLimiter, limit=case.limit, window_seconds=WINDOW, algorithm=algorithm)
    floodgate = FixedMapping(case.limit, timedelta(seconds=WINDOW))
    found = {
        "allow": Contender(Limiter(case.rule).allow),
        "rust-py-rate-limit": Contender(rust_py().allow),
        "floodgate-rs": Contender(floodgate.trigger, lambda wait: wait is None),
        "hit": Contender(Limiter(case.rule).hit),
        "rust-py-rate-limit check": Contender(rust_py().check, lambda result: result["allowed"]),
    }
    # limits scans all of its entries on a timer, which swamps its calls on one hot key's log or
    # on a million keys. Those cases would flatter us.
    if case.algorithm in LIMITS_STRATEGIES and case.count == 10_000:
        strategy = LIMITS_STRATEGIES[case.algorithm](limits.storage.MemoryStorage())
        found["limits"] = Contender(partial(strategy.hit, limits.parse(f"{case.limit}/hour")))
    return found


def time_threads(call: Callable[[str], Any], keys: list[str], threads: int) -> float:
    if threads == 1:
        return time_calls(call, keys)
    shares = [keys[first::threads] for first in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter_ns()
        list(pool.map(partial(time_calls, call), shares))
        return (time.perf_counter_ns() - start) / len(keys)


def compare(case: Case) -> Iterator[Row]:
    keys = case.keys()
    # New keys each round, or a million keys would be no colder than one batch of them.
    calls = traffic(keys, CALLS * (ROUNDS + 1))
    batches = [calls[start : start + CALLS] for start in range(0, len(calls), CALLS)]
    field = contenders(case)
    for contender in field.values():
        time_calls(contender.call, keys)

    def timer(contender: Contender) -> Callable[[], float]:
        batch = cycle(batches)
        return lambda: time_threads(contender.call, next(batch), case.threads)

    costs = alternate({name: timer(contender) for name, contender in field.items()})
    for name, contender in field.items():
        # Twice, in case an hour has just begun.
        contender.call(calls[-1])
        admitted = contender.admitted(contender.call(calls[-1]))
        require(admitted == case.allowed, f"{name} decided otherwise than the case says: {case}")
    for verb, peer, target in [
        ("allow", "rust-py-rate-limit", 2),
        ("allow", "floodgate-rs", 1.5),
        ("allow", "limits", 30),
        ("hit", "rust-py-rate-limit check", 4),
    ]:
        if peer in costs:
            yield Row(f"Python {verb}", str(case), peer, "ns", costs[verb], costs[peer], target)


def measure() -> Iterator[Row]:
    for case in [*CASES, Case("fixed window", threads=2)]:
        yield from compare(case)
