"""Each server that `auto` knows. Those with several processes run four workers."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import ROOT, Client, Server, find_program, free_port, in_parallel, wait_until

WSGI, ASGI = "tests.workers.apps.wsgi:app", "tests.workers.apps.asgi:app"
EXPRESS = "tests/workers/apps/express.cjs"
GUNICORN = f"gunicorn -w 4 -b 127.0.0.1:PORT {WSGI}"
GRANIAN = "granian --workers 4 --host 127.0.0.1 --port PORT"
UWSGI = f"uwsgi -p 4 --http-socket 127.0.0.1:PORT --die-on-term -L -H {sys.prefix} -w {WSGI}"

COMMANDS = {
    "gunicorn": GUNICORN,
    "gunicorn --preload": f"{GUNICORN} --preload",
    "uvicorn": f"uvicorn --workers 4 --port PORT --no-access-log {ASGI}",
    "node cluster": f"node {EXPRESS} cluster",
}
SLOW_COMMANDS = {
    "gunicorn gthread": f"{GUNICORN} --threads 4",
    "gunicorn gevent": f"{GUNICORN} -k gevent",
    "gunicorn asgi": GUNICORN.replace(WSGI, f"-k uvicorn.workers.UvicornWorker {ASGI}"),
    "uvicorn.run": "python -m tests.workers.apps.asgi PORT",
    "hypercorn": f"hypercorn -w 4 -b 127.0.0.1:PORT {ASGI}",
    "granian asgi": f"{GRANIAN} --interface asginl {ASGI}",
    "granian wsgi": f"{GRANIAN} --interface wsgi --blocking-threads 2 {WSGI}",
    "uwsgi": f"{UWSGI} --master",
    "uwsgi --lazy-apps": f"{UWSGI} --master --lazy-apps",
    "uwsgi without master": UWSGI,
}
SINGLE_PROCESS_COMMANDS = {
    "uvicorn with one worker": f"uvicorn --port PORT --no-access-log {ASGI}",
    "uvicorn --reload": f"uvicorn --port PORT --reload --reload-dir tests/workers/apps {ASGI}",
    "node": f"node {EXPRESS}",
    "flask run": f"flask --app {WSGI.replace(':app', ':first')} run --port PORT",
    "flask run --debug": f"flask --app {WSGI.replace(':app', ':first')} run --port PORT --debug",
    "django runserver": "python -m tests.workers.apps.django_project runserver 127.0.0.1:PORT",
    "aiohttp": "python -m tests.workers.apps.aiohttp_app run_app",
    "aiohttp AppRunner": "python -m tests.workers.apps.aiohttp_app AppRunner",
    "wsgiref": "python -m tests.workers.apps.wsgi",
}
# These keep PM2 from asking its makers for a newer version.
PM2_OFFLINE = {
    "PM2_DISABLE_VERSION_CHECK": "1",
    "PM2_DISCRETE_MODE": "1",
    "PM2_NO_INTERACTION": "true",
}
# Removes the variables by which `auto` would recognise this suite's own runner.
PRODUCTION = {"PYTEST_VERSION": None, "PYTEST_CURRENT_TEST": None}


def find_workers(client, count=4):
    """The ids of `count` workers, once that many have answered."""
    seen = set()

    def ask():
        with contextlib.suppress(OSError):
            seen.add(int(client.get("/slow").headers.get("X-Worker", 0)))

    wait_until(lambda: in_parallel(ask, 8) and len(seen) >= count, f"{count} workers")
    return seen


def count_passed(client, requests, headers=None):
    """How many of that many concurrent requests pass, and how many workers answered them."""
    responses = in_parallel(lambda: client.get("/limited", headers), requests)
    assert {response.status for response in responses} <= {200, 429}
    workers = {response.headers["X-Worker"] for response in responses}
    return sum(response.status == 200 for response in responses), len(workers)


@contextlib.contextmanager
def run_server(command, port, env, cwd=ROOT):
    """Runs `command` as in production, unless `env` restores a test runner's variable."""
    command = [find_program(command[0]), *command[1:]]
    with Server(command, port, env={**PRODUCTION, **env}, cwd=cwd) as server:
        server.client = Client(port)
        yield server


@contextlib.contextmanager
def pm2(apps):
    """One PM2 daemon of its own that runs the Express app once for each of `apps`."""
    with tempfile.TemporaryDirectory() as home:
        file = Path(home, "apps.json")
        file.write_text(json.dumps([{"script": str(ROOT / EXPRESS), **app} for app in apps]))
        env = {"PM2_HOME": home, **PM2_OFFLINE}
        port = int(apps[0]["env"]["PORT"].split(",")[0])
        with run_server(["pm2-runtime", "start", "--raw", file], port, env) as server:
            yield server


def pm2_cluster(name, instances):
    env = {"PORT": str(free_port())}
    return {"name": name, "exec_mode": "cluster", "instances": instances, "env": env}


@contextlib.contextmanager
def serve(name, port=None, cwd=ROOT, **env):
    """The server called `name`, with all its workers up. `server.client` talks to it."""
    port = port or free_port()
    if name == "pm2":
        running = pm2([pm2_cluster("app", 4)])
    else:
        command = (COMMANDS | SLOW_COMMANDS | SINGLE_PROCESS_COMMANDS)[name]
        command = command.replace("PORT", str(port)).split()
        running = run_server(command, port, {"PORT": str(port), **env}, cwd)
    with running as server:
        server.workers = find_workers(server.client, 1 if name in SINGLE_PROCESS_COMMANDS else 4)
        yield server


def run_script(*command, cwd=ROOT, **env):
    """The standard output of `command`, run as in production."""
    env = {**os.environ, **PRODUCTION, **env}
    env = {name: str(value) for name, value in env.items() if value is not None}
    return subprocess.check_output(command, cwd=cwd, env=env, text=True, timeout=120).strip()


def get_remaining(client, path="/quota"):
    return int(client.get(path).headers["RateLimit-Remaining"])


def mark_slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]
