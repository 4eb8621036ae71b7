"""What a model does to the size of a picture, found by lowering it for several sizes. Nothing is run."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NoReturn

from ..catalogue import Border, border_of
from ..errors import InputError, ModelError, collected_notices
from ..ir import Tensor
from ..layers.loading.loader import LoadedModel
from ..layers.loading.lowering import lower
from ..planning import checks
from ..planning.hints import PICTURE_CHANNELS, declared_picture
from .reach import LONGEST_PERIOD, computed, find_edge_effect
from .statistics import find_statistics
from .tiling import Axis
from .traced import traced_sizes

# Deep models see hundreds of pixels, but what lies that far off has next to no weight.
MOST_OVERLAP = 40
_FIRST_SIZE = 192
_GROWTH = LONGEST_PERIOD * 3 * 5  # a multiple of any likely period


@dataclass(frozen=True, eq=False)  # it is part of the keys of plans, which must be quick to hash
class Geometry:
    source: str  # the model's name, for messages
    input: str
    output: str
    channels: int
    rows: Axis
    columns: Axis
    is_local: bool  # false if no overlap can make tiles act as the whole picture
    bytes_per_pixel: float  # the memory that all blobs take for one input pixel
    values_per_pixel: float  # the values of the largest blob for one input pixel
    has_statistics: bool = False  # the model takes means over the picture, which tiles must share
    border: Border = "edge"  # how a picture is extended for a model that needs more of it

    def result_size(self, width: int, height: int) -> tuple[int, int]:
        return self.columns.result_length(width), self.rows.result_length(height)


def measure(model: LoadedModel, output: str | None, side: int | None = None) -> Geometry:
    """Raises ModelError, with the reason, unless the model takes a picture to one at least as large.

    `side` is the user's word for the size that a model is tied to.
    """
    probe = _Probe(model, output)
    hint = declared_picture(model, probe.input) or ()
    for probe.channels in dict.fromkeys(hint[:1] + PICTURE_CHANNELS):
        sizes = range(_FIRST_SIZE, _FIRST_SIZE + LONGEST_PERIOD)
        size = next((size for size in sizes if probe.result(size, size)), None)
        if size and (geometry := _of_any_size(probe, size)):
            return geometry
        if hint[:1] == (probe.channels,) and (geometry := _of_one_size(probe, *hint[1:])):
            return geometry
        if side and (geometry := _of_one_size(probe, side, side)):
            return geometry
        tied = [(size, size)] * bool(size) + traced_sizes(model.graph)
        if geometry := next(
            filter(None, (_of_one_size(probe, *s) for s in tied if probe.is_tied_to(*s))), None
        ):
            return geometry
        if size:
            probe.refuse("the size of its result does not follow that of the picture")
    probe.refuse(
        f"it takes no picture of {_FIRST_SIZE}x{_FIRST_SIZE} or thereabouts. {probe.first_failure} "
        "If it was exported for one size, give that as the tile"
    )


class _Probe:
    def __init__(self, model: LoadedModel, output: str | None) -> None:
        self._model, self.source, graph = model, model.graph.source, model.graph
        self.border = border_of(graph.contents)
        self.channels, self.first_failure = PICTURE_CHANNELS[0], ""
        self._results: dict[tuple[int, int, int], Tensor | None] = {}
        if output is None and len(graph.output_names) != 1:
            self.refuse(f"it has several outputs ({', '.join(graph.output_names)}), and none was chosen")
        self.output = graph.output_names[0] if output is None else output
        checks.check_blob_names(graph, [self.output], "outputs", graph.output_names)
        needed, inputs = graph.trace((), [self.output])
        if len(inputs) != 1:
            self.refuse(f"it needs {len(inputs)} inputs, not one picture")
        (self.input,) = inputs
        for index in needed:
            if model.layers[index].runs_on_host:
                self.refuse(f"only a run can tell the size of the result of {graph.position(index)}")

    def refuse(self, reason: str) -> NoReturn:
        raise ModelError(f"{self.source} is no upscaler: {reason.rstrip('.')}. `run` takes any model.")

    def is_tied_to(self, height: int, width: int) -> bool:
        return bool(self.result(height, width)) and not self.result(2 * height, 2 * width)

    def result(self, height: int, width: int) -> Tensor | None:
        """Returns the model's result for that size, or None if the model refuses it."""
        shape = self.channels, height, width
        if shape not in self._results:
            try:
                with collected_notices():  # its notices would be about sizes that the user never gave
                    (result,) = lower(self._model, {self.input: (1, *shape)}, [self.output])[1]
            except InputError as error:
                self._results[shape], self.first_failure = None, self.first_failure or str(error)
                return None
            if result.rank != 4 or result.shape[:2] != (1, self.channels):
                self.refuse(f"it turns the shape {shape} into {result.shape[1:]}, not into a like picture")
            self._results[shape] = result
        return self._results[shape]


