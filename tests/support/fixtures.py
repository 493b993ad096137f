"""Fixtures for every suite: pyproject.toml loads this module as a pytest plugin."""

import pytest

from tests.support import REDIS_PROGRAMS, RedisServer


@pytest.fixture(scope="session")
def redis_server():
    """One Redis for the whole run. Tests keep apart by limiter name, and leave it running."""
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session", params=REDIS_PROGRAMS)
def each_redis_server(request):
    """Like `redis_server`, but the test runs on Redis and again on Valkey."""
    with RedisServer(request.param) as server:
        yield server
