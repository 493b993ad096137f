import subprocess
import sys

PROGRAM = """
import signal, sys
from tidegate import Limiter

limiter = Limiter("9/hour", name="signals", store=sys.argv[1], timeout=30, on_store_error="raise")
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
print("ready", flush=True)
input()
print(limiter.hit("key").remaining)
signal.setitimer(signal.ITIMER_REAL, 0)
"""


def test_signals_during_a_blocking_call_do_not_lose_its_answer(redis_server):
    command = [sys.executable, "-c", PROGRAM, redis_server.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        redis_server.client.client_pause(300)
        assert process.communicate(b"\n", timeout=60)[0] == b"8\n"
