"""`pyncnn-vk convert`."""

from pathlib import Path
from typing import Annotated

import typer

from pyncnn_vk.cli.outputs import check_writable, write_atomically
from pyncnn_vk.cli.terminal import format_shape, say
from pyncnn_vk.conversion.caches import with_caches
from pyncnn_vk.conversion.originals import Original, open_original
from pyncnn_vk.conversion.pnnx import Converted, find_program, run_pnnx
from pyncnn_vk.conversion.samples import Sample, choose_samples, unseen_sample
from pyncnn_vk.errors import InputError, ModelError, warn
from pyncnn_vk.model import open_weights, read_graph, sibling_weights
from pyncnn_vk.net import Net

_TOLERANCE, _FP16_TOLERANCE = 1e-3, 1e-2


def convert(
    source: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="An ONNX or TorchScript file; with --kv-cache, a .param too."),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE.param", help="Default: beside the model, by its name."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N,C,H,W[:TYPE]",
            help="An input's shape as the original takes it, or a .npy file; one for each input. "
            "Default: what the file says.",
        ),
    ] = None,
    shape2: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N,C,H,W[:TYPE]", help="A second shape for each. Extents that differ stay free."
        ),
    ] = None,
    fp32: Annotated[bool, typer.Option("--fp32", help="Store the weights in 32 bits, not 16.")] = False,
    kv_cache: Annotated[
        bool, typer.Option("--kv-cache", help="Give the attention layers key/value caches.")
    ] = False,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help=f"Of the relative error. Default: {_FP16_TOLERANCE}; {_TOLERANCE} in fp32."),
    ] = None,
) -> None:
    """Convert an ONNX or TorchScript model with pnnx, and check it against the original.

    It needs the `convert` extra. Nothing is written unless the results agree.

    \b
    Examples:
      pyncnn-vk convert model.onnx
      pyncnn-vk convert traced.pt --shape 1,3,64,64 --shape2 1,3,96,128 -o upscaler.param
      pyncnn-vk convert decoder.param --kv-cache -o cached.param
    """
    if not source.is_file():
        raise InputError(f"there is no file {source}")
    is_ncnn = source.suffix.lower() == ".param"
    if is_ncnn and not (kv_cache and output):
        raise InputError(f"{source} is converted already; --kv-cache with -o makes a copy that has caches")
    param = output or source.with_suffix(".param")
    if param.suffix != ".param":
        raise InputError(f"-o names the .param to write, not {param}")
    for path in (param, sibling_weights(param)):
        check_writable(path, [source, sibling_weights(source)] if is_ncnn else [source])
        if output is None and path.exists():
            raise InputError(f"{path} exists; to replace it, give -o {param}")

    if is_ncnn:
        converted = Converted(
            read_graph(source).contents, bytes(open_weights(None, source).contents or b""), {}
        )
    else:
        find_program()  # before any slow step
        original = open_original(source)
        samples = choose_samples(original, shape or [], shape2 or [])
        for sample in samples:
            original.run(sample)  # its own complaint is clearer than pnnx's
        converted = run_pnnx(source, original.suffix, samples, not fp32)
    contents = converted.param
    if kv_cache:
        graph = read_graph(contents)
        graph.source = str(source)
        contents, count = with_caches(graph)
        say(f"Caches: {count}, from cache_k0 and cache_v0 on; the next step's come as out_cache_k0 and so on")
    try:
        with Net.load(contents, converted.weights, device="cpu") as net:
            if not is_ncnn:
                usual = _TOLERANCE if fp32 else _FP16_TOLERANCE
                _check(net, converted, original, samples, usual if tolerance is None else tolerance)
    except (ModelError, InputError) as error:
        raise ModelError(
            f"the conversion of {source} is not usable, so nothing is written: {error}"
        ) from error
    write_atomically(sibling_weights(param), converted.weights)
    write_atomically(param, contents)
    say(f"Wrote {param} and {sibling_weights(param)}")


def _check(net: Net, converted: Converted, original: Original, samples: list[Sample], most: float) -> None:
    cases = [(sample, original.run(sample)) for sample in samples]
    if len(samples) == 2:
        third = unseen_sample(*samples)
        try:
            cases.append((third, original.run(third)))
        except ModelError as error:
            warn(f"the model is checked only at the shapes that pnnx saw, as {error}")
    for kind, arrays in zip(("in", "out"), cases[0], strict=True):
        for number, array in enumerate(arrays):
            extents = converted.batch_first(f"{kind}{number}", array).shape[1:]
            say(f"{kind.title()}put: {kind}{number} {format_shape(extents)}")
    for sample, expected in cases:
        shapes, found = (
            ", ".join(format_shape(x.shape) for x in sample),
            converted.error(net, sample, expected),
        )
        if found > most:
            raise ModelError(
                f"at {shapes} it differs from the original by {found:.1e}, and --tolerance is {most:g}. "
                "If that is only rounding, --fp32 mends it."
            )
        say(f"Checked: {shapes} agrees with the original, with an error of {found:.1e}")
    if len(samples) == 1:
        say("Other shapes are unchecked, and may be refused; --shape2 keeps extents free.")
