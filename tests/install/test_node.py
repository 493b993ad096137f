"""The Node package installs in each way, and runs on each supported Node."""

import json

import pytest

from tests.install.user import LICENCES, built, readme_example, runtime
from tests.support import ROOT

pytestmark = pytest.mark.release

SIX_LOGINS = """
import assert from "node:assert/strict";

const server = app.listen(0, "127.0.0.1", async () => {
  const url = `http://127.0.0.1:${server.address().port}/login`;
  for (const status of [200, 200, 200, 200, 200, 429]) {
    assert.equal((await fetch(url, { method: "POST" })).status, status);
  }
  server.close();
});
"""


def install(user, *arguments):
    user.write("package.json", "{}")
    user.run("npm", "install", "--no-audit", *arguments)


def run_readme_example(user):
    user.run("node", user.write("app.mjs", readme_example("js") + SIX_LOGINS))


@pytest.mark.parametrize("version", ["20", "24", "26"])
def test_tarball_works_without_rust_or_scripts(user, version):
    user.remove_rust()
    user.prefer(runtime(f"nodejs-{version}"))
    assert user.run("node", "--version").startswith(f"v{version}.")
    install(user, "--ignore-scripts", built("*.tgz"), "express")
    run_readme_example(user)
    # Packing built the checkout's own copy, which is what this suite loads.
    print(user.run("npm", "test", cwd=ROOT)[-200:])


def test_tarball_carries_licences_and_asks_for_no_script(user):
    user.remove_rust()
    install(user, built("*.tgz"))

    assert {path.name for path in (user.home / "node_modules/tidegate").iterdir()} >= LICENCES
    lock = json.loads((user.home / "package-lock.json").read_text())
    assert "hasInstallScript" not in lock["packages"]["node_modules/tidegate"]


def test_unsupported_platform_is_told_what_to_do(user):
    install(user, built("*.tgz"))
    on_s390x = 'Object.defineProperty(process, "arch", { value: "s390x" }); require("tidegate")'
    message = user.attempt("node", "-e", on_s390x).stderr

    assert "no native library that works on linux-s390x" in message
    assert "install Rust, run `npm pack`" in message


def test_main_package_finds_the_package_of_its_platform(user):
    platform = user.run("node", "-p", "`${process.platform}-${process.arch}`").strip()
    library = f"node/tidegate.{platform}.node"
    user.run("node", "scripts/pack-platform.mjs", platform, library, user.home, cwd=ROOT)
    # Offline, because the other platforms' packages are on no registry.
    install(user, "--offline", *user.home.glob("*.tgz"))

    assert not list((user.home / "node_modules/tidegate").rglob("*.node"))
    user.run("node", "-e", 'assert(new (require("tidegate").Limiter)("1/s").isAllowed("key"))')


def test_npm_installs_from_git(user, git_url):
    install(user, f"git+{git_url}", "express")
    run_readme_example(user)


def test_git_install_without_rust_says_that_it_needs_rust(user, git_url):
    user.remove_rust()
    user.write("package.json", "{}")
    done = user.attempt("npm", "install", "--no-audit", f"git+{git_url}")

    assert done.returncode != 0
    assert "needs Rust: install it" in done.stderr
