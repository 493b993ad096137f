"""Under default settings, a calendar quota and a ban survive every kind of restart."""

import hashlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.http.frameworks import TARGET
from tests.support import ROOT, Client, find_program, free_port, wait_until
from tests.workers.servers import (
    COMMANDS,
    EXPRESS,
    PM2_OFFLINE,
    SINGLE_PROCESS_COMMANDS,
    SLOW_COMMANDS,
    WSGI,
    find_workers,
    get_remaining,
    mark_slow,
    run_script,
    run_server,
    serve,
)

AXUM_APP = str(TARGET / "debug/examples/axum_app")
QUICK_SERVERS = ["gunicorn --preload", "uvicorn with one worker", "node"]
OTHER_SERVERS = sorted({*COMMANDS, *SLOW_COMMANDS, *SINGLE_PROCESS_COMMANDS} - {*QUICK_SERVERS})


def spend_quota_and_start_ban(client):
    assert [get_remaining(client) for _ in range(3)] == [9999, 9998, 9997]
    assert [client.get("/login").status for _ in range(2)] == [200, 429]


def assert_quota_and_ban_are_kept(client, expected_remaining=9996):
    assert get_remaining(client) == expected_remaining
    login = client.get("/login")
    assert login.status == 429
    assert 7000 < int(login.headers["Retry-After"]) <= 7200


def start_again(server):
    wait_until(lambda: not server.is_ready(), "the port to close")
    server.start()
    server.wait()


def remove_segments(server):
    """Leaves only the state directory, as a reboot does."""
    segments = server.find_segments()
    assert segments
    for segment in segments:
        segment.unlink()


@pytest.mark.parametrize("name", [*QUICK_SERVERS, *mark_slow(*OTHER_SERVERS)])
def test_state_survives_a_restart_and_sigkill_of_every_process(name):
    with serve(name) as server:
        spend_quota_and_start_ban(server.client)
        server.stop()
        start_again(server)
        assert_quota_and_ban_are_kept(server.client)
        server.kill()
        start_again(server)
        assert_quota_and_ban_are_kept(server.client, 9995)


def test_state_survives_gunicorns_binary_upgrade(tmp_path):
    port, pid_file = free_port(), tmp_path / "pid"
    command = ["gunicorn", f"-b127.0.0.1:{port}", f"--pid={pid_file}", WSGI]
    with run_server(command, port, {}) as server:
        spend_quota_and_start_ban(server.client)
        old_workers = find_workers(server.client, 1)
        server.find_segments()
        server.process.send_signal(signal.SIGUSR2)
        new_pid_file = tmp_path / "pid.2"
        new_pid = int(wait_until(lambda: new_pid_file.exists() and new_pid_file.read_text(), "pid"))
        try:
            server.process.terminate()
            server.process.wait()
            assert find_workers(server.client, 1).isdisjoint(old_workers)
            assert_quota_and_ban_are_kept(server.client)
        finally:
            os.kill(new_pid, signal.SIGTERM)
            wait_until(lambda: not server.is_ready(), "the new master to exit")


@pytest.mark.slow
def test_state_survives_pm2_kill(project):
    port, config = free_port(), project.directory / "apps.json"
    script = project.directory / "index.cjs"
    script.write_text(f"require({str(ROOT / EXPRESS)!r})")
    app = {"script": str(script), "exec_mode": "cluster", "instances": 2, "env": {"PORT": port}}
    config.write_text(json.dumps([app]))
    env = {**PM2_OFFLINE, "PM2_HOME": project.directory / "pm2"}
    for check in (spend_quota_and_start_ban, assert_quota_and_ban_are_kept):
        try:
            run_script(find_program("pm2"), "start", config, **env)
            find_workers(Client(port), 2)
            check(Client(port))
        finally:
            run_script(find_program("pm2"), "kill", **env)


def test_a_tower_service_keeps_its_state_and_shares_none_with_another_port():
    def start():
        port = free_port()
        return run_server([AXUM_APP], port, {"PORT": str(port)})

    def log_in(server):
        return int(server.client.post("/login").headers["RateLimit-Remaining"])

    with start() as production, start() as staging:
        first = log_in(production)
        production.kill()
        start_again(production)
        assert (log_in(production), log_in(staging)) == (first - 1, first)


