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
from .samples import Case, Cases

Route = Callable[[bool, Path], Converted]  # takes whether to store fp16 weights, and a folder for its files


@dataclass(frozen=True)
class Wishes:
    fp16: bool
    kv_cache: bool
    tolerance: float


@dataclass(frozen=True)
class Outcome:
    converted: Converted
    verdict: Verdict
    route: str
    fp16: bool


def convert(original: Original, cases: Cases, wishes: Wishes, folder: Path) -> Outcome:
    """The first result that takes every shape, or else the first that is right for those that it takes."""
    causes, limited = [], []
    for name, route in _routes(original, cases, folder):
        own = folder / name.replace(" ", "-")
        own.mkdir(exist_ok=True)
        try:
            outcome = _attempt(name, route, cases, wishes, own)
        except Failure as failure:
            causes.append(f"By {name}: {failure}.")
            continue
        if not outcome.verdict.refusals:
            return outcome
        limited.append(outcome)
    if not limited:
        raise ModelError("\n".join(causes))
    return min(limited, key=lambda outcome: len(outcome.verdict.refusals))


def _attempt(name: str, route: Route, cases: Cases, wishes: Wishes, folder: Path) -> Outcome:
    converted = route(wishes.fp16, folder)
    if wishes.kv_cache:
        try:
            graph = read_graph(converted.param)
            graph.source = "the result"
            for spec in graph.layers:
                spec.line = 0
            converted = replace(converted, param=with_caches(graph))
        except ModelError as error:
            raise Failure(str(error).rstrip(".")) from error
    try:
        return Outcome(converted, check(converted, cases, wishes.tolerance), name, wishes.fp16)
    except Inexact as failure:
        if not wishes.fp16:
            ties = ". A TopK may order near ties otherwise, so give a real input as a .npy file"
            advice = ties if b"\nTopK " in converted.param else ""
            raise Failure(
                f"{failure}. Its weights have 32 bits, so their rounding is not the cause{advice}"
            ) from failure
    del converted
    return _attempt(name, route, cases, replace(wishes, fp16=False), folder)


def _routes(original: Original, cases: Cases, folder: Path) -> Iterator[tuple[str, Route]]:
    """pnnx knows PyTorch's modules best, and alone takes a larger first axis for the batch.

    For ONNX the direct translation comes first, as it cannot bake a size in.
    """
    first = cases.seen[0]

    @functools.cache
    def onnx_file() -> Path:
        return original.path if original.kind == "onnx" else _exported(original, cases, folder)

    @functools.cache
    def translation() -> Callable[[bool], Converted]:
        for package in "onnx", "sympy":
            require(package, "convert", "Converting a model")
        from .from_onnx import Unsupported, translate

        try:
            return translate(onnx_file(), first.sample, cases.free_axes)
        except Unsupported as error:
            raise Failure(str(error)) from error

    def directly(fp16: bool, own: Path) -> Converted:
        converted = translation()(fp16)
        (own / "model.param").write_bytes(converted.param)
        (own / "model.bin").write_bytes(converted.weights)
        return converted

    def by_pnnx(seen: Sequence[Case]) -> Route:
        is_onnx, samples = original.kind != "torchscript", [case.sample for case in seen]
        return lambda fp16, own: run_pnnx(
            onnx_file() if is_onnx else original.path, is_onnx, samples, fp16, own
        )

    routes = [("direct translation", directly), ("pnnx", by_pnnx(cases.seen))]
    has_batch = all(len(shape) > 2 and shape[0] > 1 for shape in first.shapes)
    yield from routes[:: -1 if original.kind == "torchscript" or has_batch else 1]
    if len(cases.seen) > 1:
        yield "pnnx with one shape", by_pnnx([first])


def _exported(original: Original, cases: Cases, folder: Path) -> Path:
    if original.kind == "pt2":
        require("onnxscript", "convert", "Converting a .pt2 file")
    own = folder / "export"
    own.mkdir(exist_ok=True)
    inputs = [own / f"in{n}.npy" for n in range(len(cases.seen[0].sample))]
    for path, array in zip(inputs, cases.seen[0].sample, strict=True):
        np.save(path, array)
    onnx = own / "model.onnx"
    if cause := torch_to_onnx.export(original.path.absolute(), original.kind, inputs, cases.free_axes, onnx):
        if original.kind == "pt2":  # every route needs this export
            raise ModelError(f"PyTorch cannot export it to ONNX: {cause}")
        raise Failure(f"PyTorch cannot export it to ONNX: {cause.rstrip('.')}")
    return onnx
