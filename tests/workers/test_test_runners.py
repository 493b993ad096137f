"""A user's test suite starts from zero each time, and saves nothing."""

import sys

import pytest

from tests.support import ROOT
from tests.workers.servers import mark_slow, run_script

# Each suite uses a daily quota itself, and in a child process that cannot see the runner's code.
PYTHON_CHILD = 'import tidegate; print(tidegate.Limiter("10/day", name="a").hit("key").remaining)'
PYTHON_SUITE = """
import subprocess, sys, unittest, tidegate

class QuotaTest(unittest.TestCase):
    def test_quota(self):
        for _ in range(2):
            assert tidegate.Limiter("10/day", name="a").hit("key").remaining == 9
            assert subprocess.check_output([sys.executable, "main.py"]) == b"9\\n"
        open("runs", "a").write("x")
"""
MANAGE = """
from django.conf import settings
from django.core.management import execute_from_command_line
settings.configure()
execute_from_command_line()
"""
NODE_CHILD = """const { Limiter } = require("tidegate");
process.stdout.write(String(new Limiter("10/day", { name: "a" }).hit("key").remaining));"""
NODE_SUITE = """
const assert = require("node:assert");
const { Limiter } = require("tidegate");

(globalThis.it ?? require("node:test"))("quota", () => {
  for (let run = 0; run < 2; run++) {
    assert.equal(new Limiter("10/day", { name: "a" }).hit("key").remaining, 9);
    assert.equal(require("node:child_process").execFileSync(process.execPath, ["main.cjs"]), "9");
  }
  require("node:fs").appendFileSync("runs", "x");
});
"""
FILES = {
    "main.py": PYTHON_CHILD,
    "test_quota.py": PYTHON_SUITE,
    "manage.py": MANAGE,
    "main.cjs": NODE_CHILD,
    "quota.test.cjs": NODE_SUITE,
    "package.json": "{}",
}

NODE_RUNNERS = ROOT / ".tools/test-runners/node_modules/.bin"
QUICK_COMMANDS = {
    "pytest": [sys.executable, "-m", "pytest"],
    "unittest": [sys.executable, "-m", "unittest"],
    "django": [sys.executable, "manage.py", "test"],
    "node --test": ["node", "--test", "quota.test.cjs"],
}
SLOW_COMMANDS = {
    "jest": [NODE_RUNNERS / "jest", "--no-cache", "--testRegex=test.cjs$"],
    "vitest": [NODE_RUNNERS / "vitest", "run", "--globals"],
    "vitest threads": [NODE_RUNNERS / "vitest", "run", "--globals", "--pool=threads"],
    "mocha": [NODE_RUNNERS / "mocha", "quota.test.cjs"],
}


@pytest.mark.parametrize("runner", [*QUICK_COMMANDS, *mark_slow(*SLOW_COMMANDS)])
def test_a_suite_starts_from_zero_and_leaves_nothing(runner, project, state_directory):
    for name, content in FILES.items():
        (project.directory / name).write_text(content)
    for _ in range(2):
        run_script(*(QUICK_COMMANDS | SLOW_COMMANDS)[runner], cwd=project.directory)
    assert (project.directory / "runs").read_text() == "xx"
    assert (project.list_segments(), state_directory.exists()) == ([], False)


def test_the_same_child_process_keeps_its_quota_outside_a_suite(project):
    (project.directory / "main.py").write_text(PYTHON_CHILD)
    outputs = [run_script(sys.executable, "main.py", cwd=project.directory) for _ in range(2)]
    assert outputs == ["9", "8"]