@pytest.mark.parametrize("name", ["uvicorn with one worker", *mark_slow("node", "gunicorn")])
def test_a_clean_stop_and_the_loss_of_the_segment_lose_nothing(name):
    with serve(name) as server:
        spend_quota_and_start_ban(server.client)
        server.stop()
        remove_segments(server)
        start_again(server)
        assert_quota_and_ban_are_kept(server.client)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gunicorn", "node"])
def test_a_power_failure_loses_nothing_older_than_five_seconds(name):
    with serve(name) as server:
        spend_quota_and_start_ban(server.client)
        time.sleep(5)
        server.kill()
        remove_segments(server)
        start_again(server)
        assert_quota_and_ban_are_kept(server.client)


DAMAGES = {
    "truncated": lambda content: content[: len(content) // 2],
    "corrupt": lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_state_file_is_set_aside_with_an_error(damage, state_directory):
    with serve("uvicorn with one worker", TIDEGATE_STATE_DIRECTORY=str(state_directory)) as server:
        spend_quota_and_start_ban(server.client)
        server.stop()
        remove_segments(server)
        [state_file] = state_directory.glob("*.tidegate")
        damaged_content = DAMAGES[damage](state_file.read_bytes())
        state_file.write_bytes(damaged_content)
        start_again(server)
        # The records before the damage are restored, and their number depends on timing.
        assert 9996 <= get_remaining(server.client) <= 9999
        [error] = [line for line in server.output().splitlines() if "ERROR:tidegate" in line]
        assert state_file.name in error
        others = [path for path in state_directory.iterdir() if path != state_file]
        assert damaged_content in [path.read_bytes() for path in others]


@pytest.mark.parametrize(("options", "expected"), [('{"name": "shop"}', 9998), ("{}", 9999)])
def test_only_an_application_name_carries_state_to_another_directory(options, expected, tmp_path):
    port = free_port()

    def start(release):
        (tmp_path / release).mkdir()
        (tmp_path / release / "app.cjs").write_text(f"require({str(ROOT / EXPRESS)!r})")
        env = {"PORT": str(port), "GATE_OPTIONS": options}
        return run_server(["node", "app.cjs"], port, env, tmp_path / release)

    with start("release-1") as old:
        assert get_remaining(old.client) == 9999
        old.stop()
        with start("release-2") as new:
            assert get_remaining(new.client) == expected


def test_a_tower_service_on_port_zero_leaves_a_bounded_number_of_segments():
    def list_segments():
        return set(Path("/dev/shm").glob("tidegate-*@example.*"))

    earlier_segments = list_segments()
    env = {**os.environ, "PORT": "0", "TIDEGATE_TESTING": "0"}
    try:
        for _ in range(20):
            with subprocess.Popen(AXUM_APP, env=env, stdout=subprocess.PIPE) as process:
                try:
                    port = int(process.stdout.readline().rpartition(b":")[2])
                    assert Client(port).post("/login").status == 200
                finally:
                    process.kill()
        assert 1 <= len(list_segments() - earlier_segments) <= 17
    finally:
        for segment in list_segments() - earlier_segments:
            segment.unlink()


VERSION_1_FIXTURE = ROOT / "crates/tidegate/tests/shm/fixtures/segment-1.bin"
# In the fixture, the key "41" has used 42 of its 1,000.
READ_FIXTURE_KEY = """
from tidegate import Limiter

def app(environ, start_response):
    start_response("200 OK", [])
    return [b"%d" % Limiter("1000/day", name="other").peek("41", 7_000_000_001).remaining]
"""


def test_the_version_1_segment_of_a_running_master_is_imported(tmp_path):
    """As after an upgrade of the package and a HUP, which keeps the master."""
    (tmp_path / "shop.py").write_text(READ_FIXTURE_KEY)
    port = free_port()
    with run_server(["gunicorn", f"-b127.0.0.1:{port}", "shop:app"], port, {}, tmp_path) as server:
        pid = server.process.pid
        start_time = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
        master = f"{os.stat('/proc/self/ns/pid').st_ino}.{pid}.{start_time}"
        name = f"auto@{master}.{hashlib.sha256().hexdigest()[:16]}"
        old_segment = Path(f"/dev/shm/tidegate-v1-{os.geteuid()}-{name}")
        try:
            old_segment.touch(0o600)
            old_segment.write_bytes(VERSION_1_FIXTURE.read_bytes())
            assert server.client.get("/").text == "958"
        finally:
            old_segment.unlink(missing_ok=True)
