import subprocess
import sys

from tests.support import ROOT


def test_two_servers_admit_twice_the_limit_in_memory_and_exactly_the_limit_on_redis():
    command = [sys.executable, "-m", "examples.balanced", "--rate=1000", "--seconds=1"]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    counts = {line[:10].strip(): line[10:].split()[1:4] for line in lines[3:6]}
    assert counts == {
        "no limiter": ["1000", "1000", "0"],
        "memory://": ["500", "500", "500"],
        "redis://": ["250", "250", "750"],
    }
