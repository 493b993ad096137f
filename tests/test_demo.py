import re
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.fixture(scope="module")
def sections():
    """What the demo prints about each app."""
    output = subprocess.check_output([sys.executable, "-m", "examples.demo"], cwd=ROOT, text=True)
    return {section.split(",")[0]: section for section in output.strip().split("\n\n")}


@pytest.mark.parametrize("app", ["Flask", "Express"])
def test_demo_shows_five_logins_admitted_then_five_denied(sections, app):
    pattern = r"(\d{3})  RateLimit-Limit: 5  RateLimit-Remaining: (\d)  RateLimit-Reset: \d+(.*)"
    answers = re.findall(pattern, sections[app])
    assert answers[:5] == [("200", remaining, "") for remaining in "43210"]
    assert [(status, "Retry-After" in rest) for status, _, rest in answers[5:]] == [
        ("429", True)
    ] * 5


@pytest.mark.parametrize("app", ["Flask", "Express"])
def test_demo_shows_one_api_key_limited_and_another_served(sections, app):
    admitted, denied = re.search(r"greedy.* (\d+) admitted, (\d+) denied", sections[app]).groups()
    assert int(admitted) >= 20
    assert int(denied) == 50 - int(admitted) > 0
    assert "polite key, 3 requests: 3 admitted, 0 denied" in sections[app]
