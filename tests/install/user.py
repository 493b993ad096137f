"""Someone who has an empty directory outside the checkout, and what `make dist` built."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.docs.test_examples import fences
from tests.support import ROOT

LICENCES = {"LICENSE-MIT", "LICENSE-APACHE"}


def built(pattern):
    """The one file in dist/ that matches."""
    (path,) = (ROOT / "dist").glob(pattern)
    return path


def runtime(name):
    """The directory of programs of a Python or Node that `make install-matrix` installed."""
    return ROOT / ".tools" / name / "bin"


def readme_example(language):
    (code,) = [code for fence, code in fences(ROOT / "README.md") if fence == language]
    return code


class User:
    def __init__(self, home):
        self.home = home
        self.env = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHON", "PYO3_", "NODE_PATH", "VIRTUAL_ENV", "GIT_", "MAKE"))
        }
        # Builds from source are not optimised, and share dependencies: each would take minutes.
        self.env |= {"MATURIN_PEP517_ARGS": "--profile dev", "TIDEGATE_PROFILE": "dev"}
        self.env.setdefault("CARGO_TARGET_DIR", str(ROOT / "target"))

    def prefer(self, directory):
        self.env["PATH"] = f"{directory}{os.pathsep}{self.env['PATH']}"

    def remove_rust(self):
        directories = self.env["PATH"].split(os.pathsep)
        self.env["PATH"] = os.pathsep.join(
            directory
            for directory in directories
            if not any(shutil.which(name, path=directory) for name in ("cargo", "rustc"))
        )

    def write(self, name, text):
        path = Path(self.home, name)
        path.write_text(text)
        return path

    def attempt(self, *command, cwd=None):
        words, cwd = [str(word) for word in command], cwd or self.home
        return subprocess.run(words, cwd=cwd, env=self.env, capture_output=True, text=True)

    def run(self, *command, cwd=None):
        """What a command printed. It has to succeed."""
        done = self.attempt(*command, cwd=cwd)
        assert done.returncode == 0, f"{done.args}\n{done.stdout}\n{done.stderr}"
        return done.stdout
