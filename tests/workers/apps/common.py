"""What the Python apps under test have in common."""

import json
import logging
import os
import subprocess
import time

from tidegate import Limit, Limiter

logging.basicConfig(level=logging.INFO)

# Everything is as it is by default, except where a test is about a store of its own.
OPTIONS = json.loads(os.environ.get("GATE_OPTIONS", "{}"))
named = Limiter("100/hour", name="named")
if os.environ.get("DECIDE_AT_IMPORT"):
    named.peek("warm-up")

SUBPROCESS = "import tidegate; print(tidegate.Limiter('100/hour', name='named').stats().store)"


def limits():
    return [
        Limit("100/hour", path="/limited"),
        Limit("10000/year calendar", path="/quota"),
        Limit("1/minute", path="/login", ban="2h"),
    ]


def answer(path):
    """The body for a request that got past the limits."""
    if path == "/slow":
        # Holding this worker makes the server hand the next request to another.
        time.sleep(0.05)
    if path == "/named":
        return json.dumps([named.hit("key").remaining, named.stats().store])
    if path == "/subprocess":
        return subprocess.check_output(["python", "-c", SUBPROCESS], text=True).strip()
    return "ok"
