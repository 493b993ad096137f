"""Two servers behind a round-robin nginx, with one limit between them.

Run it with `make balanced`. In memory each server admits the whole limit; on Redis they share it.
"""

import argparse
import json
import statistics
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tests.support import RedisServer, Server, free_port, nginx

HERE = Path(__file__).parent
NGINX = """
keepalive_requests 1000000;
upstream servers {{ server 127.0.0.1:{0}; server 127.0.0.1:{1}; keepalive 256; }}
server {{
    listen 127.0.0.1:{port};
    location / {{
        proxy_pass http://servers;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
    }}
}}
"""


def run(store: str, limit: int, rate: int, total: int) -> dict[str, Any]:
    """Starts the servers and the balancer, and returns the load's account of the answers."""
    with ExitStack() as running:
        ports = []
        for _ in range(2):
            ports.append(free_port())
            env = {"PORT": str(ports[-1]), "STORE": store, "RULE": f"{limit}/hour"}
            running.enter_context(Server(["node", HERE / "server.mjs"], ports[-1], env=env))
        port = free_port()
        running.enter_context(nginx(NGINX.format(*ports, port=port), port))
        load = ["node", str(HERE / "load.mjs"), str(port), str(rate), str(total)]
        return json.loads(subprocess.check_output(load, timeout=300))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=5000, help="requests a second")
    parser.add_argument("--seconds", type=int, default=4, choices=range(1, 61), metavar="1..60")
    options = parser.parse_args()
    total = options.rate * options.seconds
    limit = total // 4
    print(f"{total} requests at {options.rate} a second, under a limit of {limit} an hour\n")
    print("store       a second  admitted  in theory  denied  median ms  added ms")
    with RedisServer() as redis:
        baseline = None
        for label, store, theory in [
            ("no limiter", "", total),
            ("memory://", "memory://", 2 * limit),
            ("redis://", redis.url, limit),
        ]:
            answers = run(store, limit, options.rate, total)
            admitted, denied = (answers["statuses"].get(status, 0) for status in ("200", "429"))
            median = statistics.median(answers["admittedMs"])
            baseline = baseline or median
            print(
                f"{label:<10}  {answers['rate']:>8.0f}  {admitted:>8}  {theory:>9}  {denied:>6}"
                f"  {median:>9.2f}  {median - baseline:>+8.2f}"
            )
    print("\nThe times are those of admitted requests, through the balancer.")


if __name__ == "__main__":
    main()
