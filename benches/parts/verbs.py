"""What the other verbs and options cost beside a plain `hit`, and what starting costs."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benches.method import alternate, each_key, require, run_node, scaled, time_calls, traffic
from benches.rows import Row
from tidegate import Limit, Limiter
from tidegate.wsgi import RateLimitMiddleware

RULE = "1000000/hour burst 1000000"
STACKED = f"{RULE}; 10000000/day fixed; 100000/minute counter"
CALLS = scaled(50_000)


def python_verbs() -> dict[str, Callable[[str], object]]:
    """Each is wrapped alike, so that the ratios are not those of a lambda."""
    plain, settled, planned = Limiter(RULE), Limiter(RULE), Limiter(RULE)
    stacked, banning, waiting = Limiter(STACKED), Limiter(RULE, ban=600), Limiter(RULE)
    return {
        "hit": lambda key: plain.hit(key),
        "peek": lambda key: plain.peek(key),
        "hit, then settle": lambda key: settled.settle(key, settled.hit(key, cost=3), cost=1),
        "three rules": lambda key: stacked.hit(key),
        "a rule given with the call": lambda key: planned.hit(key, rule="2000000/day fixed"),
        "a limiter with a ban": lambda key: banning.hit(key),
        "acquire, with no wait": lambda key: waiting.acquire(key),
    }


def python_layers() -> dict[str, Callable[[str], object]]:
    """A request through the WSGI middleware alone, under each list of limits."""

    def app(environ: Any, start_response: Any) -> list[bytes]:
        start_response("200 OK", [])
        return []

    def start_response(status: str, headers: Any) -> None:
        require(status == "200 OK", "a request was denied")

    def under(*limits: Limit) -> Callable[[str], object]:
        limited: Any = RateLimitMiddleware(app, limits=limits)
        return lambda key: limited({"REMOTE_ADDR": key, "HTTP_X_API_KEY": key}, start_response)

    by_address, by_user = Limit(RULE), Limit(RULE, key=lambda environ: environ["REMOTE_ADDR"])
    return {
        "one layer": under(by_address),
        "address, header and user": under(by_address, Limit(RULE, key="header:X-API-Key"), by_user),
        "a rule from the request": under(Limit(lambda environ: RULE)),
        "with a shadow layer": under(by_address, Limit("1/hour", shadow=True)),
    }


def python_import_ms(module: str) -> float:
    timed = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", timed])) * 1000


def measure() -> Iterator[Row]:
    calls = traffic(list(each_key("addresses", scaled(10_000))), CALLS)
    timers = {name: partial(time_calls, call, calls) for name, call in python_verbs().items()}
    timers["building a limiter"] = partial(time_calls, Limiter, [RULE] * scaled(500))
    node = run_node("verbs", rule=RULE, stacked=STACKED, calls=CALLS)
    for language, costs in {"Python": alternate(timers), "Node": node}.items():
        hit = costs.pop("hit")
        for case, ours in costs.items():
            yield Row(language, case, "our plain hit", "ns", ours, hit)

    layers = {name: partial(time_calls, call, calls) for name, call in python_layers().items()}
    node = run_node("layers", rule=RULE, addresses=calls[: scaled(5_000)], calls=CALLS)
    for interface, costs in {"WSGI layers": alternate(layers), "Express layers": node}.items():
        one = costs.pop("one layer")
        for case, ours in costs.items():
            yield Row(interface, case, "our one layer", "ns", ours, one)

    costs = alternate({name: partial(python_import_ms, name) for name in ("tidegate", "limits")})
    yield Row("Python", "import", "limits", "ms", costs["tidegate"], costs["limits"])
    peer = "express-rate-limit"
    costs = alternate({name: partial(run_node, "load", name=name) for name in ("tidegate", peer)})
    yield Row("Node", "import", peer, "ms", costs["tidegate"], costs[peer])
