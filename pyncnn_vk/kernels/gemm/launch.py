"""The kernels of convolutions and matrix products."""

import math
from typing import Any

from ...compiler.layout import ELEMENT_TYPES
from ...compiler.ops import Contract
from ..codegen.accessors import Accessors
from ..codegen.builder import Kind, Launch, Source
from ..codegen.index_space import Space, column_rows, reaches
from ..reduce import team_size
from .tiles import Problem, choose_tile, share

_MATVEC_THREADS = 128
_EXCHANGE_BYTES = 32768  # of shared memory, for adding up the parts of a split sum


def contract(source: Source, accessors: Accessors) -> Launch:
    head, capabilities = source.piece.group.domain, source.target.capabilities
    op, (x, weights) = head.op, head.inputs
    assert isinstance(op, Contract)
    fragments = op.fragments
    element = source.placements[weights].layout.element
    half_products = element == "f16" and source.target.precision == "fp16-arithmetic" and not fragments.matrix
    accessors.define_load(
        "load", x, op.axis, packed=bool(fragments.matrix) or element == "i8" or half_products
    )
    if half_products:
        source.features.add("half_arithmetic")
        source.guarded = True
    accessors.define_words("weight_words", weights)
    if fragments.matrix:
        source.features.add("matrix")
    if element == "i8" and capabilities.int8_dot:
        source.features.add("int8_dot")

    space = Space(source, head.shape)
    first_channel, last_channel = space.box[op.axis]
    tiles = -(-space.length(op.axis) // fragments.channels)
    slices, slice_count = space.walk(op.weight_axes)
    pixel_axes = [a for a in range(head.rank) if a != op.axis and a not in op.weight_axes]
    column = None if op.column_axis is None else op.windows[op.column_axis]
    taps = math.prod(w.kernel for a, w in enumerate(op.windows) if a != op.column_axis)
    chunks = math.ceil(math.ceil(x.shape[op.axis] / op.tap_depth) * op.tap_depth * taps / fragments.depth)
    kind = Kind.FIXED if weights.is_constant else Kind.SHAPE
    source.parameter(x.shape[op.axis], "input_channels", kind)
    source.parameter(chunks, "chunks", kind)
    source.parameter(first_channel // fragments.channels, "first_tile", kind)
    source.parameter(last_channel + 1, "channel_end", kind)
    settings: dict[str, Any] = {
        "axis": op.axis,
        "slices": slices,
        "weight_axes": op.weight_axes,
        "element": element,
        "half_products": half_products,
        "words": weights.shape[-1] // fragments.lanes * ELEMENT_TYPES[element].itemsize // 16,
    }

    pixel_count = math.prod(head.shape[a] for a in pixel_axes)
    if pixel_count == 1 and not fragments.matrix and all(w.kernel == 1 and w.before == 0 for w in op.windows):
        rows = tiles * slice_count
        team = team_size(source, rows, chunks * 4, _MATVEC_THREADS)
        for name, value in (("team", team), ("rows", rows), ("tiles", tiles)):
            source.parameter(value, name)
        return source.launch("matvec.comp", _MATVEC_THREADS, -(-rows * team // _MATVEC_THREADS), **settings)

    problem = Problem(
        fragments,
        _rounded(pixel_count),
        -(-op.channels // fragments.channels),
        math.prod(weights.shape[:-3]),
        chunks,
        taps,
        column.kernel if column else 1,
        column.stride if column else 1,
        _rounded(head.shape[head.rank - 2]) if column else 1,
    )
    tile = choose_tile(problem, capabilities, source.habits())
    pixels, count = space.walk(pixel_axes, stack_axis=op.column_axis, stack=tile.stack)
    pixel_blocks = -(-count // (tile.pixel_units * tile.across * fragments.pixels))
    channel_blocks = -(-tiles // (tile.channel_units * tile.channels))
    for name, value in (
        ("pixels", count),
        ("pixel_units", tile.pixel_units),
        ("channel_units", tile.channel_units),
        ("parts", tile.parts),
        ("share", share(problem, tile.parts)),
        ("pixel_blocks", pixel_blocks),
        ("channel_blocks", channel_blocks),
    ):
        source.parameter(value, name)
    threads = tile.units * fragments.lanes
    return source.launch(
        "contract_matrix.comp" if fragments.matrix else "contract_plain.comp",
        threads,
        pixel_blocks * channel_blocks * slice_count,
        note=tile.describe(fragments),
        subgroup_size=fragments.lanes if fragments.matrix else None,
        walk=pixels,
        reaches=reaches(source, op.windows, x.shape, op.column_axis if tile.stack > 1 else None),
        rows=column_rows(column, tile.stack),
        fragments=fragments,
        across=tile.across,
        tiles=tile.channels,
        unroll=tile.unroll,
        ahead=tile.ahead,
        tap_depth=op.tap_depth,
        exchange=min(capabilities.shared_bytes // (1 + fragments.staged), _EXCHANGE_BYTES) // (threads * 16)
        if tile.parts > 1 or not source.specialise
        else 0,
        **settings,
    )


def _rounded(count: int) -> int:
    """Up to three significant bits, so that near shapes share the search for a tile."""
    step = 1 << max(count.bit_length() - 3, 0)
    return -(-count // step) * step
