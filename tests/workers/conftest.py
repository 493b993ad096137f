import os
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import ROOT


@pytest.fixture(autouse=True)
def _import_path(monkeypatch):
    """Lets the processes that a test starts import the apps and the package."""
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}{os.pathsep}{ROOT / 'python'}")


@pytest.fixture
def segment():
    """The `url` and `path` of a segment that does not exist yet, removed after the test."""
    name = f"test-{uuid.uuid4().hex}"
    path = Path(f"/dev/shm/tidegate-v2-{os.geteuid()}-{name}")
    yield SimpleNamespace(url=f"shm://{name}", path=path)
    path.unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    """The state directory of the scripts that a test runs. It does not exist yet."""
    directory = tmp_path / "state"
    monkeypatch.setenv("TIDEGATE_STATE_DIRECTORY", str(directory))
    return directory


@pytest.fixture
def project(tmp_path):
    """A project `directory` with a unique `name`, whose segments are removed after the test."""
    name = f"project-{uuid.uuid4().hex[:12]}"
    directory = tmp_path / name
    (directory / "node_modules").mkdir(parents=True)
    (directory / "node_modules/tidegate").symlink_to(ROOT)

    def list_segments():
        return sorted(Path("/dev/shm").glob(f"tidegate-*@{name}.*"))

    yield SimpleNamespace(name=name, directory=directory, list_segments=list_segments)
    for path in list_segments():
        path.unlink(missing_ok=True)
