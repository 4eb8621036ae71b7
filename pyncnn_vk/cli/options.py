"""The arguments that several commands share, and the parsing of their values."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, cast

import typer

from pyncnn_vk.errors import InputError
from pyncnn_vk.net import Net
from pyncnn_vk.runtime import interface

Model = Annotated[Path, typer.Argument(metavar="MODEL.param", help="The model's graph.")]
Weights = Annotated[
    Path | None, typer.Option("--bin", help="The model's weights. Default: the .bin beside the .param.")
]
Device = Annotated[
    str, typer.Option(help="auto, vulkan, cpu, or a device's index or part of its name (see `devices`).")
]
Precision = Annotated[str, typer.Option(help="auto (fp16 on hardware that has it), fp32 or fp16.")]
Blobs = Annotated[
    list[str] | None,
    typer.Option("--blob", metavar="NAME", help="A blob to extract; repeatable. Default: all outputs."),
]


def load_net(model: Path, weights: Path | bytes | None, device: str, precision: str) -> Net:
    chosen = int(device) if device.isdecimal() else device
    # Net.load checks the precision, so the list of them stays in one place.
    return Net.load(model, weights, device=chosen, precision=cast(interface.Precision, precision))


def parse_extents(text: str, option: str) -> tuple[int, ...]:
    """`3,224,224` or `3x224x224` as a tuple."""
    if not re.fullmatch(r"[1-9][0-9]{0,8}([x,][1-9][0-9]{0,8})*", text):
        raise InputError(f"{option} takes positive whole numbers joined by 'x' or ',', not '{text}'")
    return tuple(map(int, re.split("[x,]", text)))


def assign_to_inputs(items: Sequence[tuple[str | None, object]], input_names: Sequence[str]) -> list[str]:
    """The blob for each (name, value) item. Those without a name take the free inputs in order."""
    named = [name for name, _ in items if name is not None]
    for name in named:
        if named.count(name) > 1:
            raise InputError(f"'{name}' is given more than once")
    free = [name for name in input_names if name not in named]
    if len(items) - len(named) > len(free):
        raise InputError(f"too many inputs: the model has {len(input_names)} ({', '.join(input_names)})")
    return [free.pop(0) if name is None else name for name, _ in items]
