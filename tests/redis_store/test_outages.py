"""Under the default policy and steady requests, no fault of Redis makes an app fail."""

import itertools
import signal
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.redis_store.fleet import cluster, move_slot_of, watched
from tests.support import ROOT, Client, RedisServer, Server, free_port, wait_until

APPS = {
    "flask": [
        *(sys.executable, "-m", "gunicorn", "tests.redis_store.flask_app:app"),
        *("--bind=127.0.0.1:{port}", "--workers=2", "--preload"),
    ],
    "express": ["node", "tests/redis_store/express_app.mjs"],
}
MOST_REQUESTS = 20_000

pytestmark = pytest.mark.parametrize("framework", APPS)


class Site:
    """An app as its visitors see it."""

    def __init__(self, port):
        self.client = Client(port)

    def wide(self, user):
        return self.client.get("/wide", {"X-User": str(user)})

    def wait_until_counting(self, how):
        wait_until(lambda: all(self.wide(user).text == how for user in range(10)), how)

    def admitted_of_a_new_user(self):
        headers = {"X-User": uuid.uuid4().hex}
        statuses = [self.client.get("/narrow", headers).status for _ in range(30)]
        assert set(statuses) == {200, 429}
        return statuses.count(200)

    def goes_on_limiting(self):
        self.wait_until_counting("local")
        assert self.admitted_of_a_new_user() == 10

    def recovers(self):
        self.wait_until_counting("exact")


@contextmanager
def under_load(framework, store):
    """Serves the app and keeps it busy. Every one of those requests must get a 200."""
    port, is_over = free_port(), threading.Event()
    command = [word.format(port=port) for word in APPS[framework]]
    env = {"PORT": str(port), "TIDEGATE_STORE": store, "PYTHONPATH": str(ROOT / "python")}
    site = Site(port)

    def visit():
        users = itertools.takewhile(lambda _: not is_over.wait(0.005), range(MOST_REQUESTS))
        return [site.wide(user % 50).status for user in users]

    with Server(command, port, env=env), ThreadPoolExecutor() as pool:
        visitors = [pool.submit(visit) for _ in range(4)]
        try:
            yield site
        finally:
            is_over.set()
        assert {status for visitor in visitors for status in visitor.result()} == {200}


def assert_every_key_has_a_ttl(server):
    keyspace = server.client.info("keyspace")["db0"]
    assert keyspace["expires"] == keyspace["keys"] > 0


def test_an_app_starts_without_redis_and_outlives_each_of_its_faults(framework):
    with RedisServer() as redis:
        redis.kill()
        with under_load(framework, redis.url) as site:
            site.goes_on_limiting()
            redis.start()
            site.recovers()

            redis.client.script_flush()
            site.recovers()

            redis.send_signal(signal.SIGSTOP)
            site.goes_on_limiting()
            redis.send_signal(signal.SIGCONT)
            site.recovers()

            redis.client.config_set("maxmemory", 1)
            site.goes_on_limiting()
            redis.client.config_set("maxmemory", 0)
            site.recovers()
            assert_every_key_has_a_ttl(redis)

            redis.kill()
            site.goes_on_limiting()
            redis.start()
            site.recovers()


@pytest.mark.slow
def test_an_app_outlives_a_sentinel_failover(framework):
    with watched() as (url, primary, replica), under_load(framework, url) as site:
        site.recovers()
        primary.kill()
        site.goes_on_limiting()
        site.recovers()
        assert site.admitted_of_a_new_user() == 10
        assert_every_key_has_a_ttl(replica)


@pytest.mark.slow
def test_an_app_outlives_resharding(framework):
    with cluster() as (url, nodes), under_load(framework, url) as site:
        site.recovers()
        keys = wait_until(nodes[0].client.keys, "keys on the first node")
        for key in keys:
            move_slot_of(key, *nodes)
            site.recovers()
        assert set(keys) <= set(nodes[1].client.keys())
        assert site.admitted_of_a_new_user() == 10
        assert_every_key_has_a_ttl(nodes[1])
