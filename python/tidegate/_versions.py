"""The oldest supported version of each framework."""

import re
from importlib.metadata import PackageNotFoundError, version

# `make proofs` tests exactly these: keep them equal to the `oldest` group in pyproject.toml.
MIN_VERSIONS = {
    "aiohttp": (3, 9),
    "django": (4, 2),
    "django-ninja": (1, 1),
    "djangorestframework": (3, 14),
    "fastapi": (0, 109),
    "flask": (2, 3),
}


def require_min_version(distribution: str) -> None:
    """Raises `ImportError` if the installed `distribution` is older than its minimum."""
    try:
        installed = version(distribution)
    except PackageNotFoundError:  # A frozen application may ship without package metadata.
        return
    minimum = MIN_VERSIONS[distribution]
    if tuple(map(int, re.findall(r"\d+", installed)[:2])) < minimum:
        raise ImportError(
            f"Tidegate needs {distribution} {minimum[0]}.{minimum[1]} or later, "
            f"but {installed} is installed; upgrade {distribution}"
        )
