"""Every layer type is defined, tested and documented."""

import runpy
from pathlib import Path

from pyncnn_vk.layers import layer_types
from pyncnn_vk.model import TYPE_NAMES
from support import harness

TESTS = Path(__file__).resolve().parents[1]


def test_every_type_in_ncnns_list_is_registered():
    assert len(set(TYPE_NAMES)) == 110
    assert set(TYPE_NAMES) - layer_types().keys() == set()


def test_every_registered_type_has_a_test(monkeypatch):
    # Running the modules here makes the result independent of which tests this process collected.
    monkeypatch.setattr(harness, "covered_types", set())
    for path in TESTS.rglob("test_*.py"):
        if path != Path(__file__).resolve() and "covers(" in path.read_text(encoding="utf-8"):
            runpy.run_path(str(path))
    assert harness.covered_types == layer_types().keys()


def test_the_page_of_layers_is_current():
    tool = runpy.run_path(str(TESTS.parent / "tools" / "layer_table.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "run tools/layer_table.py"
