"""Imports in the core go one way."""

import re
from graphlib import TopologicalSorter

import pytest

from tests.support import ROOT

SOURCE = ROOT / "crates/tidegate/src"


def expand_paths(text):
    """Every `a::b` path in Rust source, with the groups of `use` declarations expanded."""
    text = re.sub(r"//.*", "", text).split("#[cfg(test)]\nmod tests")[0]
    group = re.compile(r"([\w:]*)::\{([^{}]*)\}")
    while group.search(text):
        text = group.sub(lambda m: ", ".join(f"{m[1]}::{n.strip()}" for n in m[2].split(",")), text)
    return [path.split("::") for path in re.findall(r"\w+(?:::\w+)+", text)]


def build_import_graph(directory):
    """For each child module of `directory`, the siblings that it imports."""
    parent = list(directory.relative_to(SOURCE).parts)
    root_file = directory / ("mod.rs" if parent else "lib.rs")
    modules = {path.stem for path in directory.iterdir() if path != root_file}
    exports = {path[-1]: path[0] for path in expand_paths(root_file.read_text())}
    graph = {module: set() for module in modules}
    for file in set(directory.rglob("*.rs")) - {root_file}:
        own = [part for part in file.relative_to(SOURCE).with_suffix("").parts if part != "mod"]
        for path in expand_paths(file.read_text()):
            depth = path.count("super")
            if path[0] not in ("crate", "super"):
                continue
            absolute = own[:-depth] + path[depth:] if depth else path[1:]
            if absolute[: len(parent)] == parent and len(absolute) > len(parent):
                name = absolute[len(parent)]
                imported = name if name in modules else exports.get(name)
                graph[own[len(parent)]] |= {imported} & modules - {own[len(parent)]}
    return graph


@pytest.mark.parametrize(
    ("directory", "importer", "imported"), [(".", "limiter", "store"), ("store", "shm", "local")]
)
def test_modules_have_no_import_cycle(directory, importer, imported):
    graph = build_import_graph(SOURCE / directory)
    order = list(TopologicalSorter(graph).static_order())
    assert imported in graph[importer]
    assert order.index(imported) < order.index(importer)
