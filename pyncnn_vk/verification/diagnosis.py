"""The report of `pyncnn-vk doctor`: facts about the machine, and advice on whatever fails on it."""

import importlib.metadata
import os
import platform
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from .. import gpu
from ..autotune.targets import fast_paths
from ..errors import DeviceError
from ..gpu import api, instance, losses
from ..gpu.advice import driver_advice
from .self_test import HOST_IMPORT, Outcome, self_test, trial_names

_PACKAGES = ("numpy", "pillow", "vulkan", "cffi", "slangpy")
_VARIABLES = ("PYNCNN_VK_", "VK_", "MVK_")


def diagnose(wanted: str | None, progress: Callable[[int, int], None]) -> dict[str, Any]:
    """The report, in JSON's types. `wanted` chooses the device to test. A fact that is missing is None."""
    problems: list[str] = []

    def attempt(step: Callable[[], Any]) -> Any:
        try:
            return step()
        except DeviceError as error:
            problems.append(str(error))
            return None

    loader = attempt(lambda: {"path": api.loader().path, "version": _loader_version()})
    compiler = attempt(lambda: {"path": str(gpu.compiler().path), "version": gpu.compiler().version()})
    devices = (loader and attempt(gpu.list_devices)) or []
    tested = attempt(lambda: gpu.choose_device(wanted)) if devices and compiler else None
    outcomes: list[Outcome] = []
    if tested:
        names = trial_names()
        for outcome in self_test(tested, names):
            outcomes.append(outcome)
            progress(len(outcomes), len(names))
    optional = (HOST_IMPORT, *fast_paths())
    return {
        "system": platform.platform(),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "packages": {name: _version_of(name) for name in _PACKAGES},
        "environment": {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)},
        "loader": loader,
        "compiler": compiler,
        "devices": [asdict(device) | {"recent_losses": losses.remembered(device)} for device in devices],
        "tested_device": tested and tested.index,
        "fast_paths": {o.name: _entry(o) for o in outcomes if o.name in optional},
        "kernels": {o.name: _entry(o) for o in outcomes if o.name not in optional},
        "problems": problems + [_advice(o, o.name in optional) for o in outcomes if o.fault],
        "notes": _notes(devices, outcomes),
    }


def _loader_version() -> str:
    return instance.version_text(instance.loader_version())


def _version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _entry(outcome: Outcome) -> dict[str, Any]:
    problem = outcome.fault and outcome.fault.problem
    return {"status": outcome.status, "passed_in": outcome.passed, "problem": problem}


def _advice(outcome: Outcome, is_optional: bool) -> str:
    assert outcome.fault
    if is_optional:
        meanwhile = "It is switched off, which costs only speed."
    elif outcome.name == "images":
        meanwhile = "Until then keep to storage='buffer'."
    elif "fp32" in outcome.passed:
        meanwhile = "Until then use precision='fp32'."
    else:
        meanwhile = "Until then use another device, or check each model with `pyncnn-vk verify`."
    return f"{outcome.name} failed: {outcome.fault.problem}. {outcome.fault.remedy} {meanwhile}"


def _notes(devices: list[gpu.DeviceInfo], outcomes: list[Outcome]) -> list[str]:
    notes = [
        f"{o.name} was switched off because {o.earlier_fault.problem}. It is now on again."
        for o in outcomes
        if o.earlier_fault and o.passed
    ]
    notes += [
        f"{device.name} was lost lately, so its submissions are shorter."
        for device in devices
        if losses.remembered(device)
    ]
    if devices and all(device.kind == "software" for device in devices):
        notes.append(f"Vulkan offers no GPU here, so models run slowly on the CPU. {driver_advice()}")
    return notes
