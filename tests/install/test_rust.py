"""The crate works from its package alone, and from git."""

import pytest

from tests.install.user import LICENCES, built, readme_example

pytestmark = pytest.mark.release


def run_readme_example(user, *source):
    app = user.home / "app"
    user.run("cargo", "new", "--vcs", "none", app)
    user.write("app/src/main.rs", readme_example("rust"))
    user.run("cargo", "add", "tidegate", *source, cwd=app)
    user.run("cargo", "run", cwd=app)


def test_packaged_crate_works_alone_and_carries_licences(user):
    user.run("tar", "-xf", built("*.crate"))
    (crate,) = user.home.iterdir()

    assert all("The Tidegate authors" in (crate / name).read_text() for name in LICENCES)
    run_readme_example(user, "--path", crate)


def test_cargo_adds_it_from_git(user, git_url):
    run_readme_example(user, "--git", git_url)
