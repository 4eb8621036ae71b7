"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parent.parent / "pyncnn_vk"
BASE = {"errors", "capabilities", "limits"}
BELOW_RUNTIME = {"model", "ir", "gpu", "layers", "compiler", "kernels"}
ROOT = "__init__"
FRONT_ENDS = {"cli", "compat", "__main__"}
PARTS = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
# What each part may import besides BASE. `net` and the modules beside it may import all but the front ends.
MAY_IMPORT = {
    "errors": set(),
    "capabilities": set(),
    "limits": set(),
    "model": set(),
    "ir": set(),
    "gpu": set(),
    "layers": {"model", "ir"},
    "compiler": {"ir"},
    "kernels": {"compiler", "ir"},
    "runtime": BELOW_RUNTIME,
    "cli": PARTS - FRONT_ENDS,
    "compat": PARTS - FRONT_ENDS,
    "__main__": {"cli"},
}


def imported_names(path):
    """The dotted name of everything that the file imports, inside functions too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def imports_of(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    return [(path.name, name.split(".")) for path in files for name in imported_names(path)]


def part_of(name):
    return name[1] if len(name) > 1 and name[1] in PARTS else ROOT


@pytest.mark.parametrize("part", sorted(PARTS))
def test_a_part_imports_only_what_is_below_it(part):
    allowed = MAY_IMPORT.get(part, PARTS - FRONT_ENDS - {ROOT}) | BASE | {part}
    own = [(file, name) for file, name in imports_of(part) if name[0] == PACKAGE.name]
    assert [(file, ".".join(name)) for file, name in own if part_of(name) not in allowed] == []


def test_parts_form_no_cycle():
    graph = {
        part: {part_of(name) for _, name in imports_of(part) if name[0] == PACKAGE.name} - {part}
        for part in PARTS
    }
    assert set(TopologicalSorter(graph).static_order()) == PARTS


@pytest.mark.parametrize(("library", "allowed"), [("vulkan", {"gpu"}), ("ncnn", set())])
def test_who_imports_a_library(library, allowed):
    assert {part for part in PARTS if any(name[0] == library for _, name in imports_of(part))} <= allowed
