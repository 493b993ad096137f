"""Starts a server in a process group of its own, waits for it, and stops all of it."""

import contextlib
import itertools
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Generous, because a loaded machine must not fail a test. A healthy run never waits this long.
DEADLINE = 60
# The segments of `auto`, and the semaphores that a killed `multiprocessing` parent leaves behind.
SHM_FILE = re.compile(r"/dev/shm/(?:tidegate-\S+@|sem\.mp-)\S+")


# Below the range that the kernel gives to outgoing connections, any of which could otherwise take
# a port before its server does. Shuffled, so that two runs at once seldom try the same one.
_ports = itertools.cycle(random.sample(range(10_000, 20_000), 10_000))


def free_port():
    """A loopback port that nothing listens on."""
    for port in itertools.islice(_ports, 1000):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no loopback port is free")


def find_program(name):
    """The path of a program on PATH. A missing one is a failure, never a skip."""
    path = shutil.which(name)
    if path is None:
        raise FileNotFoundError(f"{name} is not on PATH; `make test` installs it and adds it")
    return path


def wait_until(condition, what, timeout=DEADLINE):
    """Polls `condition` and returns its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value


class Server:
    """A running command that listens on `port`. As a context manager it waits, then stops.

    `env` adds to this process's environment, and a value of `None` removes a variable. `output()`
    is all it has printed so far. Its state directory and its `auto` segments go with `close()`.
    """

    def __init__(self, command, port, *, env=None, cwd=ROOT):
        self.command = [str(word) for word in command]
        self.port = port
        self._state_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        own_env = {"PYTHONUNBUFFERED": "1", "TIDEGATE_STATE_DIRECTORY": self._state_directory.name}
        env = {**os.environ, **own_env, **(env or {})}
        self._env = {name: value for name, value in env.items() if value is not None}
        self._shm_files = set()
        self._cwd = cwd
        # Append mode lets workers and restarts write to one file without overwriting each other.
        self._log = tempfile.TemporaryFile("ab+")  # noqa: SIM115 - lives until close()
        self.start()

    def start(self):
        """Runs the command: at construction, and again after `stop` or `kill`."""
        self.process = subprocess.Popen(
            self.command,
            cwd=self._cwd,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def is_ready(self):
        """Whether the port accepts a connection."""
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def wait(self):
        """Returns once the server is ready, or raises with what it printed."""
        try:
            wait_until(lambda: self.process.poll() is not None or self.is_ready(), "the port")
        except TimeoutError:
            raise TimeoutError(f"{self.command} never got ready:\n{self.output()}") from None
        if self.process.returncode is not None:
            status = self.process.returncode
            raise RuntimeError(f"{self.command} exited with {status}:\n{self.output()}")
        return self

    def output(self):
        """Standard output and error, interleaved."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def find_segments(self):
        """The `auto` segments that its processes have mapped, now or before an earlier signal."""
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                _, parent, _, session = (
                    (process / "stat").read_bytes().rpartition(b")")[2].split()[:4]
                )
                # PM2's fork mode starts each child in a new session.
                if self.process.pid in (int(parent), int(session)):
                    self._shm_files.update(SHM_FILE.findall((process / "maps").read_text()))
        return {Path(path) for path in self._shm_files if "@" in path}

    def send_signal(self, number):
        """Signals the server and all its workers: SIGSTOP freezes them, SIGCONT thaws them."""
        # Once the leader is reaped its id may be reused, so it is no longer ours to signal.
        if self.process.returncode is None:
            self.find_segments()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)

    def kill(self):
        """Ends the server and its workers at once, as a crash would."""
        self.send_signal(signal.SIGKILL)
        self.process.wait()

    def stop(self):
        """Asks the server and its workers to exit, and kills them if they do not."""
        self.send_signal(signal.SIGTERM)
        self.send_signal(signal.SIGCONT)
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.kill()

    def close(self):
        """Stops the server for good and drops its output and its state."""
        self.stop()
        for path in self._shm_files:
            Path(path).unlink(missing_ok=True)
        self._state_directory.cleanup()
        self._log.close()

    def __enter__(self):
        try:
            return self.wait()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()
