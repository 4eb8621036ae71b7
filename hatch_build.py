"""Leaves slangpy out of an install from source on a system that it has no wheel for.

The markers in pyproject.toml cannot see the C library, nor safely compare versions of macOS. So on musl,
Android, a glibc before 2.34 or a macOS before 15 they ask for it, and pip would fail. The system's glslang
serves there.
"""

import re
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import sys_tags

# Of the releases that pyproject.toml allows, 0.42 is the last for macOS 15, and 0.43 brings Python 3.14.
_SLANGPY_WHEELS = re.compile(
    r"cp31[0-4]-cp31[0-4]-(win_amd64|macosx_26_0_arm64|manylinux_2_34_(x86_64|aarch64))"
    r"|cp31[0-3]-cp31[0-3]-macosx_15_0_arm64"
)


class OptionalCompiler(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not any(_SLANGPY_WHEELS.fullmatch(str(tag)) for tag in sys_tags()):
            needed = self.metadata.core.dependencies
            needed[:] = [requirement for requirement in needed if not requirement.startswith("slangpy")]
