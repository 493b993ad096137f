"""Settlements survive cancellation, and the changes of an outage survive a fork."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support import ROOT, RedisServer, wait_until
from tidegate import Limiter


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


def create_limiter(redis):
    return Limiter("100/hour", name="backlog", store=redis.url, timeout=30)


@pytest.mark.parametrize("is_started", [False, True])
def test_a_cancelled_settlement_completes_after_its_event_loop_is_closed(redis, is_started):
    limiter = create_limiter(redis)
    decision = limiter.hit("key")

    async def cancel_settlement():
        task = asyncio.ensure_future(limiter.settle_async("key", decision, 40))
        if is_started:
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    redis.send_signal(signal.SIGSTOP)
    asyncio.run(cancel_settlement())
    redis.send_signal(signal.SIGCONT)
    wait_until(lambda: limiter.peek("key").remaining == 60, "the settlement")


def test_a_node_settlement_that_nobody_awaits_completes_before_the_process_exits(redis):
    script = f"""
    import {{ Limiter }} from "tidegate";
    const options = {{ name: "backlog", store: "{redis.url}", timeoutMs: 30000 }};
    const limiter = new Limiter("100/hour", options);
    void limiter.settleAsync("key", await limiter.hitAsync("key"), 40);
    """
    subprocess.run(["node", "--input-type=module", "-e", script], cwd=ROOT, check=True)
    assert create_limiter(redis).peek("key").remaining == 60


def test_a_forked_child_replays_only_its_own_charges(redis):
    command = [sys.executable, "-m", "tests.redis_store.test_backlog", redis.url]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    redis.client.config_set("maxmemory", 1)
    with subprocess.Popen(command, cwd=ROOT, env=env, **pipes) as process:
        assert process.stdout.readline() == b"charged\n"
        redis.client.config_set("maxmemory", 0)
    assert process.returncode == 0
    assert create_limiter(redis).peek("key").remaining == 100 - 10 - 3


def charge_across_a_fork(store):
    limiter = Limiter("100/hour", name="backlog", store=store, timeout=30)
    assert limiter.hit("key", cost=10).degraded
    if (child_pid := os.fork()) == 0:
        assert limiter.hit("key", cost=3).degraded
        print("charged", flush=True)
    while limiter.peek("key").degraded:
        time.sleep(0.01)
    limiter.close()
    if child_pid:
        assert os.waitpid(child_pid, 0)[1] == 0


if __name__ == "__main__":
    signal.alarm(60)
    charge_across_a_fork(sys.argv[1])
