"""What must not share a count does not."""

import os
import re
import signal
import sys

import pytest

from tests.support import ROOT, Client, free_port
from tests.workers.servers import (
    EXPRESS,
    count_passed,
    find_workers,
    get_remaining,
    mark_slow,
    pm2,
    pm2_cluster,
    run_script,
    run_server,
    serve,
)
from tidegate import Limiter


@pytest.mark.parametrize(
    "name",
    [
        *("gunicorn --preload", "node"),
        *mark_slow("node cluster", "uvicorn", "hypercorn", "granian asgi", "uwsgi", "flask run"),
    ],
)
@pytest.mark.parametrize("options", ["{}", *mark_slow('{"name": "shop"}')])
def test_one_code_base_on_two_ports_counts_apart(name, options, state_directory):
    env = {"GATE_OPTIONS": options, "TIDEGATE_STATE_DIRECTORY": str(state_directory)}
    with serve(name, **env) as staging, serve(name, **env) as production:
        for server in (staging, production):
            assert count_passed(server.client, 110)[0] == 100
            assert server.client.get("/named").json() == [99, "shm"]


@pytest.mark.parametrize("language", ["python", "node"])
def test_two_applications_that_take_turns_on_one_port_count_apart(language, tmp_path):
    port = free_port()

    def start(name):
        if language == "node":
            (tmp_path / f"{name}.cjs").write_text(f"require({str(ROOT / EXPRESS)!r})")
            command = ["node", f"{name}.cjs"]
        else:
            (tmp_path / f"{name}.py").write_text("from tests.workers.apps.wsgi import app")
            command = ["gunicorn", f"-b127.0.0.1:{port}", f"{name}:app"]
        return run_server(command, port, {"PORT": str(port)}, tmp_path)

    with start("shop") as shop:
        assert get_remaining(shop.client) == 9999
        shop.stop()
        with start("blog") as blog:
            assert get_remaining(blog.client) == 9999
            [segment] = blog.find_segments()
            assert re.search(rf"@blog\.[0-9a-f]+\.{port}\.", segment.name)
        shop.start()
        assert get_remaining(shop.wait().client) == 9998


def test_the_host_header_does_not_select_the_state():
    with serve("flask run") as server:
        hosts = ["localhost:1", "localhost:2"]
        responses = [server.client.get("/quota", {"Host": host}) for host in hosts]
        assert [it.headers["RateLimit-Remaining"] for it in responses] == ["9999", "9998"]
        [segment] = server.find_segments()
        assert f".{server.port}." in segment.name


def test_two_flask_apps_in_one_process_count_apart():
    with serve("gunicorn") as server:
        assert count_passed(server.client, 150)[0] == 100
        assert count_passed(server.client, 150, {"X-App": "second"})[0] == 100


@pytest.mark.slow
def test_two_applications_under_one_pm2_daemon_count_apart():
    apps = [pm2_cluster("shop", 2), pm2_cluster("blog", 2)]
    with pm2(apps):
        for app in apps:
            client = Client(int(app["env"]["PORT"]))
            find_workers(client, 2)
            assert count_passed(client, 150) == (100, 2)


def store_in_use():
    import gunicorn.arbiter  # noqa: F401 - a server that is only imported must not count
    import uvicorn  # noqa: F401 - nor this one

    return Limiter("1/hour", name="test").stats().store


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_processes_of_a_python_pool_count_alone(method, monkeypatch):
    monkeypatch.setenv("SERVER_SOFTWARE", "gunicorn/23.0.0")
    script = (
        "import multiprocessing, tests.workers.test_apart as test\n"
        f"with multiprocessing.get_context({method!r}).Pool(1) as pool:\n"
        "    print(pool.apply(test.store_in_use))"
    )
    assert run_script(sys.executable, "-c", script) == "memory"


def test_node_children_with_a_channel_to_their_parent_count_alone(monkeypatch):
    """Jest and mocha start their workers so, and they may inherit PM2's variables."""
    monkeypatch.setenv("pm_exec_path", "/srv/app.js")
    child = 'process.send(new (require("tidegate").Limiter)("1/s", { name: "a" }).stats().store)'
    parent = """require("node:child_process")
        .spawn(process.execPath, ["-e", process.argv[1]], { stdio: [0, 1, 2, "ipc"] })
        .on("message", (store) => console.log(store))"""
    assert run_script("node", "-e", parent, child) == "memory"


def test_under_test_a_segment_is_removed_once_its_master_is_gone_and_not_before():
    def open_segment(server):
        server.client.get("/named")
        [segment] = server.find_segments()
        return segment

    def serve_under_test():
        return serve("gunicorn --preload", PYTEST_VERSION="9")

    with serve_under_test() as killed, serve_under_test() as idle:
        orphaned_segment, unopened_segment = open_segment(killed), open_segment(idle)
        # Its new workers have decided nothing, so no process has its segment open.
        for worker in idle.workers:
            os.kill(worker, signal.SIGKILL)
        find_workers(idle.client)
        killed.kill()
        with serve_under_test() as later:
            open_segment(later)
        assert not orphaned_segment.exists()
        assert unopened_segment.exists()
        assert idle.client.get("/named").json() == [98, "shm"]
