import shutil

import pytest

from tests.install.user import User
from tests.support import ROOT


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture(scope="session")
def git_url(tmp_path_factory):
    """A repository of the tree as it is now, committed or not: what `make dist` was built from."""
    author = User(tmp_path_factory.mktemp("repository"))
    listed = author.run("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
    for name in filter(None, listed.split("\0")):
        if (ROOT / name).exists():
            (author.home / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, author.home / name, follow_symlinks=False)
    author.run("git", "init")
    author.run("git", "add", "--all")
    author.run("git", "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "x")
    return author.home.as_uri()
