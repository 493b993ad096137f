"""Runs the benchmark crate, which prints each row as a line of JSON."""

import json
import subprocess
from collections.abc import Iterator

from benches.method import QUICK, require
from benches.rows import Row
from tests.support import ROOT


def measure() -> Iterator[Row]:
    command = ["cargo", "run", "--quiet", "--release", "-p", "tidegate-bench"]
    arguments = ["--", "--quick"] if QUICK else []
    with subprocess.Popen(command + arguments, cwd=ROOT, stdout=subprocess.PIPE, text=True) as run:
        for line in run.stdout or ():
            if line.startswith("{"):
                yield Row(**json.loads(line))
            else:
                print(line, end="")
    require(run.returncode == 0, "the Rust benchmark failed")
