"""More concurrent calls than Redis can execute within the default timeout."""

import json
import subprocess
from pathlib import Path

import pytest


@pytest.mark.slow
def test_100_000_concurrent_node_calls_admit_nothing_extra(redis_server):
    script = Path(__file__).with_name("burst.mjs")
    result = json.loads(subprocess.check_output(["node", script, redis_server.url], timeout=120))
    print(f"{sum(result['admissions'])} admitted, {result['degradedCount']} degraded")
    assert 0 < max(result["admissions"]) <= 5
