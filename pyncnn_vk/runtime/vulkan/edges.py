"""How a program's inputs reach the device, and how its results leave it."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ... import ir
from ...compiler.layout import Layout, Storage, make_layout
from ...compiler.passes.caches import TOKEN_AXIS, BoundCache, Cache, CacheForm, extended_in_place
from ...compiler.passes.program import Program, aligned
from ...ir import Array, Shape, Tensor
from ...ir.symbolic import computed, hint, is_symbolic
from ..interface import Delivery
from .blocks import Rows
from .shape_words import ShapeWords
from .workspace import DIRECT_INPUTS, INPUTS, RESULTS, TABLES, Name

POOLED_BYTES = 256 << 10  # a smaller result is quicker to copy once more on the host
_MOST_DIRECT_BYTES = 32 << 20  # each run in flight takes so much of the device's memory
_LEAST_COPY = 32 << 10  # takes no longer than a copy of one byte
_REMEMBERED_TABLES, _REMEMBERED_TABLE_BYTES = 4096, 32 << 20  # of each constant that follows from a shape


def copy_size(nbytes: int, most: int) -> int:
    """A copy's size is recorded, so near sizes are rounded to one."""
    step = max(1 << max(nbytes.bit_length() - 3, 0), _LEAST_COPY)
    return min(-(-nbytes // step) * step, most)


class Route(enum.Enum):
    DIRECT = enum.auto()  # a kernel writes it to host memory
    COPIED = enum.auto()  # from an arena to the host
    RESIDENT = enum.auto()  # from an arena to a block
    CACHE = enum.auto()  # it lies in a block
    FED = enum.auto()  # it is an input
    CONSTANT = enum.auto()


class Upload(NamedTuple):
    """An input, or something that the host computes for each shape."""

    tensor: Tensor | None  # None: the shape's words
    staged_at: int
    argument: int | None = None  # the number of an input
    table_at: int = 0  # of the others


class Download(NamedTuple):
    route: Route
    tensor: Tensor
    dtype: np.dtype[Any]
    place: int  # the offset in the staging buffer; or the number of a cache, an argument or a constant
    resident: bool


@dataclass
class Shelf:
    """Caches of one length, which share a block."""

    length: int
    arguments: list[int] | None  # the inputs that they extend in place
    old_length: int
    storages: list[Storage] = field(default_factory=list)
    rows: Rows = ()


class Sizes(NamedTuple):
    """All that differs between the shapes that one program serves."""

    copies: tuple[int, ...]  # the bytes of each upload, then of each download; see `copy_size`
    shapes: tuple[Shape, ...]  # of the results, as the caller gets them
    tables: list[Array]  # the bytes of each upload that is no input
    constants: list[Array]
    lengths: tuple[tuple[int, int], ...]  # of each shelf, before and after


class Edges:
    def __init__(
        self,
        program: Program,
        inputs: Sequence[Tensor],
        outputs: Sequence[tuple[Tensor, int]],
        words: ShapeWords,
        delivery: Delivery,
        direct_inputs: bool,
    ) -> None:
        """Each output comes with the repeats of its heads. `program` has those that `is_computed` accepts."""
        self._placements, self._words = program.placements, words
        self._arguments = {t.op.name: n for n, t in enumerate(inputs) if isinstance(t.op, ir.Input)}
        self.buffer_sizes: dict[Name, int] = {INPUTS: 0, RESULTS: 0, TABLES: 0}
        self._copies: list[int] = []
        self.uploads: list[Upload] = []
        self._tables: list[_HostConstant] = []
        self._add_uploads()
        self.table_uploads = [upload for upload in self.uploads if upload.argument is None]
        self.input_uploads = [  # each with its number, its argument and its dtype
            (number, upload.argument, np.dtype(upload.tensor.dtype))
            for number, upload in enumerate(self.uploads)
            if upload.tensor and upload.argument is not None
        ]

        results = iter(program.results)
        made = [(next(results) if is_computed(t, n, delivery) else t, r) for n, (t, r) in enumerate(outputs)]
        self.shelves: list[Shelf] = []
        self.read_caches: dict[Storage, int] = {}  # those that are only read, with their arguments
        self._add_caches(dict(made))
        self.external = [*(s for shelf in self.shelves for s in shelf.storages), *self.read_caches]
        self._constants: list[_HostConstant] = []
        self.downloads = [self._download(t, n in delivery.resident, program) for n, (t, _) in enumerate(made)]
        self._shapes = [
            (*t.shape[:1], *(n * repeats for n in t.shape[1:2]), *t.shape[2:])[not delivery.batched :]
            for t, repeats in outputs
        ]
        is_read_back = any(download.route is Route.FED for download in self.downloads)
        self.is_direct = (
            direct_inputs and self.buffer_sizes[INPUTS] <= _MOST_DIRECT_BYTES and not is_read_back
        )
        self.staging = DIRECT_INPUTS if self.is_direct else INPUTS
        if self.is_direct:
            self.buffer_sizes[DIRECT_INPUTS] = self.buffer_sizes.pop(INPUTS)
            del self.buffer_sizes[TABLES]

    @property
    def dims(self) -> Sequence[Any]:
        lengths = [(shelf.old_length, shelf.length) for shelf in self.shelves]
        tables, constants = ([x.dims for x in each] for each in (self._tables, self._constants))
        return tuple(self._copies), self._shapes, self._words.dims, tables, constants, lengths

    def sizes(self, values: Any) -> Sizes:
        copies, shapes, words, tables, constants, lengths = values
        made = [table.array(*given) for table, given in zip(self._tables, tables, strict=True)]
        if self._words.nbytes:
            made.append(self._words.table(words).view(np.uint8))
        results = [constant.array(*given) for constant, given in zip(self._constants, constants, strict=True)]
        return Sizes(copies, shapes, made, results, lengths)

    def _claim(self, name: Name, nbytes: int) -> int:
        offset = self.buffer_sizes[name]
        self.buffer_sizes[name] += aligned(nbytes)
        return offset

    def _add_copy(self, t: Tensor) -> int:
        """Returns the most bytes that it can have."""
        placement = self._placements[t]
        nbytes, most = placement.layout.nbytes, placement.storage.nbytes
        self._copies.append(computed(copy_size, nbytes, most) if is_symbolic(nbytes) else nbytes)
        return most

    def _add_uploads(self) -> None:
        for t, placement in self._placements.items():
            if isinstance(t.op, ir.Input) and not isinstance(t.op, BoundCache):
                self.uploads.append(
                    Upload(t, self._claim(INPUTS, self._add_copy(t)), self._arguments[t.op.name])
                )
            elif t.is_constant and (pattern := ir.Pattern([t])).dims:
                most = self._add_copy(t)
                self.uploads.append(Upload(t, self._claim(INPUTS, most), None, self._claim(TABLES, most)))
                self._tables.append(_HostConstant(pattern, placement.layout, hint(placement.layout.nbytes)))
        if nbytes := self._words.nbytes:
            self._copies.append(nbytes)
            self.uploads.append(Upload(None, self._claim(INPUTS, nbytes), None, self._claim(TABLES, nbytes)))

    def _add_caches(self, repeats: dict[Tensor, int]) -> None:
        for t, placement in self._placements.items():
            if isinstance(t.op, Cache) and placement.storage.external:
                old = extended_in_place(t)
                shelf = self._shelf(t.shape[TOKEN_AXIS], old.shape[TOKEN_AXIS] if old else 0)
                layout = placement.layout
                row_bytes = int(layout.strides[TOKEN_AXIS] * layout.unit_bytes)
                shelf.storages.append(placement.storage)
                shelf.rows += ((row_bytes, CacheForm(t.op.element, repeats.get(t, 1))),)
                if old and shelf.arguments is not None:
                    shelf.arguments.append(self._argument(old))
        shelved = {storage for shelf in self.shelves for storage in shelf.storages}
        for t, placement in self._placements.items():
            if isinstance(t.op, BoundCache) and placement.storage not in shelved:
                self.read_caches[placement.storage] = self._argument(t)

    def _argument(self, t: Tensor) -> int:
        assert isinstance(t.op, ir.Input)
        return self._arguments[t.op.name]

    def _shelf(self, length: int, old_length: int) -> Shelf:
        for shelf in self.shelves:
            same = hint(shelf.length) == hint(length) and hint(shelf.old_length) == hint(old_length)
            if same and (shelf.length, shelf.old_length) == (length, old_length):
                return shelf
        self.shelves.append(Shelf(length, [] if old_length else None, old_length))
        return self.shelves[-1]

    def _download(self, t: Tensor, resident: bool, program: Program) -> Download:
        download = partial(Download, tensor=t, dtype=np.dtype(t.dtype), resident=resident)
        if t.is_constant or isinstance(t.op, ir.Input | Cache):
            self._copies.append(0)
            if isinstance(t.op, ir.Input):
                return download(Route.FED, place=self._argument(t))
            if isinstance(t.op, Cache):
                return download(Route.CACHE, place=self.external.index(self._placements[t].storage))
            self._constants.append(_HostConstant(ir.Pattern([t]), None, 4 * hint(t.size)))
            return download(Route.CONSTANT, place=len(self._constants) - 1)
        most = self._add_copy(t)
        if resident:
            return download(Route.RESIDENT, place=0)
        route = Route.DIRECT if t in program.direct_results else Route.COPIED
        return download(route, place=self._claim(RESULTS, min(most, POOLED_BYTES)))


def is_computed(output: Tensor, number: int, delivery: Delivery) -> bool:
    """Constants and mere inputs need no kernel, unless that is how an input gets to the device."""
    if isinstance(output.op, ir.Input):
        return number in delivery.resident and not isinstance(output.op, BoundCache)
    return not output.is_constant


class _HostConstant:
    """A constant's values for each shape; with a layout, its bytes."""

    def __init__(self, pattern: ir.Pattern, layout: Layout | None, nbytes: int) -> None:
        self.dims = pattern.dims
        remembered = min(max(_REMEMBERED_TABLE_BYTES // max(nbytes, 1), 1), _REMEMBERED_TABLES)
        self.array = lru_cache(remembered)(partial(_evaluated, pattern, layout))


def _evaluated(pattern: ir.Pattern, layout: Layout | None, *values: int) -> Array:
    (t,) = pattern.instance(values)
    array = t.op.evaluate() if isinstance(t.op, ir.Constant) else ir.evaluate([t], {})[0]
    if layout is None:
        return array
    layout = make_layout(t.shape, layout.element, layout.axis, layout.elempack, layout.order)
    return layout.pack(array).reshape(-1).view(np.uint8)
