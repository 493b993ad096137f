"""The slowest call while a limiter grows to a million keys and then lets them expire."""

from collections.abc import Iterator
from functools import partial

from benches.method import ROUNDS, alternate, key_file, run_node, run_python, scaled
from benches.rows import Row

KEYS = scaled(1_000_000)
RULE = "100/minute"
CASE = "plain rule, 1,000,000 addresses"


def measure() -> Iterator[Row]:
    rounds = partial(alternate, rounds=min(ROUNDS, 3), warm_up=False)
    slowest = partial(run_python, "growth", measure="slowest", shape="addresses", count=KEYS)
    costs = rounds({"ours": partial(slowest, rule=RULE), "peer": partial(slowest, rule=None)})
    yield Row("Python", CASE, "rust-py-rate-limit", "ms", costs["ours"], costs["peer"], 10)

    peers = ("express-rate-limit", "hitlimit")
    with key_file("addresses", KEYS) as keys:
        slowest = partial(run_node, "growth", measure="slowest", keys=keys, rule=RULE)
        costs = rounds({name: partial(slowest, name=name) for name in ("ours", *peers)})
    for peer in peers:
        yield Row("Node", CASE, peer, "ms", costs["ours"], costs[peer], 10)
