"""On Lua 5.4 the script gives the same decisions, and writes the same bytes, as on Lua 5.1."""

import uuid

import pytest

from tests.redis_store.lua54_server import serve_lua54
from tidegate import Limiter

RULES = [
    "50/minute",
    "50/minute fixed",
    "50/minute counter",
    "50/day calendar",
    "7/minute burst 50",
    "7/minute queue 50; 1000/hour; 60/day fixed",
]


def run_history(store, name, rule):
    """Enough hits for a log's pages and a ban, with settlements and resets."""
    limiter = Limiter(rule, name=name, store=store, ban="2s", timeout=30, on_store_error="raise")
    decisions = []
    for step in range(90):
        now = 1_800_000_000 + step * 0.123457
        decisions.append(limiter.hit("key", now=now))
        if step in (30, 40):
            limiter.settle("key", decisions[step - 28], step - 30, now=now)
    for reset_rule in (None, rule):
        decisions.append(limiter.hit("reset", now=now))
        limiter.reset("reset", rule=reset_rule)
    assert limiter.hit("server clock")
    limiter.close()
    return [(decision.allowed, decision.remaining, decision.retry_after) for decision in decisions]


@pytest.mark.parametrize("rule", RULES)
def test_lua_54_matches_lua_51(redis_server, rule):
    names = [uuid.uuid4().hex for _ in range(2)]
    with serve_lua54(redis_server.port) as url:
        decisions = run_history(url, names[0], rule)
    assert decisions == run_history(redis_server.url, names[1], rule)
    assert {allowed for allowed, _, _ in decisions} == {True, False}
    client = redis_server.client
    actual, expected = (client.hgetall(f"tidegate:{name}:{{key}}") for name in names)
    assert actual == expected != {}
    assert [client.pttl(key) > 0 for key in client.keys(f"tidegate:{names[0]}:*")] == [True] * 3
