"""`pyncnn-vk verify`."""

from typing import Annotated

import click

from pyncnn_vk.cli import options
from pyncnn_vk.cli.inputs import InputFile, PictureOptions, read_inputs
from pyncnn_vk.cli.parameters import Argument
from pyncnn_vk.cli.random_data import noise_inputs, weights_or_noise
from pyncnn_vk.cli.scaling import scaling_from
from pyncnn_vk.cli.terminal import format_shape, say
from pyncnn_vk.errors import InputError
from pyncnn_vk.net import planner_of

_INCONCLUSIVE = 3  # the exit status; 1 is for a difference, and 2 for a wrong command line


def verify(
    model: options.Model,
    inputs: Annotated[
        list[str] | None, Argument(metavar="[INPUT...]", help="As for `run`. Default: seeded noise.")
    ] = None,
    shape: options.Shapes = None,
    mean: options.Mean = None,
    norm: options.Norm = None,
    bgr: options.Bgr = False,
    gray: options.Gray = False,
    size: options.PictureSize = None,
    blobs: options.BlobNames = None,
    weights: options.Weights = None,
    allow_unused_weights: options.AllowUnusedWeights = False,
    device: options.DeviceName = "auto",
    precision: options.PrecisionName = "auto",
    storage: options.StorageName = "buffer",
) -> None:
    """Compare every blob on the device with NumPy, and name the first layer that differs.

    \b
    Examples:
      pyncnn-vk verify model.param photo.jpg
      pyncnn-vk verify model.param --shape 3,320,320 --precision fp32
    """
    from pyncnn_vk import verification

    if inputs and shape:
        raise InputError("--shape is for noise: leave out either it or the input files")
    sources = [InputFile.parse(argument) for argument in inputs or []]
    pictures = PictureOptions(scaling_from(mean, norm, bgr), size, gray, prefer_model_size=True)
    source = weights_or_noise(model, weights)
    with options.load_net(model, source, device, precision, storage, allow_unused_weights) as net:
        say(f"Device: {net.device}")
        names = list(dict.fromkeys(blobs or net.output_names))
        arrays = (
            read_inputs(sources, net, pictures).values(net) if sources else noise_inputs(net, shape, names)
        )
        for name, array in arrays.items() if sources else ():
            say(f"Input: {name} {format_shape(array.shape)}")
        findings = list(verification.verify(net, arrays, names))
        differs = bool(findings) and findings[-1].verdict.differs
        widened = [] if differs else verification.fp32_layers(net, arrays, names)
    graph = planner_of(net).model.graph

    for fused, title in ((False, "Layer by layer"), (True, "Fused plan")):
        if verdicts := [f.verdict for f in findings if f.fused == fused and f.verdict.agrees]:
            amplified = sum(verdict.amplified for verdict in verdicts)
            note = f"; in {amplified} the model amplifies rounding" if amplified else ""
            worst = max(verdict.error for verdict in verdicts)
            say(f"{title}: {len(verdicts)} blob(s) agree, with errors up to {worst:.1e}{note}")
    if widened is None:
        say("fp16 loses too much in this model, so precision auto runs all of it in fp32.")
    for index in widened or ():
        blobs_kept = ", ".join(map(repr, graph.layers[index].outputs))
        say(f"Precision auto keeps in fp32: {graph.locate(index)}, with its inputs and {blobs_kept}")
    if not differs:
        if unclear := next((finding for finding in findings if not finding.verdict.agrees), None):
            say(
                f"The check is inconclusive: {graph.locate(unclear.layer)} amplifies rounding so much "
                f"that blob {unclear.blob!r} is off by {unclear.verdict.error:.1e}, and a fault could hide "
                "behind that. Try a real input, or --precision fp32."
            )
            raise click.exceptions.Exit(_INCONCLUSIVE)
        say("The device agrees with NumPy." if findings else "No layer runs on the device.")
        return
    fault = findings[-1]
    say(f"First difference: {graph.locate(fault.layer)}")
    say(
        f"Blob {fault.blob!r} has an error of {fault.verdict.error:.1e}, "
        f"and rounding explains {fault.verdict.allowed:.1e}."
    )
    if fault.fused:
        say("The layer agrees by itself, and differs in one plan with the layers before it.")
    raise click.exceptions.Exit(1)
