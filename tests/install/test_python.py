"""The Python package installs in each way, and runs on each supported Python."""

import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.install.user import LICENCES, built, readme_example, runtime
from tests.support import ROOT

pytestmark = pytest.mark.release

SIX_LOGINS = """
statuses = [app.test_client().post("/login").status_code for _ in range(6)]
assert statuses == [200] * 5 + [429], statuses
"""


def enter_new_environment(user, python):
    user.run(python, "-m", "venv", "venv")
    user.prefer(user.home / "venv/bin")


def run_readme_example(user):
    user.run("pip", "install", "flask")
    user.run("python", user.write("app.py", readme_example("python") + SIX_LOGINS))
    assert str(user.home) in user.run("python", "-c", "import tidegate; print(tidegate.__file__)")


def run_own_suite(user, with_gevent=True):
    """Runs python/tests against what the user installed, not against python/tidegate."""
    groups = ["--group", "test", "--group", "frameworks"]
    options = ["-q", "-o", "pythonpath=.", "-p", "no:cacheprovider"]
    if with_gevent:
        groups += ["--group", "servers"]
    else:
        groups += ["uvicorn"]
        options += ["-k", "not gevent and not greenlet"]
    user.run("uv", "pip", "install", "--python", user.home / "venv", *groups, cwd=ROOT)
    print(user.run("python", "-m", "pytest", *options, "python/tests", cwd=ROOT))


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_wheel_works_without_rust(user, version):
    user.remove_rust()
    enter_new_environment(user, runtime(f"python-{version}") / "python")
    user.run("pip", "install", "--no-index", built("*-abi3-*.whl"))
    run_readme_example(user)
    run_own_suite(user)


def test_sdist_builds_a_free_threaded_wheel_that_leaves_the_gil_off(user):
    enter_new_environment(user, runtime("python-freethreading-3.14") / "python")
    user.run("pip", "wheel", built("*.tar.gz"))
    (wheel,) = user.home.glob("tidegate-*-cp314t-*.whl")
    user.run("pip", "install", "--no-index", wheel)
    user.run("python", "-c", "import sys, tidegate; assert not sys._is_gil_enabled()")
    run_readme_example(user)
    # A test dependency that asked for the GIL would otherwise get it, and hide any race.
    user.env["PYTHON_GIL"] = "0"
    # The servers, gevent among them, take minutes to compile for this Python.
    run_own_suite(user, with_gevent=False)


def test_pip_installs_from_git(user, git_url):
    enter_new_environment(user, sys.executable)
    user.run("pip", "install", f"git+{git_url}")
    run_readme_example(user)


def test_wheel_and_sdist_carry_licences_and_types():
    with zipfile.ZipFile(built("*.whl")) as wheel, tarfile.open(built("*.tar.gz")) as sdist:
        for paths in (wheel.namelist(), sdist.getnames()):
            assert {Path(path).name for path in paths} >= {*LICENCES, "py.typed", "_native.pyi"}
        assert not [path for path in sdist.getnames() if path.endswith((".so", ".node"))]
