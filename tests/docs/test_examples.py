"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNERS = {"python": [sys.executable], "js": ["node"]}
SUFFIXES = {"python": "py", "js": "mjs"}
# Fences that hold no code of ours to run.
OTHER_FENCES = {"sh", "text", "http", "json", "nginx", "toml"}


def fences(page):
    return re.findall(r"^```(\S*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, (language, code) in enumerate(fences(page), 1)
    if language in RUNNERS
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_example_runs(language, code, redis_server, tmp_path):
    code = re.sub(r"redis://localhost(:6379)?", f"redis://127.0.0.1:{redis_server.port}", code)
    assert not re.search(r"(redis|valkey)[\w+]*://(?!127\.0\.0\.1)", code), "use redis://localhost"
    # An app's own node_modules, which holds this package and the frameworks.
    modules = tmp_path / "node_modules"
    modules.mkdir()
    (modules / "tidegate").symlink_to(ROOT)
    for package in (ROOT / "node_modules").iterdir():
        (modules / package.name).symlink_to(package)
    script = tmp_path / f"example.{SUFFIXES[language]}"
    script.write_text(code)
    run = subprocess.run(
        [*RUNNERS[language], script], capture_output=True, text=True, timeout=60, check=False
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_other_example_is_a_doc_test_or_not_code(page):
    languages = {language.split(",")[0] for language, _ in fences(page)}
    assert languages <= {"rust", *RUNNERS, *OTHER_FENCES}
    doc_tests = (ROOT / "crates/tidegate/src/manual.rs").read_text()
    assert ("rust" in languages) == (f'/{page.name}"' in doc_tests)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
