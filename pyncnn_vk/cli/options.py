"""The arguments that several commands share, and the parsing of their values."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, cast, get_args

from pyncnn_vk.bundle import bundled
from pyncnn_vk.catalogue import catalogue, fetch, suggestion
from pyncnn_vk.cli.parameters import Argument, Option
from pyncnn_vk.cluster import LOCAL_RAY
from pyncnn_vk.errors import InputError
from pyncnn_vk.layers.loading.loader import LoadedModel
from pyncnn_vk.model import sibling_weights
from pyncnn_vk.net import Net
from pyncnn_vk.options import Options, Precision, StorageMode
from pyncnn_vk.planning.checks import check_blob_names
from pyncnn_vk.planning.hints import declared_shape, suggested_shape

_MOST_SUGGESTIONS = 8
_RAY_ADDRESS = re.compile(rf"auto|{LOCAL_RAY}|\w+://.+|[^/\\-][^/\\]*:\d+")


def input_path(argument: str | Path) -> Path:
    """`bundled:NAME` is a file that comes with the package."""
    prefix, colon, name = str(argument).partition(":")
    return bundled(name) if (prefix, colon) == ("bundled", ":") else Path(argument)


def model_path(argument: str | Path) -> Path:
    """The .param that an argument names. A name from the catalogue is downloaded, unless a file has it."""
    path, name = input_path(argument), str(argument)
    if name in catalogue():
        own = path, Path(f"{name}.param"), path / f"{Path(catalogue()[name].source).name}.param"
        return next(filter(Path.is_file, own), None) or fetch(name)
    if name == path.name and not path.exists() and ".param" not in name.lower():
        raise InputError(f"there is no file {name}, and no model of that name. {suggestion(name)}")
    return path


Model = Annotated[
    Path,
    Argument(
        metavar="MODEL",
        callback=model_path,
        help="A .param file, a name from `pyncnn-vk models`, or bundled:upscale2x.param.",
    ),
]
Weights = Annotated[
    Path | None, Option("--bin", help="The model's weights. Default: the .bin beside the .param.")
]
AllowUnusedWeights = Annotated[
    bool, Option("--allow-unused-weights", help="Run a .param whose last layers were cut off.")
]
Tune = Annotated[
    bool,
    Option("--tune", help="First time the kernels for up to a minute. Later runs use the winners."),
]
DeviceName = Annotated[
    str, Option(help="auto, vulkan, cpu, or a device's index or part of its name (see `devices`).")
]
PrecisionName = Annotated[
    str,
    Option(help=f"{', '.join(get_args(Precision))}. auto is fp16 on hardware that has it."),
]
StorageName = Annotated[
    str, Option(help=f"Where blobs live on the device: {' or '.join(get_args(StorageMode))}.")
]
BlobNames = Annotated[
    list[str] | None,
    Option("--blob", metavar="NAME", help="A blob to extract; repeatable. Default: all outputs."),
]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="[NAME=]C,H,W",
        help="An input's shape; repeatable. Default: what its Input layer says.",
    ),
]
Mean = Annotated[str | None, Option(metavar="A[,B,C]", help="Subtracted from the pixels, which are 0..255.")]
Norm = Annotated[
    str | None,
    Option(metavar="A[,B,C]", help="Then multiplies them. With neither, pictures become 0..1."),
]
Bgr = Annotated[bool, Option("--bgr", help="The model's channels are blue, green, red.")]
Gray = Annotated[bool, Option("--gray", help="Feed pictures as one channel.")]
PictureSize = Annotated[
    str | None, Option(metavar="WxH", help="Resize pictures; 'model' is the size in the Input layer.")
]
Format = Annotated[
    str | None,
    Option("--format", metavar="TYPE", help="For a folder: the outputs' file type, such as png or jpg."),
]
Ray = Annotated[
    str | None,
    Option(
        metavar="[ADDRESS]",
        help="For a folder or a video: a worker on each GPU here, or of the Ray at HOST:PORT or auto.",
    ),
]
Workers = Annotated[
    int | None, Option(min=1, metavar="N", help="With --ray: how many. Default: one to a GPU.")
]


def with_ray_address(arguments: Sequence[str]) -> list[str]:
    """Gives a bare --ray its value, so that an input after it is not taken for an address."""
    return [
        f"--ray={LOCAL_RAY}" if word == "--ray" and not _RAY_ADDRESS.fullmatch(following) else word
        for word, following in zip(arguments, [*arguments[1:], ""], strict=False)
    ]


def model_files(model: Path, weights: Path | None) -> list[Path]:
    return [model, weights or sibling_weights(model)]


def runtime_options(precision: str, storage: str = "buffer") -> Options:
    """Making them checks the values."""
    return Options(cast(Precision, precision), storage=cast(StorageMode, storage))


def load_net(
    model: Path,
    weights: Path | bytes | None,
    device: str,
    precision: str,
    storage: str,
    allow_unused_weights: bool,
    tune: bool = False,
) -> Net:
    chosen = int(device) if device.isdecimal() else device
    checked = runtime_options(precision, storage)
    return Net.load(
        model,
        weights,
        device=chosen,
        precision=checked.precision,
        storage=checked.storage,
        allow_unused_weights=allow_unused_weights,
        tune=tune,
    )


def parse_extents(text: str, option: str) -> tuple[int, ...]:
    """`3,224,224` or `3x224x224` as a tuple."""
    if not re.fullmatch(r"[1-9][0-9]{0,8}([x,][1-9][0-9]{0,8})*", text):
        raise InputError(f"{option} takes positive whole numbers joined by 'x' or ',', not '{text}'")
    return tuple(map(int, re.split("[x,]", text)))


def input_shapes(
    model: LoadedModel, arguments: Sequence[str], wanted: Sequence[str]
) -> dict[str, tuple[int, ...]]:
    """The values of --shape, and the file's own for other inputs that `wanted` needs. Caches stay unfed."""
    graph = model.graph
    given = []
    for argument in arguments:
        name, _, extents = argument.rpartition("=")
        given.append((name or None, parse_extents(extents, "--shape")))
    names = assign_to_inputs(given, graph.input_names)
    shapes = {name: extents for name, (_, extents) in zip(names, given, strict=True)}
    check_blob_names(graph, shapes, "inputs", graph.input_names)
    check_blob_names(graph, wanted, "outputs", graph.output_names)
    needed = [name for name in graph.trace(shapes, wanted)[1] if name not in model.caches]
    declared = {name: shape for name in needed if (shape := declared_shape(model, name))}
    if unknown := [name for name in needed if name not in declared][:_MOST_SUGGESTIONS]:
        listing = ", ".join(f"'{name}'" for name in unknown)
        examples = (f"--shape {x}={','.join(map(str, suggested_shape(model, x) or 'CHW'))}" for x in unknown)
        raise InputError(f"the model gives no shape for {listing}: add, say, {' '.join(examples)}")
    return shapes | declared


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
