"""Hosts whose clocks disagree still share one count, since they read the server's."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT

YEAR = 365 * 86_400
PROGRAM = """
import ctypes, json, sys, time, tidegate
ctypes.c_long.in_dll(ctypes.CDLL(None), "clock_step").value = int(sys.argv[2])
options = {"name": "clock", "store": sys.argv[1], "timeout": 30, "on_store_error": "raise"}
decision = tidegate.Limiter("5/hour; 5/year calendar", **options).hit(sys.argv[3])
print(json.dumps([time.time(), decision.remaining, decision.reset_after]))
"""


@pytest.mark.parametrize("step", [3 * YEAR, -3 * YEAR])
def test_a_host_that_is_years_off_counts_in_the_servers_windows(step, redis_server, tmp_path):
    library = tmp_path / "stepped_clock.so"
    source = ROOT / "tests/workers/stepped_clock.c"
    subprocess.check_call(["cc", "-shared", "-fPIC", "-o", library, source])

    def hit(own_step):
        command = ["env", f"LD_PRELOAD={library}", sys.executable, "-c", PROGRAM]
        arguments = [redis_server.url, str(own_step), f"key{step}"]
        return json.loads(subprocess.check_output([*command, *arguments]))

    times, remaining, resets = zip(hit(step), hit(0), hit(step), strict=True)
    assert times[0] - times[1] == pytest.approx(step, abs=120)
    assert remaining == (4, 3, 2)
    assert resets == pytest.approx([resets[1]] * 3, abs=120)
