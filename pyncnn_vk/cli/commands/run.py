"""`pyncnn-vk run`."""

import time
from functools import partial
from pathlib import Path
from typing import Annotated

import click

from pyncnn_vk.cli import options
from pyncnn_vk.cli.batch.folders import (
    FolderOptions,
    Overwrite,
    SkipExisting,
    options_in_results,
    process_folder,
)
from pyncnn_vk.cli.batch.jobs import Outcome, Task
from pyncnn_vk.cli.delivery import delivering
from pyncnn_vk.cli.inputs import ARRAY_SUFFIXES, InputFile, PictureOptions
from pyncnn_vk.cli.outputs import check_suffix, check_writable
from pyncnn_vk.cli.parameters import Argument, Option
from pyncnn_vk.cli.ranking import read_labels
from pyncnn_vk.cli.run_job import RunJob
from pyncnn_vk.cli.scaling import scaling_from, scaling_of_range
from pyncnn_vk.cli.terminal import format_shape, format_time, say
from pyncnn_vk.errors import InputError
from pyncnn_vk.net import planner_of
from pyncnn_vk.pictures.files import PIPE, readable_suffixes
from pyncnn_vk.planning.checks import check_blob_names

DEFAULT_TOP = 5
_MOST_PADDING = 16_384


def run(
    context: click.Context,
    model: options.Model,
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT...",
            help="Pictures, .npy or .npz files: in order, or as NAME=PATH. One may be a folder, or -.",
        ),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", help="A picture, a .npy, a .npz or .json for several blobs, a folder, or -."
        ),
    ] = None,
    mean: options.Mean = None,
    norm: options.Norm = None,
    bgr: options.Bgr = False,
    gray: options.Gray = False,
    size: options.PictureSize = None,
    letterbox: Annotated[
        bool, Option("--letterbox", help="Keep a picture's proportions as it is resized, on grey.")
    ] = False,
    pad_to: Annotated[
        str, Option(metavar="N|WxH", help="Pad pictures, below and on the right, to multiples of this.")
    ] = "1",
    output_range: Annotated[
        str | None,
        Option(metavar="LOW,HIGH", help="The values of black and white in a picture output."),
    ] = None,
    blobs: options.BlobNames = None,
    top: Annotated[int | None, Option(min=1, metavar="K", help="Print the K highest values.")] = None,
    labels: Annotated[
        Path | None, Option(help=f"Class names, one a line. Implies --top {DEFAULT_TOP}.")
    ] = None,
    file_format: options.Format = None,
    overwrite: Overwrite = False,
    skip_existing: SkipExisting = False,
    ray: options.Ray = None,
    workers: options.Workers = None,
    weights: options.Weights = None,
    allow_unused_weights: options.AllowUnusedWeights = False,
    tune: options.Tune = False,
    device: options.DeviceName = "auto",
    precision: options.PrecisionName = "auto",
    storage: options.StorageName = "buffer",
) -> None:
    """Run a model on pictures or arrays, or on each file of a folder.

    \b
    Examples:
      pyncnn-vk run model.param photo.jpg -o result.png
      pyncnn-vk run classifier.param cat.jpg --size 224 --top 3
      pyncnn-vk run detector.param street.jpg --size 640 --letterbox --format json
      pyncnn-vk run flow.param in0=first.png in1=second.png -o all.npz
      pyncnn-vk run model.param photos -o results --format npy
    """
    top = top or (DEFAULT_TOP if labels else None)
    sources = [InputFile.parse(argument, may_be_folder=True) for argument in inputs]
    folders = [source.path for source in sources if source.path.is_dir()]
    if len(folders) > 1:
        raise InputError("only one input can be a folder; the others go with each of its files")
    in_results = options_in_results(context) | {"inputs": str([(s.name, s.path in folders) for s in sources])}
    folder = FolderOptions(file_format, ray, workers, device, overwrite, skip_existing, in_results)
    folder.check(bool(folders))
    if output is None and not folders and folder.suffix("") == ".json":
        output = PIPE
    if output is None and top is None:
        raise InputError("say where the result goes: -o OUTPUT for a file, or --top K for the best classes")
    if folders and any(source.path == PIPE for source in sources):
        raise InputError("standard input can be read only once, so it cannot go with a folder")
    multiples = options.parse_extents(pad_to, "--pad-to")
    if len(multiples) > 2 or max(multiples) > _MOST_PADDING:
        raise InputError(f"--pad-to takes WIDTHxHEIGHT or one number, up to {_MOST_PADDING}, not '{pad_to}'")
    class_names = read_labels(labels) if labels else []
    pictures = PictureOptions(
        scaling_from(mean, norm, bgr), size, gray, bool(top), letterbox, (multiples[0], multiples[-1])
    )
    output_scaling = scaling_of_range(output_range) if output_range else None
    protected = [*options.model_files(model, weights), *filter(None, [labels]), *(s.path for s in sources)]

    with (
        delivering(output) as deliver,
        options.load_net(
            model, weights, folder.own_device, precision, storage, allow_unused_weights, tune
        ) as net,
    ):
        names = list(dict.fromkeys(blobs or net.output_names))
        check_blob_names(planner_of(net).model.graph, names, "outputs", net.output_names)
        # Ray's workers have another working folder.
        fed = [(s.name, None if s.path in folders else s.path.absolute() if ray else s.path) for s in sources]
        make_job = partial(
            RunJob, fed, names, pictures, output_scaling, top, class_names, folder.suffix(".png")
        )
        if not ray:
            say(f"Device: {net.device}")
        if folders:
            suffixes = _output_suffixes(folder, several=len(names) > 1)
            if output:
                check_suffix(suffixes[".png"], output, names)
            process_folder(net, make_job, folders[0], output, suffixes, protected, folder)
            return
        if output:
            suffix = folder.suffix_of_one(output, ".png")
            check_suffix(suffix, output, names)
            check_writable(output, protected, is_text=suffix == ".json")
        deliver(_run_once(make_job(net), Task(sources[0].path, output)))


def _output_suffixes(folder: FolderOptions, several: bool) -> dict[str, str]:
    """The output's suffix for each input suffix. By default pictures give pictures, and arrays arrays."""
    alike = dict.fromkeys(readable_suffixes(), ".png") | dict.fromkeys(ARRAY_SUFFIXES, ".npy")
    return {read: folder.suffix(".npz" if several else written) for read, written in alike.items()}


def _run_once(job: RunJob, task: Task) -> Outcome:
    feed = job.read(task)
    for name, shape in feed.shapes().items():
        say(f"Input: {name} {format_shape(shape)}")
    start = time.perf_counter()
    inference = job.compute(feed)
    say(f"Time: {format_time(time.perf_counter() - start)} (a first run, which includes compiling)")
    for name, result in inference.results.items():
        say(f"Output: {name} {format_shape(result.shape)}")
    return job.encode(task, inference)
