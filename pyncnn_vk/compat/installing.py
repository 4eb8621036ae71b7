"""Makes `import ncnn` mean this package."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from ..errors import warn

WHEEL_VERSION = "1.0.20261020"  # whose API this package has
_ORIGIN = "pyncnn_vk.compat"


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: ncnn\nVersion: {WHEEL_VERSION}\n"
        return metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class _DistributionFinder:
    """Ultralytics runs pip unless a distribution is named ncnn. A real one is found first."""

    def find_spec(self, *args: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if getattr(context, "name", None) == "ncnn":
            yield _Distribution()


def install() -> None:
    """From now on, `import ncnn` gives pyncnn_vk.compat in this process. No file is changed.

    If the wheel is installed, its pure-Python `ncnn.model_zoo` and `ncnn.utils` stay importable.
    """
    wheel = importlib.util.find_spec("ncnn")
    if wheel and wheel.origin == _ORIGIN:
        return
    imported = [name for name in list(sys.modules) if name.partition(".")[0] == "ncnn"]
    if imported:
        notice = "ncnn was imported before install(), and the modules that imported it go on using the wheel."
        warn(notice)
    for name in imported:
        del sys.modules[name]

    spec = ModuleSpec("ncnn", None, origin=_ORIGIN)
    spec.submodule_search_locations = list((wheel and wheel.submodule_search_locations) or ())
    module = importlib.util.module_from_spec(spec)
    compat = sys.modules[_ORIGIN]
    vars(module).update({name: getattr(compat, name) for name in compat.__all__}, ncnn=module)
    sys.modules["ncnn"] = sys.modules["ncnn.ncnn"] = module
    sys.meta_path.append(_DistributionFinder())
