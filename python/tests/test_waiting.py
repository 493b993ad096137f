"""Waiting, on threads and event loops, and being cancelled meanwhile."""

import asyncio
import logging
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support import RedisServer, free_port, wait_until
from tidegate import Limiter, StoreError


@pytest.fixture(scope="module")
def own_redis():
    with RedisServer() as server:
        yield server


@contextmanager
def frozen(server):
    pid = server.client.info()["process_id"]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_tasks_acquire_first_come_first_served(on_each_store):
    limiter, order = Limiter("1/10ms", **on_each_store), []

    async def take(number):
        await limiter.acquire_async("k")
        order.append(number)

    async def main():
        await asyncio.gather(*map(take, range(10)))

    asyncio.run(main())
    assert order == list(range(10))


def test_threads_that_acquire_are_spaced_by_the_rule(on_each_store):
    limiter, started = Limiter("1/20ms", **on_each_store), time.monotonic()
    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(limiter.acquire, ["k"] * 6))
    assert time.monotonic() - started >= 0.099


def test_a_cancelled_task_gives_back_its_place(on_each_store):
    limiter = Limiter("1/hour queue 5", **on_each_store)

    async def main():
        await limiter.hit_async("k")
        waiting = asyncio.create_task(limiter.acquire_async("k"))
        while (await limiter.peek_async("k")).remaining == 4:
            await asyncio.sleep(0)
        waiting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiting

    asyncio.run(main())
    assert limiter.peek("k").remaining == 4


def test_a_task_cancelled_while_its_call_is_in_flight_spends_nothing(own_redis):
    limiter = Limiter("5/hour", name="in-flight", store=own_redis.url, timeout=30)

    async def main():
        await limiter.hit_async("k")
        with frozen(own_redis):
            waiting = asyncio.create_task(limiter.acquire_async("k"))
            await asyncio.sleep(0.02)
            waiting.cancel()
            await asyncio.sleep(0.02)
        with pytest.raises(asyncio.CancelledError):
            await waiting

    asyncio.run(main())
    assert limiter.peek("k").remaining == 4


def test_ctrl_c_ends_a_wait_and_spends_nothing(on_each_store, run_python):
    script = """
        import signal, threading, tidegate
        signal.signal(signal.SIGINT, signal.default_int_handler)
        limiter = tidegate.Limiter("1/hour queue 5", **options)
        limiter.hit("k")

        def interrupt():
            while limiter.peek("k").remaining == 4:
                pass
            signal.raise_signal(signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            limiter.acquire("k")
        except KeyboardInterrupt:
            print(limiter.peek("k").remaining)
    """
    assert run_python(script, on_each_store).stdout == "4\n"


def test_a_blocking_call_lets_other_threads_run(own_redis):
    limiter = Limiter("5/hour", name="threads", store=own_redis.url, timeout=30)
    calling = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        with frozen(own_redis):
            decision = thread.submit(lambda: calling.set() or limiter.hit("k"))
            calling.wait()
            time.sleep(0.05)
            assert not decision.done()
        assert not decision.result().degraded


def test_an_async_call_lets_other_tasks_run(own_redis):
    limiter = Limiter("5/hour", name="tasks", store=own_redis.url, timeout=30)

    async def main():
        with frozen(own_redis):
            decision = asyncio.create_task(limiter.hit_async("k"))
            await asyncio.sleep(0.05)
            assert not decision.done()
        return await decision

    assert not asyncio.run(main()).degraded


class LoopWithoutReaders(asyncio.SelectorEventLoop):
    """As Windows' default loop."""

    def add_reader(self, *_):
        raise NotImplementedError


def test_loops_in_several_threads_share_an_exact_limit(on_redis):
    limiter = Limiter("500/hour", **on_redis)

    async def burst():
        admitted = await asyncio.gather(*(limiter.allow_async("k") for _ in range(300)))
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
            await asyncio.wait([task])
        return sum(map(bool, admitted))

    def run(make_loop):
        loop = make_loop()
        try:
            return loop.run_until_complete(burst())
        finally:
            loop.close()

    with ThreadPoolExecutor(3) as threads:
        assert sum(threads.map(run, [asyncio.new_event_loop] * 2 + [LoopWithoutReaders])) == 500


def test_greenlets_run_while_one_waits(own_redis, run_python):
    script = """
        from gevent import monkey; monkey.patch_all()
        import os, signal, gevent, tidegate
        redis = options.pop("pid")
        limiter = tidegate.Limiter("100/hour", **options)
        os.kill(redis, signal.SIGSTOP)
        calls = [gevent.spawn(limiter.hit, "k") for _ in range(150)]
        gevent.spawn_later(0.05, os.kill, redis, signal.SIGCONT)
        decisions = [call.get() for call in calls]
        assert not any(decision.degraded for decision in decisions)
        assert sum(map(bool, decisions)) == 100

        queue = tidegate.Limiter("1/hour queue 5", **options)
        queue.hit("k")
        with gevent.Timeout(0.05, False):
            queue.acquire("k")
        assert queue.peek("k").remaining == 4
    """
    pid = own_redis.client.info()["process_id"]
    try:
        run_python(script, {"name": "gevent", "store": own_redis.url, "timeout": 30, "pid": pid})
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("local", [True, False]), ("allow", [True, True]), ("deny", [False, False])],
)
def test_the_policy_decides_while_redis_is_down(policy, expected, caplog):
    store = f"redis://:hunter2@127.0.0.1:{free_port()}"
    with caplog.at_level(logging.WARNING, "tidegate"):
        limiter = Limiter("1/hour", name="down", store=store, on_store_error=policy)
        decisions = [limiter.hit("k"), asyncio.run(limiter.hit_async("k"))]
    assert [(d.allowed, d.degraded) for d in decisions] == [(each, True) for each in expected]
    assert caplog.records
    assert "hunter2" not in caplog.text + repr(limiter)


def test_a_frozen_redis_raises_at_the_deadline_and_is_used_again_afterwards(own_redis):
    limiter = Limiter("5/hour", name="frozen", store=own_redis.url, on_store_error="raise")
    with frozen(own_redis), pytest.raises(StoreError) as raised:
        asyncio.run(limiter.hit_async("k"))
    assert raised.value.code == "store_timeout"
    patient = Limiter("5/hour", name="frozen", store=own_redis.url)
    wait_until(lambda: not patient.peek("k").degraded, "Redis to be used again")


def test_a_closed_limiter_raises(on_redis):
    with Limiter("5/hour", **on_redis) as limiter:
        assert limiter.allow("k")
    with pytest.raises(StoreError, match="closed"):
        limiter.allow("k")
