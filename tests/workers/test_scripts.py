"""What `auto` chooses in a process that is not a server with a fixed address."""

import sys

import pytest

from tests.workers.servers import run_script

SCRIPTS = {
    "python": (
        [sys.executable, "main.py"],
        """import os, tidegate
clock = (lambda: 1.8e9) if "CLOCK" in os.environ else None
limiter = tidegate.Limiter(os.environ["RULE"], name=os.environ.get("LIMIT_NAME"), clock=clock)
print(limiter.hit("key").remaining, limiter.stats().store)""",
    ),
    "node": (
        ["node", "main.cjs"],
        """const { RULE, LIMIT_NAME: name, CLOCK } = process.env;
const clock = CLOCK ? () => 1.8e12 : undefined;
const limiter = new (require("tidegate").Limiter)(RULE, { name, clock });
console.log(`${limiter.hit("key").remaining} ${limiter.stats().store}`);""",
    ),
}


@pytest.fixture(params=SCRIPTS)
def run_limiter(request, project):
    """Hits a limiter in a new process, and returns what remains and the kind of store."""
    command, source = SCRIPTS[request.param]
    (project.directory / command[1]).write_text(source)

    def run(rule, name="quota", **env):
        return run_script(*command, cwd=project.directory, RULE=rule, LIMIT_NAME=name, **env)

    return run


@pytest.mark.parametrize("rule", ["10/day", "10/year calendar", "1000/s; 10/week"])
def test_a_named_long_lived_limiter_keeps_its_state(rule, run_limiter, project):
    assert [run_limiter(rule) for _ in range(2)] == ["9 shm", "8 shm"]
    [segment] = project.list_segments()
    segment.unlink()
    assert run_limiter(rule) == "7 shm"


@pytest.mark.parametrize(
    ("rule", "options"), [("10/23h", {}), ("10/day", {"name": None}), ("10/day", {"CLOCK": 1})]
)
def test_any_other_limiter_uses_memory(rule, options, run_limiter, project, state_directory):
    assert run_limiter(rule, **options) == "9 memory"
    assert (project.list_segments(), state_directory.exists()) == ([], False)


def test_tidegate_store_replaces_auto_for_a_named_limiter_only(run_limiter, segment):
    outputs = [
        run_limiter("10/hour", name, TIDEGATE_STORE=segment.url) for name in ("a", "a", None)
    ]
    assert outputs == ["9 shm", "8 shm", "9 memory"]


def test_the_state_directory_is_tidegates_else_systemds_else_the_users(run_limiter, project):
    directories = {
        "TIDEGATE_STATE_DIRECTORY": project.directory / "own",
        "STATE_DIRECTORY": project.directory / "systemd",
        "XDG_STATE_HOME": project.directory / "user",
    }
    for variable, directory in list(directories.items()):
        run_limiter("10/day", **directories)
        [state_file] = project.directory.rglob("*.tidegate")
        assert directory in state_file.parents
        assert state_file.name.startswith(f"{project.name}.")
        for path in [state_file, *project.list_segments()]:
            path.unlink()
        directories[variable] = None


def test_another_applications_expired_files_are_removed_and_its_live_ones_stay(
    project, state_directory
):
    def list_files():
        return {*project.list_segments(), *state_directory.glob("*.tidegate")}

    def run_application(script, call):
        """Returns the files that it created."""
        earlier_files = list_files()
        source = f'import tidegate; tidegate.Limiter("10/day", name="a").{call}'
        (project.directory / script).write_text(source)
        run_script(sys.executable, script, cwd=project.directory)
        return sorted(list_files() - earlier_files, key=lambda path: path.suffix == ".tidegate")

    live_segment, live_state_file = run_application("main.py", 'hit("key")')
    lost_segment, expired_state_file = run_application("app.py", 'hit("key", 1e9)')
    lost_segment.unlink()
    [empty_segment] = run_application("server.py", 'peek("key")')
    assert (expired_state_file.exists(), live_segment.exists()) == (False, True)
    live_segment.unlink()
    run_application("index.py", 'peek("key")')
    assert (empty_segment.exists(), live_state_file.exists()) == (False, True)


def test_an_unwritable_state_directory_is_one_error(project, capfd):
    script = project.directory / "main.py"
    script.write_text(SCRIPTS["python"][1])
    env = {"RULE": "10/day", "LIMIT_NAME": "a", "TIDEGATE_STATE_DIRECTORY": script / "state"}
    assert run_script(sys.executable, script, **env) == "9 shm"
    assert capfd.readouterr().err.count("set TIDEGATE_STATE_DIRECTORY") == 1


def test_scripts_with_one_tidegate_application_share_a_count(project):
    outputs = []
    for command, source in SCRIPTS.values():
        (project.directory / command[1]).write_text(source)
        env = {"RULE": "10/hour", "LIMIT_NAME": "a", "TIDEGATE_APPLICATION": project.name}
        outputs.append(run_script(*command, cwd=project.directory, **env))
    assert outputs == ["9 shm", "8 shm"]


NOT_SERVED = {
    "test client": """
import flask, tidegate, tidegate.flask
app = flask.Flask("app")
gate = tidegate.flask.Gate(app, limits=[tidegate.Limit("10/day")])
quota = tidegate.Limiter("10/day", name="quota")
app.get("/")(lambda: str(quota.hit("key").remaining))
assert app.test_client().get("/").text == "9"
print(*{gate.stats().store, quota.stats().store})
""",
    "metrics port": """
import prometheus_client, tidegate, tests.support
prometheus_client.start_http_server(tests.support.free_port(), "127.0.0.1")
print(tidegate.Limiter("10/hour", name="a").stats().store)
""",
    "port 0": """
import threading, time, tidegate, uvicorn
server = uvicorn.Server(uvicorn.Config(lambda *args: None, port=0, lifespan="off"))
threading.Thread(target=server.run, daemon=True).start()
while not server.started:
    time.sleep(0.01)
print(tidegate.Limiter("10/hour", name="a").stats().store)
""",
}


@pytest.mark.parametrize("case", NOT_SERVED)
def test_a_python_process_with_no_fixed_service_address_uses_memory(case, state_directory):
    assert run_script(sys.executable, "-c", NOT_SERVED[case]) == "memory"
    assert not state_directory.exists()


def test_a_node_server_on_port_zero_uses_memory_even_with_an_inspector():
    script = """const { Limiter } = require("tidegate");
    const server = require("node:http").createServer().listen(0, "127.0.0.1", () => {
      console.log(new Limiter("10/hour", { name: "a" }).stats().store);
      server.close();
    });"""
    assert run_script("node", "--inspect=127.0.0.1:0", "-e", script) == "memory"
