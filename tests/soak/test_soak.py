"""Ten minutes of churning keys on each store, in Python and Node, all at once."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import pytest

from tests.support import RedisServer

SECONDS = 600
HERE = Path(__file__).parent
COMMANDS = {
    "python": [sys.executable, HERE / "churn.py"],
    # Left to itself, V8 enlarges its young generation at any time.
    "node": ["node", "--expose-gc", "--max-semi-space-size=1", HERE / "churn.mjs"],
}
WORKERS = [(language, store) for language in COMMANDS for store in ("memory", "shm", "redis")]
# Under churn a hash table may double once, minutes in, which takes about 3 MiB here. A leak of the
# smallest allocation, 32 bytes, for each of the 150,000 keys between the readings takes 4.6 MiB.
ALLOWED_GROWTH = {"resident KiB": 4096, "threads": 0, "descriptors": 0}

pytestmark = [pytest.mark.release, pytest.mark.timeout(2 * SECONDS)]


def usage(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    return {
        "resident KiB": int(status["VmRSS"].split()[0]),
        "threads": int(status["Threads"]),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
    }


def before_and_after(readings):
    """The second quarter and the last. In the first, keys arrive and few have expired."""
    quarter = len(readings) // 4
    return median(readings[quarter : 2 * quarter]), median(readings[-quarter:])


def remove_segments(name):
    for segment in Path("/dev/shm").glob(f"tidegate-*-{name}-*"):
        segment.unlink()


@pytest.fixture(scope="module")
def soak():
    """Each worker's readings, its counts, and the readings of how many keys Redis holds."""
    with RedisServer() as redis, contextlib.ExitStack() as cleanup:
        segment, processes = f"soak-{os.getpid()}", {}
        cleanup.callback(remove_segments, segment)
        for language, store in WORKERS:
            urls = {"memory": "memory://", "shm": f"shm://{segment}-{language}", "redis": redis.url}
            command = [*COMMANDS[language], urls[store], str(SECONDS + 5)]
            process = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            cleanup.callback(process.kill)
            processes[language, store] = process

        readings, redis_keys = {worker: [] for worker in WORKERS}, []
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            for worker, process in processes.items():
                assert process.poll() is None, f"{worker} ended early"
                readings[worker].append(usage(process.pid))
            # DBSIZE would include the expired keys that Redis has yet to notice.
            redis_keys.append(redis.client.eval("return #redis.call('KEYS', '*')", 0))
            time.sleep(2)
        counts = {worker: json.load(process.stdout) for worker, process in processes.items()}
    return readings, counts, redis_keys


@pytest.mark.parametrize("worker", WORKERS, ids="-".join)
def test_memory_threads_and_descriptors_stay_flat(soak, worker):
    readings, counts, _ = soak
    figures = {
        name: before_and_after([reading[name] for reading in readings[worker]])
        for name in ALLOWED_GROWTH
    }
    print(*worker, counts[worker], figures)

    assert counts[worker]["keys"] > 100 * SECONDS
    assert counts[worker]["denied"] > counts[worker]["keys"] / 2
    for name, (before, after) in figures.items():
        assert after - before <= ALLOWED_GROWTH[name], name


def test_redis_holds_only_recent_keys(soak):
    *_, redis_keys = soak
    before, after = before_and_after(redis_keys)
    print("keys in Redis", (before, after))

    # Two workers add up to 510 keys a second each, and no key is kept for 80 seconds.
    assert 0 < after < 2 * 510 * 80
