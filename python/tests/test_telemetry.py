import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

ADAPTERS = ["flask", "django", "django_asgi", "fastapi", "wsgi", "asgi", "aiohttp"]


# The Makefile gives OpenTelemetry its own environment, as its instrumentation pins its API.
INTERPRETERS = {"sentry": sys.executable, "opentelemetry": ROOT / ".tools/opentelemetry/bin/python"}


@pytest.mark.parametrize("tool", INTERPRETERS)
def test_each_adapter_limits_and_is_traced_with_no_error(tool):
    env = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    command = [INTERPRETERS[tool], Path(__file__).with_name("telemetry_apps.py"), tool]
    process = subprocess.run(command, env=env, capture_output=True, text=True, timeout=150)
    assert process.returncode == 0, process.stderr
    statuses, trace_count, error_count = [200, 200, 429], 3, 0
    expected = {adapter: [statuses, trace_count, error_count] for adapter in ADAPTERS}
    assert json.loads(process.stdout) == expected
