"""An explicit `shm://` across languages, forks and users, and a `/dev/shm` that is full."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT, Client, Server, free_port
from tests.workers.servers import GUNICORN, count_passed, find_workers
from tidegate import Limiter, StoreError

RULE = "1000/hour; 1/day burst 2000; 3000/year calendar Europe/Paris"
PYTHON = f"""
import sys, tidegate
limiter = tidegate.Limiter({RULE!r}, name="mixed", store=sys.argv[1], timeout=30)
print(sum(bool(limiter.allow("clé")) for _ in range(700)))
"""
NODE = f"""
const {{ Limiter }} = require("tidegate");
const options = {{ name: "mixed", store: process.argv[1], timeoutMs: 30000 }};
const limiter = new Limiter("{RULE}", options);
console.log(Array.from({{ length: 700 }}, () => limiter.isAllowed("clé")).filter(Boolean).length);
"""


def test_python_and_node_processes_share_one_count(segment):
    commands = [[sys.executable, "-c", PYTHON], ["node", "-e", NODE]] * 2
    processes = [
        subprocess.Popen([*command, segment.url], cwd=ROOT, stdout=subprocess.PIPE)
        for command in commands
    ]
    assert sum(int(process.communicate()[0]) for process in processes) == 1000
    assert Limiter(RULE, name="mixed", store=segment.url).top_denied(1)[0].count == 1800


ORPHAN = """
import os, signal, sys, time, tidegate
limiter = tidegate.Limiter("2/hour", name="a", store=sys.argv[1], on_store_error="raise")
limiter.hit("key")
parent = os.getpid()
if os.fork() == 0:
    while os.getppid() == parent:
        time.sleep(0.01)
    print(limiter.hit("key").remaining)
else:
    # The lock as it is while this process, which has owner id 1, is deciding.
    with open(sys.argv[2], "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), (1 << 24).to_bytes(8, sys.byteorder), 128)
    os.kill(parent, signal.SIGKILL)
"""


def test_a_forked_child_does_not_keep_its_dead_parents_lock(segment):
    command = [sys.executable, "-c", ORPHAN, f"{segment.url}?size=64KiB", segment.path]
    assert subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout == b"0\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to another user")
def test_a_segment_of_another_user_is_refused(segment):
    Limiter("1/s", name="a", store=segment.url)
    os.chown(segment.path, 65534, -1)
    with pytest.raises(StoreError, match="belongs to another user"):
        Limiter("1/s", name="a", store=segment.url)


def test_a_segment_is_created_where_o_tmpfile_is_rejected(segment, tmp_path):
    library = tmp_path / "no_tmpfile.so"
    source = ROOT / "tests/workers/no_tmpfile.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    environment = {**os.environ, "LD_PRELOAD": str(library)}
    command = [sys.executable, "-c", PYTHON, segment.url]
    assert subprocess.check_output(command, env=environment) == b"700\n"


def with_full_shm(*command):
    """`command` in a mount namespace of its own, where /dev/shm has 8 KiB free."""
    script = (
        "mount -t tmpfs -o size=4m tmpfs /dev/shm && fallocate -l 4088KiB /dev/shm/filler"
        ' && exec "$@"'
    )
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *command]


OPEN_WITHOUT_SPACE = """
import os, tidegate
try:
    tidegate.Limiter("1/s", name="a", store="shm://app")
except tidegate.StoreError as error:
    print(error)
print(os.listdir("/dev/shm"))
os.remove("/dev/shm/filler")
limiter = tidegate.Limiter("2/hour", name="a", store="shm://app?size=1GiB")
print(all(limiter.allow(key) for key in range(30_000)))
"""


@pytest.mark.slow
def test_a_full_directory_is_an_error_and_a_small_one_is_a_lower_ceiling():
    command = with_full_shm(sys.executable, "-c", OPEN_WITHOUT_SPACE)
    error, left_behind, all_allowed = subprocess.check_output(command, text=True).splitlines()
    assert "/dev/shm has no room for 28672 bytes" in error
    assert (left_behind, all_allowed) == ("['filler']", "True")


@pytest.mark.slow
def test_auto_goes_on_in_memory_with_an_error_where_no_segment_fits():
    port = free_port()
    command = with_full_shm(*GUNICORN.replace("PORT", str(port)).split())
    with Server(command, port) as server:
        find_workers(Client(port))
        assert 100 <= count_passed(Client(port), 600)[0] <= 400
        assert Client(port).get("/named").json()[1] == "memory"
        errors = [line for line in server.output().splitlines() if "ERROR:tidegate" in line]
    assert 1 <= len(errors) <= 4
    assert all("counts alone" in line and "has no room" in line for line in errors)
