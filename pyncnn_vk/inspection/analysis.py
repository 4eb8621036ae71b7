"""What a model would compute and need, worked out from its graph alone. No device is opened."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from .. import ir
from ..autotune.targets import explicit_precision, target_for
from ..compiler.fragments import Fragments
from ..compiler.pipeline import Compilation, compile_plan
from ..compiler.target import Target, TooLargeError
from ..errors import InputError, OutOfMemoryError
from ..gpu import DeviceInfo
from ..ir import Array, Shape, Tensor
from ..layers.loading.loader import LoadedModel, load_layers
from ..layers.loading.lowering import lower
from ..model import Source, WeightError, WeightReader, read_graph
from ..model.weights import Fill
from ..options import Options
from ..plan.compiled import aligned
from ..planning import checks
from ..planning.partitions import needs_computing, partition_graph

_MOST_IN_A_BUFFER = 2**32

# "constant": folded when the plan is made. "nowhere": it only names blobs, or no output needs its values.
Place = Literal["device", "host", "constant", "nowhere"]


@dataclass
class LayerReport:
    """None stands for what is not known: without input shapes, behind a host layer, or without a device."""

    name: str
    type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    runs_on: Place
    shapes: list[Shape] | None = None
    flops: int | None = None
    elempack: int | None = None
    kernels: list[int] = field(default_factory=list)  # layers that share one are fused


@dataclass
class Analysis:
    layers: list[LayerReport]
    shapes: dict[str, Shape] = field(default_factory=dict)  # by blob
    flops: int | None = None
    weight_bytes: int | None = None
    blob_bytes: int | None = None


class _WeightCounter(WeightReader):
    """Hands out buffers of one number that take no memory."""

    def __init__(self) -> None:
        self.total = 0

    def tagged(self, count: int, *, fan_in: int | None = None, fill: Fill | None = None) -> Array:
        return self._filled(count, np.float32)

    def raw(self, count: int, *, fill: Fill | None = None) -> Array:
        return self._filled(count, np.float32)

    def quantized(self, count: int) -> Array:
        return self._filled(count, np.int8)

    def packed(self, count: int) -> Array:
        return self._filled(count, np.uint8)

    def _filled(self, count: int, dtype: type[np.generic]) -> Array:
        if not 0 <= count <= _MOST_IN_A_BUFFER:
            raise WeightError(f"its parameters give it {count} weights. Correct its sizes.")
        self.total += count
        value = 0.5 if dtype is np.float32 else 1  # a model of whole numbers would be kept in fp32
        return np.broadcast_to(np.full(1, value, dtype), count)


def load_outline(param: Source) -> tuple[LoadedModel, int]:
    """The model with stand-ins for its weights, and how many values its .bin holds."""
    counter = _WeightCounter()
    return load_layers(read_graph(param), counter), counter.total


def target_of(device: DeviceInfo, options: Options) -> Target:
    """What a Net would compile for, but for the order within a matrix fragment, which only a run can tell."""
    shape = device.capabilities.matrix
    matrix = (
        Fragments(shape.m, shape.n, shape.k, np.arange(shape.n * shape.k), matrix=shape) if shape else None
    )
    return target_for(
        device.capabilities, options, explicit_precision(options.precision, device), lambda: matrix
    )


def analyse(
    model: LoadedModel, shapes: Mapping[str, Shape] | None, wanted: Sequence[str], target: Target | None
) -> Analysis:
    """The run that computes `wanted` from blobs of these shapes. With no target, it is NumPy's."""
    graph = model.graph
    checks.check_blob_names(graph, shapes or (), "inputs", graph.input_names)
    checks.check_blob_names(graph, wanted, "outputs", graph.output_names)
    needed, missing = graph.trace(shapes or (), wanted)
    reports = [
        LayerReport(spec.name, spec.type, spec.inputs, spec.outputs, "nowhere") for spec in graph.layers
    ]
    for index in needed:
        if graph.layers[index].type not in ("Split", "Noop"):
            reports[index].runs_on = "host" if model.layers[index].runs_on_host or not target else "device"
    if shapes is None:
        return Analysis(reports)

    checks.check_nothing_is_missing([name for name in missing if name not in model.caches], wanted)
    blobs = _lower_up_to_host_layers(model, shapes, needed)
    results = [blobs[name] for name in partition_graph(model, shapes, wanted)[0].outputs]
    computed = ir.topological(results, lambda tensor: not tensor.is_constant)
    work: Counter[int] = Counter()
    for tensor in computed:
        if tensor.origin and not isinstance(tensor.op, ir.Input):
            work[tensor.origin.index] += tensor.op.flops(tensor)
    lowered = set(graph.trace(shapes, blobs)[0])
    for index, report in enumerate(reports):
        if report.outputs and all(name in blobs for name in report.outputs):
            report.shapes = [blobs[name].shape[1:] for name in report.outputs]
        if index in lowered and report.runs_on != "nowhere":
            if all(blobs[name].is_constant for name in report.outputs):
                report.runs_on = "constant"
            elif index not in work:
                report.runs_on = "nowhere"
        if index in lowered or report.runs_on == "nowhere":
            report.flops = work[index]

    analysis = Analysis(reports, {name: tensor.shape[1:] for name, tensor in blobs.items()}, work.total())
    if target:
        try:
            inputs = [t for t in ir.topological(results) if isinstance(t.op, ir.Input)]
            _add_compilation(analysis, compile_plan(inputs, results, target))
        except TooLargeError as error:
            raise OutOfMemoryError(f"The run does not fit the device: {error}.") from None
    return analysis


def _lower_up_to_host_layers(
    model: LoadedModel, shapes: Mapping[str, Shape], needed: Sequence[int]
) -> dict[str, Tensor]:
    """Every blob whose shape does not depend on values."""
    known = dict.fromkeys([*shapes, *model.caches])
    for index in needed:
        spec = model.graph.layers[index]
        if not model.layers[index].runs_on_host and all(name in known for name in spec.inputs):
            known.update(dict.fromkeys(spec.outputs))
    fed = checks.with_batch_axis(shapes, False)
    try:
        return dict(zip(known, lower(model, fed, list(known))[1], strict=True))
    except InputError as error:
        raise InputError(f"{error}{checks.shape_advice(model, fed)}") from error.__cause__


def _add_compilation(analysis: Analysis, compilation: Compilation) -> None:
    program = compilation.program
    for tensor, placement in program.placements.items():  # a Concat in place has no kernel
        if tensor.origin and needs_computing(tensor) and tensor.origin.index >= 0:
            analysis.layers[tensor.origin.index].elempack = placement.layout.elempack
    groups = dict.fromkeys(piece.group for wave in program.waves for piece in wave)
    for number, group in enumerate(groups):
        for index in {tensor.origin.index for tensor in group.members if tensor.origin} - {-1}:
            analysis.layers[index].kernels.append(number)
            analysis.layers[index].elempack = program.placements[group.root].layout.elempack
    layouts = [placement.layout for tensor, placement in program.placements.items() if tensor.is_constant]
    analysis.weight_bytes = sum(aligned(layout.nbytes) for layout in layouts)
    analysis.blob_bytes = sum(program.arenas) + sum(program.images.values())
