"""pip is asked for the shader compiler only where it has a wheel."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging import tags
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent


def asks_for_slangpy(monkeypatch, markers, python, platforms):
    """After the build hook and the markers have had their say."""
    (text,) = re.findall(r'"""(slangpy.*?)"""', (ROOT / "pyproject.toml").read_text("utf-8"), re.S)
    dependencies = [text.replace("\\\n", "")]
    interface = SimpleNamespace(BuildHookInterface=object)  # hatchling is only there during a build
    monkeypatch.setitem(sys.modules, "hatchling.builders.hooks.plugin.interface", interface)
    monkeypatch.setattr(tags, "sys_tags", lambda: tags.cpython_tags(python, [f"cp3{python[1]}"], platforms))
    hook = runpy.run_path(str(ROOT / "hatch_build.py"))["OptionalCompiler"]()
    hook.metadata = SimpleNamespace(core=SimpleNamespace(dependencies=dependencies))
    hook.initialize("standard", {})
    environment = dict(zip(("sys_platform", "platform_machine"), markers.split(), strict=True))
    environment["python_version"] = f"3.{python[1]}"
    return any(Requirement(dependency).marker.evaluate(environment) for dependency in dependencies)


@pytest.mark.parametrize(
    ("markers", "minor", "platforms", "expected"),
    [
        ("win32 AMD64", 10, ["win_amd64"], True),
        ("win32 ARM64", 12, ["win_arm64"], False),
        ("darwin arm64", 13, list(tags.mac_platforms((15, 0), "arm64")), True),
        ("darwin arm64", 14, list(tags.mac_platforms((15, 0), "arm64")), False),
        ("darwin arm64", 14, list(tags.mac_platforms((26, 0), "arm64")), True),
        ("darwin arm64", 12, list(tags.mac_platforms((14, 0), "arm64")), False),
        ("darwin x86_64", 12, list(tags.mac_platforms((15, 0), "x86_64")), False),
        ("linux aarch64", 11, ["manylinux_2_36_aarch64", "manylinux_2_34_aarch64"], True),
        ("linux x86_64", 14, ["manylinux_2_34_x86_64"], True),
        ("linux x86_64", 15, ["manylinux_2_34_x86_64"], False),
        ("linux x86_64", 10, ["manylinux_2_31_x86_64"], False),
        ("linux x86_64", 12, ["musllinux_1_2_x86_64"], False),
        ("linux aarch64", 12, ["linux_aarch64"], False),  # Termux
    ],
)
def test_slangpy_is_asked_for_where_it_has_a_wheel(monkeypatch, markers, minor, platforms, expected):
    assert asks_for_slangpy(monkeypatch, markers, (3, minor), platforms) == expected
