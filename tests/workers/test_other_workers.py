"""Celery workers, mod_wsgi daemons and Node worker threads keep one count by default."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support import ROOT, RedisServer, find_program, free_port, wait_until
from tests.workers.servers import count_passed, find_workers, run_script, run_server, serve


def test_a_worker_thread_shares_its_servers_count():
    with serve("node") as server:
        assert server.client.get("/named").json() == [99, "shm"]
        assert server.client.get("/thread").json() == 98


THREADS = """
const { once } = require("node:events");
const { Worker, isMainThread, parentPort } = require("node:worker_threads");
const limiter = new (require("tidegate").Limiter)("5/minute", { name: "login" });
const countAdmitted = () => [...Array(10)].filter(() => limiter.isAllowed("key")).length;
if (isMainThread) {
  limiter.peek("key");
  const replies = [...Array(4)].map(() => once(new Worker(__filename), "message"));
  Promise.all(replies).then((counts) => {
    console.log(String(counts.flat().reduce((sum, count) => sum + count, countAdmitted())));
  });
} else {
  parentPort.postMessage(countAdmitted());
}
"""


def test_the_threads_of_a_script_share_a_count_until_it_exits(project):
    (project.directory / "main.cjs").write_text(THREADS)
    assert [run_script("node", "main.cjs", cwd=project.directory) for _ in range(2)] == ["5", "5"]


@pytest.mark.slow
def test_celery_workers_of_every_pool_keep_one_count():
    from celery import Celery  # Only `make proofs` installs it.

    with RedisServer() as redis, contextlib.ExitStack() as stack:

        def start_worker(pool):
            command = f"celery -A tests.workers.apps.tasks worker -c 2 -P {pool} -Q {pool} -l info"
            # The port is the broker's, since a worker listens on none.
            env = {"BROKER_URL": redis.url, "C_FORCE_ROOT": "1"}
            return stack.enter_context(run_server([*command.split(), "-n", pool], redis.port, env))

        pools = ["prefork", "threads", "solo"]
        for worker in [start_worker(pool) for pool in pools]:
            wait_until(lambda worker=worker: " ready." in worker.output(), "the worker to start")
        with Celery(broker=redis.url, backend=redis.url) as app:
            tasks = [app.send_task("call_provider", queue=pool) for pool in pools * 10]
            results = [tasks.pop().get(timeout=60) for _ in range(len(tasks))]
    assert len({pid for _, pid in results}) == 4
    assert sum(is_allowed for is_allowed, _ in results) == 10


APACHE_CONFIG = """
ServerName localhost
Listen 127.0.0.1:{port}
PidFile {directory}/pid
ErrorLog {directory}/log
{user}
LoadModule mpm_event_module {modules}/mod_mpm_event.so
LoadModule authz_core_module {modules}/mod_authz_core.so
LoadModule wsgi_module {modules}/mod_wsgi.so
WSGISocketPrefix {directory}/wsgi
WSGIRestrictEmbedded On
WSGIDaemonProcess shop processes=4 threads=1 home={directory} python-path={directory}
WSGIProcessGroup shop
WSGIScriptAlias / {directory}/app.wsgi
"""
WSGI_SCRIPT = """
import os, time
from tidegate import Limit
from tidegate.wsgi import RateLimitMiddleware

def handle(environ, start_response):
    time.sleep(0.05 if environ["PATH_INFO"] == "/slow" else 0)
    start_response("200 OK", [])
    return [b"ok"]

limited = RateLimitMiddleware(handle, limits=[Limit("100/hour", path="/limited")])

def application(environ, start_response):
    def start(status, headers, *rest):
        return start_response(status, [*headers, ("X-Worker", str(os.getpid()))], *rest)
    return limited(environ, start)
"""


@pytest.mark.slow
def test_mod_wsgi_daemons_keep_one_count_across_a_restart():
    candidates = [ROOT / ".tools/apache2/usr/lib/apache2/modules", Path("/usr/lib/apache2/modules")]
    modules, port = next(filter(Path.exists, candidates)), free_port()
    # Apache's daemons never run as root, so everything they read is copied to an open directory.
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o777)
        shutil.copytree(ROOT / "python/tidegate", directory / "tidegate")
        (directory / "app.wsgi").write_text(WSGI_SCRIPT)
        user = "User nobody\nGroup nogroup" if os.geteuid() == 0 else ""
        config = APACHE_CONFIG.format(port=port, directory=directory, user=user, modules=modules)
        (directory / "httpd.conf").write_text(config)
        command = [find_program("apache2"), "-d", name, "-f", "httpd.conf", "-DFOREGROUND"]
        # mod_wsgi embeds the system's Python, which finds its library from `python3` on PATH.
        env = {"PATH": os.defpath, "PYTHONPATH": None, "TIDEGATE_STATE_DIRECTORY": f"{name}/state"}
        with run_server(command, port, env) as server:
            find_workers(server.client)
            passed_count, worker_count = count_passed(server.client, 300)
            assert passed_count == 100
            assert worker_count > 1
            server.stop()
            server.start()
            assert server.wait().client.get("/limited").status == 429
