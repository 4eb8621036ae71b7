"""`pyncnn-vk doctor`."""

import json
from typing import Annotated, Any

import click

from pyncnn_vk import __version__
from pyncnn_vk.cli.parameters import Option
from pyncnn_vk.cli.terminal import format_bytes, say, show_table
from pyncnn_vk.progress import progress_bar


def doctor(
    device: Annotated[
        str, Option(help="The device to test: its index or part of its name (see `devices`).")
    ] = "auto",
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """Describe this machine for a bug report, and test every kernel against NumPy.

    The test takes up to a minute. The exit status is 1 if anything fails.

    \b
    Example:
      pyncnn-vk doctor --json > report.json
    """
    from pyncnn_vk.verification.diagnosis import diagnose  # late, as it loads the compiler and its templates

    with progress_bar("trials") as progress:
        report = {"version": __version__} | diagnose(
            None if device in ("auto", "vulkan") else device, progress
        )
    if as_json:
        say(json.dumps(report))
    else:
        _show(report)
    if report["problems"]:
        raise click.exceptions.Exit(1)


def _show(report: dict[str, Any]) -> None:
    say(f"pyncnn-vk {report['version']} on {report['python']}, {report['system']}")
    say(
        "Packages: "
        + ", ".join(f"{name} {version or 'missing'}" for name, version in report["packages"].items())
    )
    for name, value in report["environment"].items():
        say(f"Environment: {name}={value}")
    for label, part in (("Vulkan loader", report["loader"]), ("Shader compiler", report["compiler"])):
        say(f"{label}: {part['version']}, {part['path']}" if part else f"{label}: none")
    for device in report["devices"]:
        kind, memory = device["kind"] + ", wrapped" * device["wrapper"], format_bytes(device["memory_bytes"])
        say(
            f"Device {device['index']}: {device['name']} ({kind}), driver {device['driver']}, "
            f"Vulkan {device['api_version']}, {memory}, "
            f"{device['capabilities']['cores']} cores, {device['family']} budgets"
        )
    for heading, key in (("fast path", "fast_paths"), ("kernel", "kernels")):
        if report[key]:
            say("")
            rows = [(name, o["status"], ", ".join(o["passed_in"])) for name, o in report[key].items()]
            show_table((heading, f"on device {report['tested_device']}", "passed in"), rows)
    say("")
    for note in report["notes"]:
        say(f"Note: {note}")
    for problem in report["problems"]:
        say(f"Problem: {' '.join(problem.split())}")
    if not report["problems"]:
        say("Nothing failed.")
    elif report["tested_device"] is not None:
        say("If that does not help, report it with the output of `pyncnn-vk doctor --json`.")
