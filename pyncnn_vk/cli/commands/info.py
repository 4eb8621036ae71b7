"""`pyncnn-vk info`."""

import json
from dataclasses import asdict
from typing import Annotated, Any

from pyncnn_vk import gpu
from pyncnn_vk.cli import options
from pyncnn_vk.cli.parameters import Option
from pyncnn_vk.cli.terminal import format_bytes, format_shape, say, show_table
from pyncnn_vk.errors import DeviceError, InputError, warn
from pyncnn_vk.planning.hints import declared_shape

from ...backends.devices import check_device

_UNKNOWN = "?"


def info(
    model: options.Model,
    shape: options.Shapes = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    blobs: options.BlobNames = None,
    device: options.DeviceName = "auto",
    precision: options.PrecisionName = "auto",
) -> None:
    """Describe a model: its blobs, its layers and the memory that it needs. The .bin is not read.

    \b
    Example:
      pyncnn-vk info model.param --shape 3,224,224
    """
    from pyncnn_vk.inspection import analysis

    settings = options.runtime_options(precision)
    outline, parameters = analysis.load_outline(model)
    for notice in outline.notices:
        warn(notice)
    chosen = _choose_device(device)
    target = analysis.target_of(chosen, settings) if chosen else None
    wanted = blobs or outline.graph.output_names
    try:
        shapes = options.input_shapes(outline, shape or [], wanted)
        found = analysis.analyse(outline, shapes, wanted, target)
    except InputError as error:
        if shape:
            raise
        found = analysis.analyse(outline, None, wanted, target)
        warn(f"Shapes, FLOPs and memory are left out until --shape gives the inputs' shapes: {error}")

    memory = None
    if found.weight_bytes is not None and found.blob_bytes is not None:
        total = found.weight_bytes + found.blob_bytes
        memory = {"weights": found.weight_bytes, "blobs": found.blob_bytes, "total": total}
    report = {
        "device": chosen.name if chosen else "cpu",
        "precision": target.precision.name if target else "fp32",
        "inputs": {
            name: found.shapes.get(name) or declared_shape(outline, name)
            for name in outline.graph.input_names
        },
        "outputs": {name: found.shapes.get(name) for name in wanted},
        "parameters": parameters,
        "flops": found.flops,
        "memory_bytes": memory,
        "layers": [asdict(layer) for layer in found.layers],
    }
    if as_json:
        say(json.dumps(report))
    else:
        _show(report)


def _choose_device(device: str) -> gpu.DeviceInfo | None:
    check_device(device)
    preferred = gpu.preferred_device()
    if device == "cpu" or (device == "auto" and preferred == "cpu"):
        return None
    try:
        return gpu.choose_device(None if device in ("auto", "vulkan") else device)
    except DeviceError as error:
        if device != "auto" or preferred is not None:
            raise
        warn(f"The model would run on NumPy. {error}")
        return None


def _show(report: dict[str, Any]) -> None:
    rows = [
        (
            layer["name"],
            layer["type"],
            ", ".join(dict.fromkeys(map(_shape, layer["shapes"] or [None]))),
            _UNKNOWN if layer["flops"] is None else f"{layer['flops']:,}",
            str(layer["elempack"] or ""),
            layer["runs_on"],
            ",".join(map(str, layer["kernels"])),
        )
        for layer in report["layers"]
    ]
    show_table(("layer", "type", "shape", "FLOPs", "elempack", "runs on", "kernels"), rows)
    say("")
    say(f"Device: {report['device']}, {report['precision']}")
    for role in ("input", "output"):
        for name, shape in report[f"{role}s"].items():
            say(f"{role.capitalize()}: {name} {_shape(shape)}")
    say(f"Parameters: {report['parameters']:,}")
    is_partial = any(layer["flops"] is None for layer in report["layers"])
    scope = f", without the layers marked {_UNKNOWN}" if is_partial else ""
    if report["flops"] is not None:
        say(f"FLOPs: {report['flops']:,}{scope}")
    if report["memory_bytes"]:
        weights, blobs, total = (
            format_bytes(report["memory_bytes"][key]) for key in ("weights", "blobs", "total")
        )
        say(f"Device memory: {total} (weights {weights}, blobs {blobs}){scope}")


def _shape(shape: tuple[int, ...] | None) -> str:
    return _UNKNOWN if shape is None else format_shape(shape)
