"""A real Redis or Valkey server on a free loopback port."""

import tempfile

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.servers import DEADLINE, Server, find_program, free_port

REDIS_PROGRAMS = ("redis-server", "valkey-server")


class RedisServer(Server):
    """A server that keeps nothing on disk. `options` are more of its command-line words.

    `url` is its store URL, and `client` a redis-py client for looking behind the store.
    """

    def __init__(self, program="redis-server", *options, port=None):
        port = port or free_port()
        self.url = f"redis://127.0.0.1:{port}"
        self.client = redis.Redis(
            "127.0.0.1", port, socket_timeout=DEADLINE, retry=Retry(NoBackoff(), 0)
        )
        self._directory = tempfile.TemporaryDirectory(prefix="tidegate-redis-")
        command = [find_program(program), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        super().__init__([*command, *options], port, cwd=self._directory.name)

    def close(self):
        self.client.close()
        super().close()
        self._directory.cleanup()
