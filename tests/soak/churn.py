"""Usage: churn.py STORE SECONDS. Decides on 500 new keys a second, then prints its counts."""

import asyncio
import json
import sys
import time

from tidegate import Limiter

store, seconds = sys.argv[1], float(sys.argv[2])
options = {"store": store, "timeout": 30, "on_store_error": "raise"}
RULES = ["2/s", "2/s fixed", "2/s counter", "2/s burst 2", "2/s queue 2; 5/2s"]
limiters = [Limiter(rule, name=f"python {rule}", **options) for rule in RULES]


async def visit(limiter, key):
    limiter.settle(key, limiter.hit(key), cost=2)
    return (await limiter.hit_async(key, cost=2)).allowed


async def main():
    keys = denied = 0
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        next_batch = time.monotonic() + 0.1
        batch = [visit(limiters[n % len(limiters)], f"user:{n}") for n in range(keys, keys + 50)]
        denied += (await asyncio.gather(*batch)).count(False)
        keys += len(batch)
        Limiter("1/s", name=f"python {keys}", **options).hit("dropped without close")
        await asyncio.sleep(next_batch - time.monotonic())
    print(json.dumps({"keys": keys, "denied": denied}))


asyncio.run(main())
