"""Asks for the packages that cannot be built from source only where they have wheels.

Markers in pyproject.toml say so for Windows and macOS. On Linux it depends on the C library, which no marker
can see, so an install from source looks at the machine. An sdist, and so the wheel that `python -m build`
makes of it, goes without them there, and installs anywhere.
"""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import sys_tags


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        platforms = {tag.platform for tag in sys_tags()}
        metadata["dependencies"] = self.config["dependencies"] + [
            requirement
            for kind, requirement in self.config["linux"].items()
            if platforms & {f"{kind}_x86_64", f"{kind}_aarch64"}
        ]


class PortableSdist(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        needed = self.metadata.core.dependencies
        needed[:] = [requirement for requirement in needed if "sys_platform == 'linux'" not in requirement]