def _of_any_size(probe: _Probe, size: int) -> Geometry | None:
    square = probe.result(size, size)
    tall, wide = probe.result(size + _GROWTH, size), probe.result(size, size + _GROWTH)
    if not (square and tall and wide) or (tall.shape[3], wide.shape[2]) != square.shape[:1:-1]:
        return None
    scales = [Fraction(x.shape[axis] - square.shape[axis], _GROWTH) for axis, x in ((2, tall), (3, wide))]
    if min(scales) <= 0:
        return None
    if min(scales) < 1:
        probe.refuse(f"it shrinks pictures to {min(scales)} of their size")
    statistics = find_statistics(square, (tall, wide), _GROWTH)
    effects = [find_edge_effect(square, longer, _GROWTH, statistics) for longer in (tall, wide)]
    period = math.lcm(*(effect.period for effect in effects), *(scale.denominator for scale in scales))

    def eaten(length: int) -> list[Fraction]:
        result = probe.result(length, length)
        return [s * length - n for s, n in zip(scales, result.shape[2:], strict=True)] if result else []

    # A layer may crop to a multiple without leaving a coarser grid in the graph.
    period = next((n for n in range(period, _GROWTH, period) if eaten(size + n) == eaten(size)), _GROWTH)
    # At other lengths a stride drops pixels at one end, which would be mistaken for a border.
    if any(eaten(size)):
        lengths = [n for n in range(size, size + period) if {e.denominator for e in eaten(n)} == {1}]
        if not lengths:
            return None
        size = min(lengths, key=lambda length: sum(map(abs, eaten(length))))
    smallest = next(n for n in range(size % period or period, size + 1, period) if eaten(n) == eaten(size))
    rows, columns = (
        Axis(scale, int(lost), smallest, period, _overlap(effect.depth))
        for scale, lost, effect in zip(scales, eaten(size), effects, strict=True)
    )
    is_local = all(effect.depth is not None for effect in effects)
    return Geometry(
        probe.source,
        probe.input,
        probe.output,
        probe.channels,
        rows,
        columns,
        is_local,
        *_footprint(wide),
        bool(statistics),
        probe.border,
    )


def _of_one_size(probe: _Probe, height: int, width: int) -> Geometry | None:
    """Measures a model whose layers fix its sizes. One size cannot tell a border from a scale."""
    result = probe.result(height, width)
    scale = result.shape[2] // height if result else 0
    # A model that also takes other sizes may just shrink them all to this one, which is no scale of 1.
    least = 1 if probe.is_tied_to(height, width) else 2
    if result is None or scale < least or result.shape[2:] != (scale * height, scale * width):
        return None
    rows, columns = (
        Axis(Fraction(scale), 0, length, 1, min(MOST_OVERLAP, length // 6), is_fixed=True)
        for length in (height, width)
    )
    return Geometry(
        probe.source, probe.input, probe.output, probe.channels, rows, columns, False, *_footprint(result)
    )


def _overlap(depth: int | None) -> int:
    return MOST_OVERLAP if depth is None else min(depth, MOST_OVERLAP)


def _footprint(result: Tensor) -> tuple[float, float]:
    """For each pixel of the input, the most bytes alive at once and the values of the largest blob.

    The bytes are counted unfused and in fp32, so they err on the safe side.
    """
    tensors = computed(result)
    last_reader = {x: tensor for tensor in tensors for x in tensor.inputs if not x.is_constant}
    alive = most = 0
    for tensor in tensors:
        alive += tensor.size
        most = max(most, alive)
        alive -= sum(x.size for x in set(tensor.inputs) if last_reader.get(x) is tensor)
    pixels = math.prod(tensors[0].shape[2:])
    return 4 * most / pixels, max(tensor.size for tensor in tensors) / pixels
