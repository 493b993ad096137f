"""What the test suites and benchmarks share: real servers on loopback, and a client for them."""

from tests.support.client import Client, Response, in_parallel
from tests.support.nginx import nginx
from tests.support.redis_server import REDIS_PROGRAMS, RedisServer
from tests.support.servers import ROOT, Server, find_program, free_port, wait_until

__all__ = [
    "REDIS_PROGRAMS",
    "ROOT",
    "Client",
    "RedisServer",
    "Response",
    "Server",
    "find_program",
    "free_port",
    "in_parallel",
    "nginx",
    "wait_until",
]
