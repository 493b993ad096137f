"""A system clock that is set forward or back neither frees nor locks out a key."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

YEAR = 365 * 86_400
RULES = ["1/hour", "1/10 years fixed", "1/10 years counter", "1/hour burst 1", "1/hour queue 1"]

STEPS = """
import ctypes, json, sys, time, tidegate
store, rules, steps = json.loads(sys.argv[1])
step = ctypes.c_long.in_dll(ctypes.CDLL(None), "clock_step")
step.value = steps[0]
limiters = [tidegate.Limiter(rule, name=rule, store=store) for rule in rules]
brief = tidegate.Limiter("1 per 50 ms", name="brief", store=store)
calendar = tidegate.Limiter("1/year calendar", name="calendar", store=store)
for step.value in steps:
    # Longer than the brief rule's window, and than the clock goes without asking the kernel.
    time.sleep(0.12)
    for limiter in limiters:
        limiter.sweep()
    waits = [limiter.hit("key").retry_after for limiter in limiters]
    print(json.dumps([waits, brief.hit("key").allowed, calendar.hit("key").allowed]))
"""


@pytest.fixture(scope="module")
def run_with_steps(tmp_path_factory):
    library = tmp_path_factory.mktemp("clock") / "stepped_clock.so"
    source = Path(__file__).with_name("stepped_clock.c")
    subprocess.check_call(["cc", "-shared", "-fPIC", "-o", library, source])

    def run(store, steps):
        job = json.dumps([store, RULES, steps])
        command = ["env", f"LD_PRELOAD={library}", sys.executable, "-c", STEPS, job]
        return [json.loads(line) for line in subprocess.check_output(command).splitlines()]

    return run


@pytest.mark.parametrize("kind", ["memory", "shm"])
def test_steps_change_no_wait_except_under_a_calendar(kind, segment, run_with_steps):
    store = segment.url if kind == "shm" else "memory://"
    first, before, ahead, behind = run_with_steps(store, [0, 0, 30 * YEAR, -30 * YEAR])
    assert first == [[0] * len(RULES), True, True]
    for waits, brief_is_free, _ in (ahead, behind):
        assert waits == pytest.approx(before[0], abs=120)
        assert all(waits)
        assert brief_is_free
    # A calendar follows the system clock, which also shows that the step was seen.
    assert (before[2], ahead[2]) == (False, True)


@pytest.mark.parametrize("step", [30 * YEAR, -30 * YEAR])
def test_a_worker_that_starts_after_a_step_reads_the_segments_clock(step, segment, run_with_steps):
    _, before = run_with_steps(segment.url, [0, 0])
    [[waits, brief_is_free, _]] = run_with_steps(segment.url, [step])
    assert waits == pytest.approx(before[0], abs=120)
    assert all(waits)
    assert brief_is_free
