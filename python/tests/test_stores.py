"""Every method gives the same results on every store, blocking or async."""

import asyncio
import json
import math
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support import ROOT
from tidegate import Limiter

CASES = json.loads((ROOT / "tests/cases/decisions.json").read_text())["cases"]


@pytest.fixture(params=["blocking", "async"])
def call(request):
    """Calls a method, or its async variant."""
    if request.param == "blocking":
        yield lambda limiter, method, *args, **kwargs: getattr(limiter, method)(*args, **kwargs)
        return
    loop = asyncio.new_event_loop()
    yield lambda limiter, method, *args, **kwargs: loop.run_until_complete(
        getattr(limiter, f"{method}_async")(*args, **kwargs)
    )
    loop.close()


def seconds(micros):
    return math.inf if micros is None else micros / 1e6


def test_the_conformance_cases_pass(on_each_store, call):
    for number, case in enumerate(CASES):
        limiter = Limiter(case["rule"], **on_each_store)
        for expected in case["calls"]:
            now, cost = seconds(expected["now_us"]), expected["cost"]
            times = [
                seconds(expected[f"{name}_us"]) for name in ("retry_after", "reset_after", "delay")
            ]
            d = call(limiter, "hit", f"hit {number}", now, cost=cost)
            assert [d.allowed, d.remaining, d.retry_after, d.reset_after, d.delay] == [
                expected["allowed"],
                expected["remaining"],
                *times,
            ], case["name"]
            pair = call(limiter, "allow", f"allow {number}", now, cost=cost)
            assert pair == (d.allowed, d.delay if d else d.retry_after), case["name"]
            assert bool(pair) == expected["allowed"]


def test_settling_refunds_less_and_makes_debt_of_more(on_each_store, call):
    limiter = Limiter("100/minute", **on_each_store)
    call(limiter, "settle", "k", call(limiter, "hit", "k", 0, cost=60), 10, now=1)
    assert call(limiter, "peek", "k", 1).remaining == 90
    call(limiter, "settle", "k", call(limiter, "hit", "k", 2), cost=200, now=3)
    assert call(limiter, "allow", "k", 4, cost=0) == (False, 59)


def test_only_an_admitted_hit_settles_and_only_once(on_each_store, call):
    limiter = Limiter("5/minute", clock=lambda: 0, **on_each_store)
    admitted, denied = limiter.hit("k", cost=5), limiter.hit("k")
    with pytest.raises(ValueError, match="denied"):
        call(limiter, "settle", "k", denied, 0)
    with pytest.raises(ValueError, match="another key"):
        call(limiter, "settle", "other", admitted, 0)
    with pytest.raises(TypeError, match="Decision that hit"):
        call(limiter, "settle", "k", (True, 0.0), 0)
    call(limiter, "settle", "k", admitted, 4)
    with pytest.raises(ValueError, match="settled already"):
        call(limiter, "settle", "k", admitted, 0)
    assert limiter.peek("k").remaining == 1


def test_a_ban_is_not_extended_and_reset_removes_it(on_each_store, call):
    limiter = Limiter("1/s", ban=timedelta(hours=1), **on_each_store)
    waits = [call(limiter, "allow", "k", now)[1] for now in (0, 0, 600)]
    assert waits == [0, 3600, 3000]
    assert call(limiter, "reset", "k") is None
    assert call(limiter, "allow", "k", 601)


def test_a_calendar_day_follows_daylight_saving(on_each_store, call):
    limiter = Limiter("1/day calendar Europe/Berlin", **on_each_store)
    midnight = datetime(2027, 3, 28, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
    assert call(limiter, "allow", "k", midnight)
    assert call(limiter, "allow", "k", midnight) == (False, 23 * 3600)


def test_a_change_of_plan_keeps_what_was_used(on_each_store, call):
    limiter = Limiter("2/hour", **on_each_store)
    call(limiter, "hit", "k", cost=2)
    upgraded = call(limiter, "hit", "k", rule="5/hour", cost=2)
    call(limiter, "settle", "k", upgraded, 1)
    assert call(limiter, "peek", "k", rule="5/hour").remaining == 2
    call(limiter, "reset", "k", rule="5/hour")
    assert call(limiter, "peek", "k").remaining == 2


def test_acquire_waits_for_its_turn_or_is_denied_at_once(on_each_store, call):
    quick = Limiter("1/20ms", **on_each_store)
    assert all(call(quick, "acquire", "quick") for _ in range(3))
    slow = Limiter("1/hour", **on_each_store)
    assert call(slow, "acquire", "slow", timeout=60)
    assert call(slow, "acquire", "slow", timeout=60).retry_after > 3000
