import os
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import pytest

import tidegate


@pytest.fixture(autouse=True)
def _no_store_from_the_environment(monkeypatch):
    monkeypatch.delenv("TIDEGATE_STORE", raising=False)


@pytest.fixture
def on_redis(redis_server):
    """Options for counts of their own on Redis. A loaded machine must not look like an outage."""
    name = uuid.uuid4().hex
    return {"name": name, "store": redis_server.url, "timeout": 30, "on_store_error": "raise"}


@pytest.fixture(params=["memory", "shm", "redis"])
def on_each_store(request):
    """Options for counts of their own, on each store in turn."""
    name = f"pytest-{uuid.uuid4().hex}"
    if request.param == "redis":
        yield request.getfixturevalue("on_redis")
    elif request.param == "shm":
        yield {"name": name, "store": f"shm://{name}?size=1MiB", "timeout": 30}
        for segment in Path("/dev/shm").rglob(f"*{name}*"):
            segment.unlink()
    else:
        yield {"name": name, "store": "memory://"}


@pytest.fixture
def run_python():
    """Runs a script, with `options` as a global, in a new interpreter that must end cleanly."""

    def run(script, options=None):
        source = f"options = {options!r}\n{textwrap.dedent(script)}"
        env = {**os.environ, "PYTHONPATH": str(Path(tidegate.__file__).parents[1])}
        command = [sys.executable, "-W", "error::ResourceWarning", "-c", source]
        ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=150)
        assert ended.returncode == 0, ended.stderr
        assert "Traceback" not in ended.stderr
        return ended

    return run
