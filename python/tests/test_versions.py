"""The minimum version of each framework."""

import re

import pytest

from tests.support import ROOT
from tidegate._versions import MIN_VERSIONS


@pytest.mark.parametrize(
    ("module", "distribution", "installed", "minimum"),
    [
        ("flask", "flask", "2.2.5", "2.3"),
        ("django", "django", "4.1.13", "4.2"),
        ("fastapi", "fastapi", "0.108.0", "0.109"),
        ("aiohttp", "aiohttp", "3.8.6", "3.9"),
    ],
)
def test_an_older_framework_is_an_error_at_import(
    module, distribution, installed, minimum, tmp_path, run_python
):
    metadata = tmp_path / f"{distribution}-{installed}.dist-info/METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Name: {distribution}\nVersion: {installed}\n")
    script = f"""
        import sys
        sys.path.insert(0, options)
        try:
            import tidegate.{module}
        except ImportError as error:
            print(error)
    """
    message = run_python(script, str(tmp_path)).stdout
    assert f"needs {distribution} {minimum} or later, but {installed} is installed" in message


def test_the_proofs_install_exactly_the_minimum_versions():
    pins = re.findall(
        r'"([a-z-]+)(?:\[\w+\])?==(\d+)\.(\d+)\.0"', (ROOT / "pyproject.toml").read_text()
    )
    versions = {name: (int(major), int(minor)) for name, major, minor in pins}
    assert {name: versions[name] for name in MIN_VERSIONS} == MIN_VERSIONS
