"""The workers of one server keep one count, with no configuration."""

import json
import os
import signal

import pytest

from tests.support import Client, free_port, in_parallel, wait_until
from tests.workers.servers import (
    COMMANDS,
    SLOW_COMMANDS,
    count_passed,
    find_workers,
    mark_slow,
    pm2,
    serve,
)


@pytest.mark.parametrize("name", [*COMMANDS, *mark_slow(*SLOW_COMMANDS, "pm2")])
def test_exactly_100_of_1500_concurrent_requests_pass_under_four_workers(name):
    with serve(name) as server:
        passed, workers = count_passed(server.client, 1500)
        assert passed == 100
        assert workers > 1
        [segment] = server.find_segments()
        wait_until(lambda: str(segment) in server.output(), "the log to name the segment")
        assert server.client.get("/named").json() == [99, "shm"]
        assert server.client.get("/subprocess").text == "memory"


def test_the_same_load_passes_more_where_each_worker_counts_alone():
    with serve("gunicorn", TIDEGATE_STORE="memory://") as server:
        assert count_passed(server.client, 500)[0] > 100


def test_node_workers_agree_whichever_middleware_each_meets_first():
    with serve("node cluster") as server:
        # The primary deals connections in turn, so two workers begin with each route.
        for path in ["/second", "/limited"] * 2:
            assert server.client.get(path).status == 200
        statuses = [server.client.get("/second").status for _ in range(30)]
        assert statuses.count(200) == 8


def test_counts_and_counters_survive_the_death_of_every_worker():
    with serve("gunicorn --preload") as server:
        assert count_passed(server.client, 60)[0] == 60
        for worker in server.workers:
            os.kill(worker, signal.SIGKILL)
        assert find_workers(server.client).isdisjoint(server.workers)
        assert count_passed(server.client, 60)[0] == 40
        assert server.client.get("/stats").json() == ["shm", 100, 20]


@pytest.mark.parametrize(
    "name",
    ["gunicorn --preload", "node", *mark_slow("uvicorn.run", "node cluster", "wsgiref", "aiohttp")],
)
def test_a_decision_before_the_worker_starts_does_not_fix_the_choice(name):
    with serve(name, DECIDE_AT_IMPORT="1") as server:
        answers = in_parallel(lambda: server.client.get("/named").json(), 100)
        assert sorted(answers) == [[left, "shm"] for left in range(100)]


@pytest.mark.parametrize("name", ["gunicorn --preload", "node cluster"])
def test_workers_keep_one_count_while_redis_is_down(name):
    options = {"name": "shop", "store": f"redis://127.0.0.1:{free_port()}"}
    with serve(name, GATE_OPTIONS=json.dumps(options)) as server:
        passed, workers = count_passed(server.client, 400)
        assert passed == 100
        assert workers > 1


@pytest.mark.slow
def test_pm2_instances_in_fork_mode_keep_one_count():
    ports = [free_port(), free_port()]
    env = {"PORT": ",".join(map(str, ports))}
    with pm2([{"name": "app", "exec_mode": "fork", "instances": 2, "env": env}]):
        for port in ports:
            find_workers(Client(port), 1)
        assert [count_passed(Client(port), 70)[0] for port in ports] == [70, 30]
