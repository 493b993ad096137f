"""Python, Node and Rust processes hold one key to one limit."""

import subprocess
import sys
import uuid
from contextlib import ExitStack

from tests.http.frameworks import TARGET
from tests.redis_store.fleet import cluster
from tests.support import ROOT

PROGRAMS = [
    [sys.executable, "-m", "tests.redis_store.shared_limit"],
    ["node", "tests/redis_store/shared_limit.mjs"],
    [TARGET / "debug/examples/shared_limit"],
]
RULES = [
    "1000/hour",
    "1000/day log",
    "1000/3650d fixed",
    "1000/3650d counter",
    "1/day burst 1000",
    "1/day queue 1000",
]


def assert_exactly_1000_are_admitted(store):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    name = uuid.uuid4().hex

    def race(rule):
        for process in processes:
            print(rule, file=process.stdin)
        return [int(process.stdout.readline()) for process in processes]

    with ExitStack() as running:
        processes = [
            running.enter_context(subprocess.Popen([*program, store, name], cwd=ROOT, **options))
            for program in PROGRAMS
        ]
        for rule in RULES:
            rounds = [race(rule) for _ in range(7)]
            assert [sum(admitted) for admitted in rounds] == [180] * 5 + [100, 0], rule


def test_on_a_single_server(each_redis_server):
    assert_exactly_1000_are_admitted(each_redis_server.url)


def test_on_a_cluster_of_three_primaries():
    with cluster() as (url, _):
        assert_exactly_1000_are_admitted(url)
