"""Plans how a program's inputs reach the device, and how its results leave it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import ir
from ..ir import Shape, Tensor
from ..ir.symbolic import Trace, computed, hint, is_symbolic
from ..plan.compiled import (
    DIRECT_INPUTS,
    INPUTS,
    POOLED_BYTES,
    RESULTS,
    TABLES,
    BufferId,
    BufferRange,
    CacheForm,
    CacheGroup,
    Download,
    Slot,
    Table,
    Upload,
    aligned,
)
from ..plan.formulas import HostCall, copy_size
from .layout import Storage, packed_table
from .passes.caches import TOKEN_AXIS, BoundCache, Cache, extended_in_place
from .passes.program import Program
from .shape_words import Slots
from .target import Target

_MOST_DIRECT_BYTES = 32 << 20  # each run in flight takes so much of the device's memory


class Boundary(NamedTuple):
    """Where a program meets its caller."""

    inputs: Sequence[Tensor]
    # Each result: the program's tensor, its shape as stored, and how often the caller sees each head.
    results: Sequence[tuple[Tensor, Shape, int]]
    batched: bool
    resident: frozenset[int]
    least_peaks: Mapping[Tensor, float]  # see `Needs`


def is_computed(output: Tensor, resident: bool) -> bool:
    """Whether a result needs a kernel. A constant needs none, and an input only to stay on the device."""
    if isinstance(output.op, ir.Input):
        return resident and not isinstance(output.op, BoundCache)
    return not output.is_constant


@dataclass
class _Caches:
    """A CacheGroup while it is being collected."""

    old_length: int
    length: int
    arguments: list[int] = field(default_factory=list)
    rows: dict[Storage, tuple[int, CacheForm]] = field(default_factory=dict)


class Transfers:
    """A program's uploads and downloads. `ranges` places the tensors outside the arenas and the weights."""

    def __init__(
        self,
        program: Program,
        boundary: Boundary,
        word_bytes: int,
        slots: Slots,
        trace: Trace,
        target: Target,
    ) -> None:
        self._program, self._slot, self._functions = program, slots, trace.functions
        self._arguments = {t.op.name: n for n, t in enumerate(boundary.inputs) if isinstance(t.op, ir.Input)}
        self.buffer_sizes: dict[BufferId, int] = {RESULTS: 0}
        self.ranges: dict[Tensor, BufferRange] = {}

        # Reading mapped device memory is very slow, so an input that is also a result is staged.
        is_read_back = any(isinstance(t.op, ir.Input) for t, _, _ in boundary.results)
        self._add_uploads(word_bytes, target.capabilities.direct_inputs and not is_read_back)
        self._add_caches({t: repeats for t, _, repeats in boundary.results}, target)
        self.downloads = []
        for number, (t, stored, repeats) in enumerate(boundary.results):
            shape = (*stored[:1], *(n * repeats for n in stored[1:2]), *stored[2:])[not boundary.batched :]
            self.downloads.append(self._download(t, tuple(map(slots, shape)), number in boundary.resident))

    def _claim(self, buffer: BufferId, nbytes: int) -> BufferRange:
        offset = self.buffer_sizes.get(buffer, 0)
        self.buffer_sizes[buffer] = offset + aligned(nbytes)
        return BufferRange(buffer, offset, nbytes)

    def _copied_bytes(self, t: Tensor) -> Slot:
        placement = self._program.placements[t]
        nbytes = placement.layout.nbytes
        return self._slot(
            computed(copy_size, nbytes, placement.storage.nbytes) if is_symbolic(nbytes) else nbytes
        )

    def _add_uploads(self, word_bytes: int, may_be_direct: bool) -> None:
        placements = self._program.placements
        patterns = {t: pattern for t in placements if t.is_constant and (pattern := ir.Pattern([t])).dims}
        fed = [t for t in placements if isinstance(t.op, ir.Input) and not isinstance(t.op, BoundCache)]
        total = sum(aligned(placements[t].storage.nbytes) for t in (*fed, *patterns)) + aligned(word_bytes)
        is_direct = may_be_direct and total <= _MOST_DIRECT_BYTES
        staging = DIRECT_INPUTS if is_direct else INPUTS
        self.buffer_sizes[staging] = 0

        self.uploads: list[Upload] = []
        for t in fed:
            storage = placements[t].storage
            staged = self._claim(staging, storage.nbytes)
            self.ranges[t] = staged if is_direct else self._program.arena_range(storage)
            size = self._copied_bytes(t)
            self.uploads.append(Upload(staged.offset, self.ranges[t], size, self._argument(t), t.dtype))
        for t, pattern in patterns.items():
            layout, nbytes = placements[t].layout, placements[t].storage.nbytes
            staged = self._claim(staging, nbytes)
            self.ranges[t] = staged if is_direct else self._claim(TABLES, nbytes)
            packing = layout.element, layout.axis, layout.elempack, layout.order
            table = self._table(pattern, layout.nbytes, packed_table, pattern.recipe(), packing)
            self.uploads.append(Upload(staged.offset, self.ranges[t], self._copied_bytes(t), table=table))
        if word_bytes:
            staged = self._claim(staging, word_bytes)
            self.words = staged if is_direct else self._claim(TABLES, word_bytes)
            self.uploads.append(Upload(staged.offset, self.words, self._slot(word_bytes)))

    def _table(self, pattern: ir.Pattern, nbytes: int, function: Any, *given: Any) -> Table:
        """Describes a table that the host computes as `function(*given, *values of the pattern's dims)`."""
        holes = tuple(range(len(given), len(given) + len(pattern.dims)))
        number = self._functions.add(HostCall(function, (*given, *[None] * len(holes)), holes))
        return Table(number, tuple(map(self._slot, pattern.dims)), int(hint(nbytes)))

    def _add_caches(self, repeats: Mapping[Tensor, int], target: Target) -> None:
        groups: list[_Caches] = []
        for t, placement in self._program.placements.items():
            if isinstance(t.op, Cache) and placement.storage.external:
                old, layout = extended_in_place(t), placement.layout
                group = _group_for(groups, old.shape[TOKEN_AXIS] if old else 0, t.shape[TOKEN_AXIS])
                row_bytes = int(layout.strides[TOKEN_AXIS] * layout.unit_bytes)
                group.rows[placement.storage] = row_bytes, CacheForm(t.op.element, repeats.get(t, 1))
                if old and group.old_length:
                    group.arguments.append(self._argument(old))
        self.cache_groups = [
            CacheGroup(
                self._slot(group.old_length),
                self._slot(group.length),
                tuple(group.arguments),
                tuple(group.rows.values()),
                target.binding_room // max(size for size, _ in group.rows.values()),
            )
            for group in groups
        ]
        written = [storage for group in groups for storage in group.rows]
        self.caches = {storage: number for number, storage in enumerate(written)}
        self.read_caches: list[int] = []
        for t, placement in self._program.placements.items():
            if isinstance(t.op, BoundCache) and placement.storage not in self.caches:
                self.caches[placement.storage] = len(self.caches)
                self.read_caches.append(self._argument(t))

    def _argument(self, t: Tensor) -> int:
        assert isinstance(t.op, ir.Input)
        return self._arguments[t.op.name]

    def _download(self, t: Tensor, shape: tuple[Slot, ...], resident: bool) -> Download:
        uncopied = Download("constant", t.dtype, shape, resident, self._slot(0))
        if isinstance(t.op, ir.Input):
            return uncopied._replace(route="fed", place=self._argument(t))
        if isinstance(t.op, Cache):
            return uncopied._replace(route="cache", place=self.caches[self._program.placements[t].storage])
        if t.is_constant:
            pattern = ir.Pattern([t])
            return uncopied._replace(
                table=self._table(pattern, 4 * t.size, ir.Recipe.evaluate, pattern.recipe())
            )
        storage, copied = self._program.placements[t].storage, uncopied._replace(nbytes=self._copied_bytes(t))
        if resident:
            return copied._replace(route="resident", source=self._program.arena_range(storage))
        staged = self._claim(RESULTS, min(storage.nbytes, POOLED_BYTES))
        if t in self._program.direct_results:
            self.ranges[t] = staged
            return copied._replace(route="direct", place=staged.offset)
        return copied._replace(route="copied", place=staged.offset, source=self._program.arena_range(storage))


def _group_for(groups: list[_Caches], old_length: int, length: int) -> _Caches:
    for group in groups:
        # Comparing the present values first spares a guard against each group that differs.
        same = hint(group.length) == hint(length) and hint(group.old_length) == hint(old_length)
        if same and (group.length, group.old_length) == (length, old_length):
            return group
    groups.append(_Caches(old_length, length))
    return groups[-1]
