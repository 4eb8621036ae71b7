"""`pyncnn-vk convert`."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from pyncnn_vk.cli import options
from pyncnn_vk.cli.outputs import check_writable, write_atomically
from pyncnn_vk.cli.parameters import Argument, Option
from pyncnn_vk.cli.random_data import noise_inputs
from pyncnn_vk.cli.terminal import format_bytes, format_shape, say
from pyncnn_vk.errors import InputError, ModelError, warn
from pyncnn_vk.layers.loading.value_ranges import id_counts
from pyncnn_vk.model import open_weights, read_graph, sibling_weights
from pyncnn_vk.net import Net, planner_of

# The conversion's modules are imported where they are used, since every command loads this file.
if TYPE_CHECKING:
    from pyncnn_vk.conversion.converted import Converted
    from pyncnn_vk.conversion.originals import Original
    from pyncnn_vk.conversion.routes import ConversionOptions, Outcome
    from pyncnn_vk.conversion.samples import Cases
    from pyncnn_vk.ir import Array

    Probe = Callable[[Net], Sequence[Array]]  # runs a model on fixed inputs

_TOLERANCE, _FP16_TOLERANCE = 1e-3, 1e-2


def convert(
    source: Annotated[
        Path,
        Argument(
            metavar="MODEL",
            help="An ONNX, TorchScript or .pt2 file; with --bits or --kv-cache, a .param too.",
        ),
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE.param", help="Default: beside the model, by its name."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(
            metavar="N,C,H,W[:TYPE]",
            help="An input's shape as the original takes it, or a .npy file; one for each input. "
            "Default: what the file says.",
        ),
    ] = None,
    shape2: Annotated[
        list[str] | None,
        Option(metavar="N,C,H,W[:TYPE]", help="A second shape for each. Extents that differ stay free."),
    ] = None,
    fp32: Annotated[bool, Option("--fp32", help="Store the weights in 32 bits, not 16.")] = False,
    bits: Annotated[
        int | None, Option(metavar="4|8", help="Quantise the matrices in blocks, to so many bits.")
    ] = None,
    kv_cache: Annotated[
        bool, Option("--kv-cache", help="Give the attention layers key/value caches.")
    ] = False,
    tolerance: Annotated[
        float | None,
        Option(min=0, help=f"Of the relative error. Default: {_FP16_TOLERANCE}; {_TOLERANCE} in fp32."),
    ] = None,
    keep: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Keep each attempt's files and logs in a new folder."),
    ] = None,
) -> None:
    """Convert an ONNX or PyTorch model, and check it against the original.

    It needs the `convert` extra, except for a .param. Nothing is written unless the results agree.

    \b
    Examples:
      pyncnn-vk convert model.onnx
      pyncnn-vk convert traced.pt --shape 1,3,64,64 --shape2 1,3,96,128 -o upscaler.param
      pyncnn-vk convert decoder.param --kv-cache --bits 4 -o small.param
    """
    if bits not in (None, 4, 8):
        raise InputError(f"--bits is 4 or 8, not {bits}")
    source = options.model_path(source)
    if not source.is_file():
        raise InputError(f"there is no file {source}")
    is_ncnn = source.name.lower().endswith((".param", ".param.bin"))
    if is_ncnn and not ((kv_cache or bits) and output):
        raise InputError(
            f"{source} is converted already; --bits or --kv-cache, with -o, makes a changed copy"
        )
    param = output or source.with_suffix(".param")
    if param.suffix != ".param":
        raise InputError(f"-o names the .param to write, not {param}")
    for path in (param, sibling_weights(param)):
        check_writable(path, [source, sibling_weights(source)] if is_ncnn else [source])
        if output is None and path.exists():
            raise InputError(f"{path} exists; to replace it, give -o {param}")
    if keep and keep.exists() and (not keep.is_dir() or any(keep.iterdir())):
        raise InputError(f"--keep names a new or empty folder, and {keep} is neither")

    if is_ncnn:
        converted, probe = _reopened(source, kv_cache), _noise_probe(shape)
    else:
        from pyncnn_vk.conversion.routes import ConversionOptions

        usual = _TOLERANCE if fp32 else _FP16_TOLERANCE
        most = usual if tolerance is None else tolerance
        original = _opened(source, sibling_weights(param))
        settings = ConversionOptions(not fp32, kv_cache, most, will_quantize=bool(bits))
        converted, probe = _converted(original, shape or [], shape2 or [], settings, keep)
    if bits:
        converted = _quantized(converted, source, bits, probe)
    _describe(converted, kv_cache)
    write_atomically(sibling_weights(param), converted.weights)
    write_atomically(param, converted.param)
    say(f"Wrote {param} and {sibling_weights(param)}")


def _reopened(source: Path, kv_cache: bool) -> Converted:
    from pyncnn_vk.conversion.caches import with_caches
    from pyncnn_vk.conversion.converted import Converted

    graph = read_graph(source)
    if not graph.layers[0].line:
        raise InputError(f"{source} is a binary graph, which has lost its parameters' types; give the .param")
    param = with_caches(graph) if kv_cache else graph.contents
    Net.load(source, device="cpu").close()  # its errors name the user's own files
    return Converted(param, bytes(open_weights(None, source).contents or b""))


def _noise_probe(shapes: Sequence[str] | None) -> Probe:
    inputs: dict[str, Array] = {}

    def probe(net: Net) -> Sequence[Array]:
        names = [name for name in net.output_names if not name.startswith("out_cache")]
        try:
            inputs.update(inputs or noise_inputs(net, list(shapes or []), names))
        except InputError as error:
            if shapes:
                raise
            warn(f"the outputs' error is not measured, as {error}")
            return []
        return list(net.run(inputs, names).values())

    return probe


def _opened(source: Path, new_weights: Path) -> Original:
    from pyncnn_vk.conversion.originals import open_original

    original = open_original(source)
    if original.kind == "onnx" and new_weights.exists():  # an ONNX file's own weights may be called model.bin
        from pyncnn_vk.conversion.onnx_files import weight_files

        check_writable(new_weights, weight_files(source))
    return original


def _converted(
    original: Original,
    shapes: Sequence[str],
    second_shapes: Sequence[str],
    settings: ConversionOptions,
    keep: Path | None,
) -> tuple[Converted, Probe]:
    from pyncnn_vk.conversion import routes
    from pyncnn_vk.conversion.samples import choose_cases

    cases = choose_cases(original, shapes, second_shapes)
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory() as folder:
        try:
            outcome = routes.convert(original, cases, settings, Path(folder).absolute())
        except ModelError as error:
            files = (
                f"The files of each attempt are in {keep}."
                if keep
                else "--keep FOLDER keeps each attempt's files."
            )
            raise ModelError(
                f"{original.path} cannot be converted, so nothing is written.\n{error}\n{files}"
            ) from error
    _report(original, outcome, cases)
    if settings.fp16 and not outcome.fp16:
        say("The weights stay in 32 bits, as the result with 16 was not within the tolerance.")
    has_real_values = any(text.lower().endswith(".npy") for text in shapes)
    return outcome.converted, _sample_probe(outcome.converted, cases, has_real_values)


def _sample_probe(converted: Converted, cases: Cases, has_real_values: bool) -> Probe:
    case = cases.given[0] if has_real_values else cases.seen[0]

    def probe(net: Net) -> Sequence[Array]:
        # The check's ids of 0 and 1 are special tokens, on runs of which a language model is chaotic.
        counts, rng = {} if has_real_values else id_counts(planner_of(net).model), np.random.default_rng(0)
        sample = [
            rng.integers(counts[f"in{n}"], size=x.shape) if f"in{n}" in counts else x
            for n, x in enumerate(case.sample)
        ]
        return converted.run(net, sample, len(case.expected))

    return probe


def _report(original: Original, outcome: Outcome, cases: Cases) -> None:
    from pyncnn_vk.conversion.routes import keeps_batch_axis

    say(f"Converted by {outcome.route}")
    for kind, arrays in ("in", cases.seen[0].sample), ("out", cases.seen[0].expected):
        for number, array in enumerate(arrays):
            extents = outcome.converted.as_batch(f"{kind}{number}", array).shape[1:]
            say(f"{kind.title()}put: {kind}{number} {format_shape(extents)}")
    if keeps_batch_axis(outcome, cases):
        warn("an input keeps its first axis of 1, so give each input with the axes printed above")
    for case, error in outcome.verdict.errors:
        say(f"Checked: {case} agrees with the original, with an error of {error:.1e}")
    for case, cause in outcome.verdict.refusals:
        warn(f"the original takes {case}, but the result refuses that: {cause}")
    if len(list(cases)) == 1:
        advice = "--shape2" if original.kind == "torchscript" else "an export with dynamic axes"
        say(f"Other shapes are unchecked, and may be refused; {advice} keeps extents free.")


def _quantized(converted: Converted, source: Path, bits: int, probe: Probe) -> Converted:
    from pyncnn_vk.conversion.blocks import quantized
    from pyncnn_vk.conversion.checking import relative_error

    graph = read_graph(converted.param)
    graph.source = str(source)
    result = quantized(graph, converted.weights, str(sibling_weights(source)), bits)
    sizes = " to ".join(format_bytes(len(x.weights)) for x in (converted, result))
    say(f"Quantised: {result.layer_count} layer(s) to {bits} bits, from {sizes}")
    say(f"This adds an error of {result.error:.1e} to their weights")
    with Net.load(converted.param, converted.weights, device="cpu") as net:
        before = probe(net)
    if before:
        with Net.load(result.param, result.weights, device="cpu") as net:
            say(f"This adds an error of {max(map(relative_error, probe(net), before)):.1e} to the outputs")
    return replace(converted, param=result.param, weights=result.weights)


def _describe(converted: Converted, kv_cache: bool) -> None:
    from pyncnn_vk.conversion.converted import beyond_ncnn

    graph = read_graph(converted.param)
    if kv_cache:
        count = sum(name.startswith("cache_k") for name in graph.input_names)
        say(f"Caches: {count}, from cache_k0 and cache_v0 on; the next step's come as out_cache_k0 and so on")
    if reason := beyond_ncnn(graph):
        say(f"This model needs pyncnn_vk: {reason}.")
