import asyncio
import enum
import gc
import logging
import math
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from freezegun import freeze_time
from prometheus_client.parser import text_string_to_metric_families

import tidegate
from tidegate import FixedWindow, LeakyBucket, Limiter, SlidingCounter, SlidingLog, TokenBucket


def test_allow_returns_a_pair_that_is_false_when_denied():
    login = SlidingLog(1, 60)
    admitted, denied = login.allow("k", 59.0), login.allow("k", now=60)
    assert (admitted, denied) == ((True, 0.0), (False, 59.0))
    assert (bool(admitted), bool(denied)) == (True, False)
    assert not pickle.loads(pickle.dumps(denied))
    assert isinstance(login, tidegate.RateLimiter)


def test_none_stands_for_an_argument_left_out_also_in_a_subclass():
    class Login(SlidingLog):
        pass

    login = Login(3, 60)
    assert login.allow("k", None)
    assert Limiter.hit(login, rule=None, now=None, cost=2, key="k").remaining == 0


def test_a_kept_denial_never_changes_and_hashes_like_a_tuple():
    limiter = SlidingLog(1, 60)
    limiter.allow("k", 0)
    for now in range(1, 5):
        assert hash(limiter.allow("k", now)) == hash((False, 60.0 - now))
    kept = [limiter.allow("k", now) for now in range(5, 10)]
    assert kept == [(False, 60.0 - now) for now in range(5, 10)]
    assert not any(kept)


def test_allow_gives_a_leaky_buckets_delay():
    queue = LeakyBucket(2, 4)
    assert [queue.allow("k", 0) for _ in range(3)] == [(True, 0), (True, 0.25), (False, 0.25)]


@pytest.mark.parametrize(
    ("limiter", "text"),
    [
        (FixedWindow(5, 60), "5/minute fixed"),
        (SlidingLog(limit=5, window=timedelta(minutes=1)), "5/minute log"),
        (SlidingCounter(5.0, "1 Minute"), "5/minute counter"),
        (TokenBucket(20, "5/s"), "5/s burst 20"),
        (LeakyBucket(capacity=3, rate=0.5), "1/2s queue 3"),
    ],
)
def test_each_class_is_a_limiter_with_its_algorithm(limiter, text):
    assert isinstance(limiter, Limiter)
    assert limiter.rule == Limiter(text).rule


def test_a_decision_has_each_rules_status():
    decision = Limiter("10/s; 5/minute", name="plan").hit("k", 0, cost=3)
    assert decision
    assert (decision.name, decision.limit, decision.remaining) == ("plan", 5, 2)
    assert decision.rules == ((10, 7, 0, 1), (5, 2, 0, 60))
    assert "remaining=2" in repr(decision)


def test_a_cost_above_the_limit_waits_forever():
    decision = Limiter("5/minute").hit("k", cost=6)
    assert not decision
    assert decision.retry_after == math.inf


def test_an_int_key_is_its_decimal_text():
    limiter = Limiter("1/hour")
    for number in (42, -7, 10**30, enum.IntEnum("Tier", {"GOLD": 3}).GOLD):
        assert limiter.allow(number)
        assert not limiter.allow(str(int(number)))


def test_distinct_strings_are_distinct_keys():
    limiter = Limiter("1/hour")
    keys = ["", "\0", "\ud800", "\ud801", "\ufffd", "\U0001f600", "\ud83d" + "\ude00", "x" * 99_999]
    assert all(limiter.allow(key) for key in keys)
    assert not any(limiter.allow(key) for key in keys)


@pytest.mark.parametrize(
    "rule",
    [
        "100/day",
        "100/day log",
        "100/day fixed",
        "100/day counter",
        "1/day burst 100",
        "1/day queue 100",
    ],
)
def test_fifty_threads_on_one_key_admit_exactly_the_limit(rule):
    limiter, start = Limiter(rule), threading.Barrier(50)

    def admitted(_):
        start.wait()
        return sum(bool(limiter.allow("k", 1000.0)) for _ in range(200))

    with ThreadPoolExecutor(50) as threads:
        assert sum(threads.map(admitted, range(50))) == 100


def test_a_blocked_key_outlasts_a_flood_of_ten_times_max_keys():
    limiter = Limiter("2/hour", max_keys=2000)
    limiter.allow("abuser", cost=2)
    for key in range(20_000):
        limiter.allow(key)
    assert not limiter.allow("abuser")
    assert (limiter.stats().keys, limiter.stats().overflows) == (2000, 18_001)


@pytest.mark.parametrize("max_memory", ["64KiB", " 64 kib ", 65536])
def test_new_keys_share_counts_past_max_memory(max_memory):
    limiter = Limiter("2/hour", max_memory=max_memory)
    degraded = [limiter.hit(key).degraded for key in range(2000)]
    assert degraded == [False] * 732 + [True] * 1268


def test_sweep_drops_expired_keys():
    limiter = Limiter("1/s")
    limiter.allow("k", 0)
    assert (limiter.sweep(1), limiter.stats().keys) == (0, 1)
    assert (limiter.sweep(now=100), limiter.stats().keys) == (1, 0)


def test_the_host_clock_follows_freezegun():
    limiter = Limiter("1/hour", clock="host")
    with freeze_time("2030-01-01") as frozen:
        limiter.allow("k")
        assert limiter.allow("k") == (False, 3600)
        frozen.tick(3600)
        assert limiter.allow("k")


def test_a_clocks_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        Limiter("1/hour", clock=lambda: 1 / 0).allow("k")


def test_a_limiter_whose_clock_refers_to_it_is_collected():
    class Service:
        def __init__(self):
            self.limiter = TokenBucket(1, 1, clock=self.now)

        def now(self):
            return 0

    limiter = weakref.ref(Service().limiter)
    gc.collect()
    assert limiter() is None


def test_an_async_variant_charges_only_when_awaited():
    limiter = Limiter("1/hour")
    limiter.hit_async("k").close()
    assert asyncio.run(limiter.allow_async("k")) == (True, 0)


def test_stats_top_denied_and_metrics_count_denials():
    limiter = Limiter("1/hour", name='odd "name"\n')
    for key in "aaabbc":
        limiter.hit(key)
    assert limiter.stats() == (3, 3, 0, 3, 0, 0, "memory", 0)
    assert limiter.top_denied(1) == [tidegate.DeniedKey(key="a", count=2)]
    families = text_string_to_metric_families(tidegate.metrics())
    samples = [sample for family in families for sample in family.samples]
    own = [sample.value for sample in samples if sample.labels.get("limit") == limiter.name]
    assert own.count(3) == 3


def test_denials_are_logged_sparingly_and_by_digest(caplog):
    limiter = Limiter("0/hour", name="closed")
    with caplog.at_level(logging.INFO, "tidegate"):
        for _ in range(100):
            limiter.allow("secret\n")
    assert 1 <= len(caplog.records) < 10
    assert "closed" in caplog.text
    assert tidegate.key_id("secret\n") in caplog.text
    assert "secret" not in caplog.text


def test_entering_a_limiter_again_is_an_error():
    limiter = Limiter("1/hour")
    with limiter:
        pass
    with pytest.raises(RuntimeError, match=r"second time.*throttle.*acquire"), limiter:
        pass
