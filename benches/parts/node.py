"""`allow` from Node, on the memory store."""

from collections.abc import Iterator

from benches.cases import CASES, WINDOW, Case
from benches.method import key_file, run_node, scaled
from benches.rows import Row


def targets(case: Case) -> dict[str, float | None]:
    if case.count == 1:
        return {"express-rate-limit": None, "hitlimit": None}
    return {"express-rate-limit": 2, "hitlimit": 2 if case.count >= 1_000_000 else 1}


def measure() -> Iterator[Row]:
    for case in CASES:
        with key_file(case.shape, scaled(case.count)) as keys:
            costs = run_node(
                "calls",
                keys=keys,
                calls=scaled(200_000),
                rule=case.rule,
                limit=case.limit,
                windowMs=WINDOW * 1000,
                allowed=case.allowed,
            )
        for peer, target in targets(case).items():
            yield Row("Node allow", str(case), peer, "ns", costs["ours"], costs[peer], target)
