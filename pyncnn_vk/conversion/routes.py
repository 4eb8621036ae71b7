"""Tries each way of converting a model in turn, until one agrees with the original."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import ModelError
from ..extras import require
from ..model import read_graph
from . import torch_to_onnx
from .caches import with_caches
from .checking import Failure, Inexact, Verdict, check
from .converted import Converted
from .originals import Original
from .pnnx import run_pnnx
from .samples import Axis, Case, Cases

Axes = frozenset[Axis]
Route = Callable[[bool, Path], Converted]  # takes whether to store fp16 weights, and a folder for its files


@dataclass(frozen=True)
class ConversionOptions:
    fp16: bool
    kv_cache: bool
    tolerance: float
    will_quantize: bool


@dataclass(frozen=True)
class Outcome:
    converted: Converted
    verdict: Verdict
    route: str
    fp16: bool


def convert(original: Original, cases: Cases, options: ConversionOptions, folder: Path) -> Outcome:
    """Returns the first result that takes every shape and has no batch axis, or else the best right one."""
    causes: dict[str, str] = {}  # each cause of failure, with the first route that met it
    limited = []
    for name, route in _routes(original, cases, options, folder):
        own = folder / name.replace(" ", "-")
        own.mkdir(exist_ok=True)
        try:
            outcome = _attempt(name, route, cases, options, own)
        except Failure as failure:
            causes.setdefault(str(failure), name)
            continue
        # Only pnnx gives cross-attention a cache, so its result is worth a batch axis then.
        if not outcome.verdict.refusals and (options.kv_cache or not keeps_batch_axis(outcome, cases)):
            return outcome
        limited.append(outcome)
    if not limited:
        raise ModelError("\n".join(f"By {name}: {cause}." for cause, name in causes.items()))
    return min(limited, key=lambda x: (len(x.verdict.refusals), keeps_batch_axis(x, cases)))


def keeps_batch_axis(outcome: Outcome, cases: Cases) -> bool:
    """pnnx knows a batch only by certain operators. Otherwise it numbers the axes with the first one in."""
    return any(
        len(shape) > 1 and shape[0] == 1 and f"in{n}" not in outcome.converted.batch_axes
        for n, shape in enumerate(cases.seen[0].shapes)
    )


def _attempt(name: str, route: Route, cases: Cases, options: ConversionOptions, folder: Path) -> Outcome:
    converted = route(options.fp16, folder)
    if options.kv_cache:
        try:
            graph = read_graph(converted.param)
            graph.source = "the result"
            for spec in graph.layers:
                spec.line = 0
            converted = replace(converted, param=with_caches(graph))
        except ModelError as error:
            raise Failure(str(error).rstrip(".")) from error
    try:
        return Outcome(converted, check(converted, cases, options.tolerance), name, options.fp16)
    except Inexact as failure:
        if not options.fp16:
            ties = ". A TopK may order near ties otherwise, so give a real input as a .npy file"
            advice = ties if b"\nTopK " in converted.param else ""
            raise Failure(
                f"{failure}. Its weights have 32 bits, so their rounding is not the cause{advice}"
            ) from failure
    del converted
    return _attempt(name, route, cases, replace(options, fp16=False), folder)


def _routes(
    original: Original, cases: Cases, options: ConversionOptions, folder: Path
) -> Iterator[tuple[str, Route]]:
    """pnnx knows PyTorch's modules best, and alone takes a larger first axis for the batch.

    For ONNX the direct translation comes first, as it cannot bake a size in. So it does before
    quantising, as pnnx may store a matrix in an InnerProduct, which has no block format.
    """
    first, free = cases.seen[0], cases.free_axes
    is_torchscript = original.kind == "torchscript"

    @functools.cache
    def onnx_file(axes: Axes) -> Path:
        return original.path if original.kind == "onnx" else _exported(original, first, axes, folder)

    def directly(axes: Axes) -> Route:
        translation = functools.cache(
            lambda: _translated(onnx_file(axes if is_torchscript else free), first, axes)
        )

        def route(fp16: bool, own: Path) -> Converted:
            converted = translation()(fp16)
            (own / "model.param").write_bytes(converted.param)
            (own / "model.bin").write_bytes(converted.weights)
            return converted

        return route

    def by_pnnx(seen: Sequence[Case]) -> Route:
        def route(fp16: bool, own: Path) -> Converted:
            source = original.path if is_torchscript else onnx_file(free)
            return run_pnnx(source, not is_torchscript, [case.sample for case in seen], fp16, own)

        return route

    has_batch = all(len(shape) > 2 and shape[0] > 1 for shape in first.shapes)
    needs_gemm = options.will_quantize and not options.kv_cache
    order = -1 if (is_torchscript and not needs_gemm) or has_batch else 1
    yield from [("direct translation", directly(free)), ("pnnx", by_pnnx(cases.seen))][::order]
    # What is made for one shape often takes the others too.
    if len(cases.seen) > 1:
        yield "pnnx with one shape", by_pnnx([first])
    if free:
        yield "direct translation with one shape", directly(frozenset())


def _translated(onnx: Path, first: Case, axes: Axes) -> Callable[[bool], Converted]:
    for package in "onnx", "sympy":
        require(package, "convert", "Converting a model")
    from .from_onnx import Unsupported, translate

    try:
        return translate(onnx, first.sample, axes)
    except Unsupported as error:
        raise Failure(str(error)) from error


def _exported(original: Original, first: Case, axes: Axes, folder: Path) -> Path:
    if original.kind == "pt2":
        require("onnxscript", "convert", "Converting a .pt2 file")
    own = folder / ("export" if axes else "export-with-one-shape")
    own.mkdir(exist_ok=True)
    inputs = [own / f"in{n}.npy" for n in range(len(first.sample))]
    for path, array in zip(inputs, first.sample, strict=True):
        np.save(path, array)
    onnx = own / "model.onnx"
    halved = [n for n, slot in enumerate(original.slots) if slot.is_bfloat16]
    if cause := torch_to_onnx.export(original.path.absolute(), original.kind, inputs, halved, axes, onnx):
        if original.kind == "pt2":  # every route needs this export
            raise ModelError(f"PyTorch cannot export it to ONNX: {cause}")
        raise Failure(f"PyTorch cannot export it to ONNX: {cause.rstrip('.')}")
    return onnx
