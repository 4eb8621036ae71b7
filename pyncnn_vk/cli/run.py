"""`pyncnn-vk run`."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from pyncnn_vk.cli import options
from pyncnn_vk.cli.inputs import PictureOptions, Source, read_inputs
from pyncnn_vk.cli.outputs import check_output, encode_npy, encode_npz, write_atomically
from pyncnn_vk.cli.ranking import read_labels, show_top
from pyncnn_vk.cli.scaling import Array, Scaling
from pyncnn_vk.cli.terminal import format_shape, format_time, say
from pyncnn_vk.errors import InputError
from pyncnn_vk.pictures import encode_picture, picture_format

DEFAULT_TOP = 5


def run(
    model: options.Model,
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Pictures, .npy or .npz files: in order, or as NAME=PATH."),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A picture, a .npy, or a .npz for several blobs.")
    ] = None,
    mean: options.Mean = None,
    norm: options.Norm = None,
    bgr: options.Bgr = False,
    gray: options.Gray = False,
    size: options.Size = None,
    output_range: Annotated[
        str | None,
        typer.Option(metavar="LOW,HIGH", help="The values of black and white in a picture output."),
    ] = None,
    blobs: options.Blobs = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="K", help="Print the K highest values.")] = None,
    labels: Annotated[
        Path | None, typer.Option(help=f"Class names, one a line. Implies --top {DEFAULT_TOP}.")
    ] = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    storage: options.Storage = "buffer",
) -> None:
    """Run a model on pictures or arrays."""
    top = top or (DEFAULT_TOP if labels else None)
    if output is None and top is None:
        raise InputError("say where the result goes: -o OUTPUT for a file, or --top K for the best classes")
    sources = [Source.parse(argument) for argument in inputs]
    class_names = read_labels(labels) if labels else []
    pictures = PictureOptions(Scaling.from_options(mean, norm), size, bgr, gray, prefer_model_size=bool(top))
    output_scaling = Scaling.from_range(output_range) if output_range else None

    with options.load_net(model, weights, device, precision, storage) as net:
        names = list(dict.fromkeys(blobs or net.output_names))
        if output:
            files = [model, weights, labels, *(source.path for source in sources)]
            check_output(output, names, filter(None, files))
        say(f"Device: {net.device}")
        arrays = read_inputs(sources, net, pictures)
        for name, array in arrays.items():
            say(f"Input: {name} {format_shape(array.shape)}")
        start = time.perf_counter()
        results = net.run(arrays, names)
        say(f"Time: {format_time(time.perf_counter() - start)} (a first run, which includes compiling)")

    for name, result in results.items():
        say(f"Output: {name} {format_shape(result.shape)}")
        if top:
            show_top(name, result, top, class_names)
    if output:
        fed = next(iter(arrays.values()))
        write_atomically(output, _encode(output.suffix.lower(), results, fed.shape, pictures, output_scaling))
        say(f"Wrote {output}")


def _encode(
    suffix: str,
    results: Mapping[str, Array],
    input_shape: tuple[int, ...],
    pictures: PictureOptions,
    scaling: Scaling | None,
) -> bytes:
    if suffix == ".npz":
        return encode_npz(results)
    (result,) = results.values()
    file_format = picture_format(suffix)
    if file_format is None:
        return encode_npy(result)
    planes = result[None] if result.ndim == 2 else result
    if planes.ndim == 3:
        # A result with other channels than the input is a mask or a map, which is not scaled like it.
        like_input = planes.shape[:1] == input_shape[:1]
        planes = (scaling or (pictures.scaling if like_input else Scaling())).to_pixels(planes)
    return encode_picture(planes, file_format, pictures.bgr)
