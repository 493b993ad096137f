"""How each app of the suite is started."""

import itertools
import os
import sys
import uuid
from pathlib import Path

from tests.support import ROOT, Client, Server, free_port, wait_until

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))


def gunicorn(app):
    """Sync workers, three so that one can hold a request while two answer at once."""
    return [
        *(sys.executable, "-m", "gunicorn", f"tests.http.apps.{app}", "--bind=127.0.0.1:{port}"),
        *("--workers=3", "--preload", "--timeout=0", "--limit-request-field_size=100000"),
    ]


def uvicorn(app):
    return [
        *(sys.executable, "-m", "uvicorn", f"tests.http.apps.{app}", "--port={port}"),
        *("--no-access-log", "--h11-max-incomplete-event-size=100000"),
    ]


def node(app, *arguments):
    return ["node", "--max-http-header-size=100000", f"tests/http/apps/{app}.mjs", *arguments]


UNDER_GUNICORN = {
    "flask": gunicorn("flask_app:app"),
    "wsgi": gunicorn("wsgi_app:app"),
    "django-sync": gunicorn("django_app:wsgi()"),
}
UNDER_UVICORN = {
    "asgi": uvicorn("asgi_app:app"),
    "fastapi": uvicorn("fastapi_app:app"),
    "django-async": [*uvicorn("django_app:asgi"), "--factory"],
}
EXPRESS = {
    "express4": node("express_app", "express4"),
    "express5": node("express_app", "express"),
}
FRAMEWORKS = {
    **UNDER_GUNICORN,
    **UNDER_UVICORN,
    "aiohttp": [sys.executable, "-m", "tests.http.apps.aiohttp_app"],
    **EXPRESS,
    "fastify": node("fastify_app"),
    "koa": node("koa_app"),
    "hono": node("hono_app"),
    "axum": [str(TARGET / "debug/examples/contract_app")],
}

_visitors = itertools.count()


def new_address(network="127.1"):
    """An address in the /16 `network` that no scenario has used."""
    high, low = divmod(next(_visitors), 250)
    return f"{network}.{high}.{low + 1}"


class App(Server):
    """One framework's app, with more server `arguments` and the contract's variables in `env`."""

    def __init__(self, framework, *arguments, **env):
        port = free_port()
        self.framework = framework
        self.name = f"{framework}-{uuid.uuid4().hex[:8]}"
        command = [word.replace("{port}", str(port)) for word in FRAMEWORKS[framework]]
        env = {"PORT": str(port), "APP_NAME": self.name, "PYTHONPATH": str(ROOT / "python"), **env}
        super().__init__([*command, *arguments], port, env=env)

    def visitor(self):
        """A client whose address has spent nothing."""
        return Client(self.port, new_address())

    def reported(self, event, trace):
        """How often the app has reported `event` for requests with this X-Trace."""
        return self.output().count(f"{event} {trace}\n")

    def wait_for(self, event, trace):
        wait_until(lambda: self.reported(event, trace), f"{self.framework} to report {event}")

    def stop(self):
        # A graceful stop would wait a minute for the request that /slow-queue still holds.
        self.kill()
