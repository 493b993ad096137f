"""The Python port of crates/tidegate/examples/shared_limit.rs: half threads, half tasks."""

import asyncio
import sys

from tidegate import Limiter


async def main(store, name):
    for rule in sys.stdin:
        limiter = Limiter(rule, name=name, store=store, timeout=30, on_store_error="raise")
        threads = [asyncio.to_thread(limiter.hit, "key") for _ in range(30)]
        tasks = [limiter.hit_async("key") for _ in range(30)]
        print(sum(map(bool, await asyncio.gather(*threads, *tasks))), flush=True)


asyncio.run(main(*sys.argv[1:]))
