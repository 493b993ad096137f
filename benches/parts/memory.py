"""Resident memory a key at a million keys with one hit each, and what changes at ten million."""

from collections.abc import Iterator
from functools import partial

from benches.cases import ALGORITHMS
from benches.method import key_file, run_node, run_python, scaled
from benches.rows import Row

MILLION = scaled(1_000_000)
TWO_RULES = "10/minute; 1000/hour"
CEILINGS = {"sliding counter": 90, "plain rule": 128, "sliding log": 128}


def measure() -> Iterator[Row]:
    size = partial(run_python, "growth", measure="size", count=MILLION)
    rules = {algorithm: rule.format(limit=100) for algorithm, rule in ALGORITHMS.items()}
    for shape, algorithms in [("addresses", list(rules)), ("200-byte keys", ["fixed window"])]:
        theirs = [size(rule=None, shape=shape)["bytes"]]
        for algorithm in algorithms:
            ours = [size(rule=rules[algorithm], shape=shape)["bytes"]]
            case, ceiling = f"{algorithm}, {shape}", CEILINGS.get(algorithm, 70)
            yield Row("Python", case, "rust-py-rate-limit", "B", ours, theirs, ceiling=ceiling)

    ours, theirs = ([size(rule=rule, shape="addresses")["bytes"]] for rule in (TWO_RULES, None))
    yield Row(
        "Python, two rules", "plain rules, addresses", "rust-py-rate-limit", "B", ours, theirs
    )

    with key_file("UUIDs", MILLION) as keys:
        in_node = partial(run_node, "growth", measure="size", keys=keys, rule=rules["fixed window"])
        ours = [in_node(name="ours")]
        for peer in ("express-rate-limit", "hitlimit"):
            yield Row(
                "Node", "fixed window, UUIDs", peer, "B", ours, [in_node(name=peer)], None, 70
            )

    small, large = (
        size(rule=rules["fixed window"], shape="addresses", count=count)
        for count in (MILLION, 10 * MILLION)
    )
    for what, unit in [("bytes", "B"), ("ns", "ns")]:
        case, peer = "fixed window, 10,000,000 addresses", "our 1,000,000"
        yield Row("Python at scale", case, peer, unit, [large[what]], [small[what]])
