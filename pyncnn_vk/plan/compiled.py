"""A compiled plan: all that the runtime needs to run a model on one range of shapes, as numbers and bytes.

A number that changes with the shapes is not stored itself. The plan holds its `Slot`: its place among the
results of the plan's formulas.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from ..array_types import Shapes
from ..integers import round_up
from .formulas import Formulas, HostFunctions

Slot = int

ALIGNMENT = 256  # the coarsest that Vulkan allows a device to ask of a binding
POOLED_BYTES = 256 << 10  # a result of this size gets memory of its own; a smaller one is quicker to copy

# A buffer's kind and number. The kinds are those of `gpu.Device.buffer`, and the four below.
BufferId = tuple[str, int]
ARENA, WEIGHT, CACHE, IMAGE = "device", "weight", "cache", "image"
TABLES = (ARENA, -1)  # what the host computes for each shape
INPUTS, RESULTS, FLAGS = ("upload", 0), ("readback", 0), ("readback", 1)
DIRECT_INPUTS = ("input", 0)  # replaces INPUTS and TABLES where kernels read what the host wrote
UNIFORMS = ("uniforms", 0)


def aligned(nbytes: int) -> int:
    return round_up(nbytes, ALIGNMENT)


class BufferRange(NamedTuple):
    buffer: BufferId
    offset: int = 0
    size: int | None = None  # None: up to the end

    def part(self, offset: int, size: int | None) -> BufferRange:
        if size is None and self.size is not None:
            size = self.size - offset
        return BufferRange(self.buffer, self.offset + offset, size)


class Pipeline(NamedTuple):
    """The fields of `gpu.PipelineSpec`, with the number of one of the plan's shaders for its code."""

    shader: int
    bindings: tuple[str, ...]
    constants: tuple[int, ...]
    push_bytes: int
    subgroup_size: int | None


class Dispatch(NamedTuple):
    pipeline: int
    bindings: tuple[BufferRange, ...]
    push: tuple[int, ...]
    grid: tuple[int, int, int] | BufferRange  # a range holds the grid of an indirect dispatch
    starts_submission: bool  # long work is cut, to stay within a display watchdog's time
    # These are for messages and for `profile`.
    kernel: str
    layers: tuple[str, ...]
    flops: int
    nbytes: int


class Table(NamedTuple):
    """An array that one of the plan's host functions computes for each shape."""

    function: int
    arguments: tuple[Slot, ...]
    nbytes: int  # for the shapes that the plan was compiled for


class Upload(NamedTuple):
    """A copy to the device: of an input, of a table, or else of the plan's `words`."""

    staged_at: int
    target: BufferRange
    nbytes: Slot
    argument: int | None = None
    dtype: str = "uint8"
    table: Table | None = None


Route = Literal[
    "direct",  # a kernel writes it to host memory
    "copied",  # from an arena to the host
    "resident",  # from an arena to the block of a DeviceArray
    "cache",  # it lies in such a block already
    "fed",  # it is an input
    "constant",
]


class Download(NamedTuple):
    """How one result reaches the caller."""

    route: Route
    dtype: str
    shape: tuple[Slot, ...]
    resident: bool
    nbytes: Slot  # the bytes to copy
    place: int = 0  # the offset in RESULTS, or the number of a cache or of an argument
    source: BufferRange | None = None
    table: Table | None = None  # what computes a constant result


class CacheForm(NamedTuple):
    """How a key/value cache is stored: as (tokens, items, heads, features padded to whole quads)."""

    element: str
    repeats: int  # how often the caller sees each stored head


class CacheGroup(NamedTuple):
    """Key/value caches of one length, which share a block of memory."""

    old_length: Slot
    length: Slot
    arguments: tuple[int, ...]  # the inputs that they extend in place, if any
    rows: tuple[tuple[int, CacheForm], ...]  # each cache's bytes for one token, and its form
    most_tokens: int  # the most that one binding holds


class Weight(NamedTuple):
    key: str  # a hash of its values and its layout
    nbytes: int


class Image(NamedTuple):
    extent: tuple[int, int, int]
    format: str
    number: int  # among the images of this extent and format, which all plans of a Net share
    nbytes: int


class WatchedInput(NamedTuple):
    """An input that would underflow fp16 in a later layer if all its values were below `least_peak`."""

    argument: int
    name: str
    least_peak: float


class CompiledPlan(NamedTuple):
    shapes: Shapes  # the shapes that it was compiled for
    batched: bool
    formulas: Formulas
    functions: HostFunctions
    shaders: tuple[bytes, ...]  # SPIR-V
    pipelines: tuple[Pipeline, ...]
    waves: tuple[tuple[Dispatch, ...], ...]  # a barrier stands between two waves
    buffers: tuple[tuple[BufferId, int], ...]  # each with its bytes
    weights: tuple[Weight, ...]
    images: tuple[Image, ...]
    uniforms: tuple[int, ...]  # the contents of UNIFORMS, as int32
    words: tuple[Slot, ...]  # the parameters and grids that change with the shapes, uploaded as int32
    uploads: tuple[Upload, ...]
    downloads: tuple[Download, ...]
    # The CACHE buffers are numbered through the groups, and then through the caches that are only read.
    cache_groups: tuple[CacheGroup, ...]
    read_caches: tuple[int, ...]  # the arguments that are caches and are not extended
    watched_inputs: tuple[WatchedInput, ...]
    fast_paths: tuple[str, ...]  # those that it uses, or would use were they not switched off
    notices: tuple[str, ...] = ()  # the warnings that lowering its layers gave

    @property
    def dispatches(self) -> list[Dispatch]:
        return [dispatch for wave in self.waves for dispatch in wave]

    @property
    def follows_shapes(self) -> bool:
        return bool(self.formulas.symbols)


class WeightPart(NamedTuple):
    number: int  # the weight's place among those that were asked for
    start: int  # within the weight's bytes
    data: NDArray[Any]  # bytes, which may go on into the following weights, each at its `aligned` place
    overflows: bool  # a finite value became infinite in fp16


# A plan's weights are too large to be part of it. This gives the bytes of some of them, in rounds of a few
# megabytes. A round's memory may be reused for the next.
WeightSource = Callable[[Sequence[Weight]], Iterator[list[WeightPart]]]
