"""The first release and this version share exact counts on one Redis, under that release's ACL."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.redis_store.limiter_process import start_limiter_process
from tests.support import ROOT, RedisServer, wait_until
from tidegate import Limiter

RELEASE_COMMIT = "d6d115a"
RELEASED_ACL = "on >secret ~tidegate:* +eval +evalsha +time +hget +hset +hdel +del +pttl +pexpire"
DENIAL_CACHE_SECONDS = 0.1
RULES = [
    "100/hour",
    "100/3650d fixed",
    "100/3650d counter",
    "100/month calendar",
    "1/day burst 100",
    "1/day queue 100; 1000/day log",
]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def release_directory(tmp_path_factory):
    """The release, built from git history unless TIDEGATE_RELEASE_DIRECTORY names a build of it."""
    if directory := os.environ.get("TIDEGATE_RELEASE_DIRECTORY"):
        return Path(directory)
    directory = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
    env = {**os.environ, "CARGO_TARGET_DIR": str(directory / "target")}
    subprocess.run(["make", "python"], cwd=directory, env=env, check=True)
    return directory


@pytest.mark.parametrize("rule", RULES)
def test_both_versions_share_exact_counts(release_directory, rule):
    with RedisServer() as redis:
        redis.client.execute_command("ACL", "SETUSER", "tidegate", *RELEASED_ACL.split())
        store = redis.url.replace("//", "//tidegate:secret@")
        options = {"name": "mixed", "store": store, "timeout": 30}
        strict = {**options, "on_store_error": "raise"}
        with (
            start_limiter_process(release_directory / "python", **strict) as old,
            start_limiter_process(ROOT / "python", **strict) as new,
            ThreadPoolExecutor() as pool,
        ):
            assert Path(old("path")).is_relative_to(release_directory)

            def read_remaining(key):
                return [run("remaining", key, rule) for run in (old, new)]

            def count_admitted(key):
                return sum(pool.map(lambda run: run("hit", key, rule, 80), (old, new)))

            assert count_admitted("key") == 100
            for resetter in (new, old, new):
                resetter("reset", "key")
                time.sleep(DENIAL_CACHE_SECONDS)
                for run in (old, new):
                    run("settle", "key", rule, 20, 5)
                    run("settle", "key", rule, 1, 10)
                assert read_remaining("key") == [70, 70]
                assert count_admitted("key") == 70

            limiter = Limiter(rule, ban="1h", **options)
            assert old("hit", "outage", rule, 10) == 10
            refunded = limiter.hit("outage", cost=30)
            redis.client.config_set("maxmemory", 1)
            assert all(limiter.hit("outage").degraded for _ in range(25))
            limiter.settle("outage", refunded, 5)
            assert not limiter.hit("banned", cost=101)
            redis.client.config_set("maxmemory", 0)
            wait_until(lambda: read_remaining("banned") == [0, 0], "the ban")
            wait_until(lambda: read_remaining("outage") == [60, 60], "the charges")
            assert count_admitted("outage") == 60
            limiter.close()
