"""Cuts a convolution with tall tiles into an interior and a border; see shaders/include/tall_tiles.glsl."""

from dataclasses import replace
from typing import Any

from ....integers import ceil_div
from ....ir import Window
from ....ir.symbolic import larger, smaller
from ...codegen.accessors import Accessors
from ...codegen.index_space import Space, column_rows
from ...codegen.templates import render
from .op import Contract
from .problem import Problem, Tile
from .tall_tiles import BORDER_STACK


def _unpadded(window: Window, extent: int, first: int, last: int) -> tuple[int, int]:
    """The start and the end of the results from `first` to `last` whose windows lie within the input."""
    start = ceil_div(window.before, window.stride)
    end = (extent + window.before - window.span) // window.stride + 1
    return larger(start, first), smaller(end, last + 1)


def define_regions(
    accessors: Accessors, space: Space, problem: Problem, tile: Tile, repeats: int, settings: dict[str, Any]
) -> int:
    """Writes the kernel of each region, and returns the workgroups of both.

    `repeats` is the number of workgroups that work on the same pixels.
    """
    shader = accessors.shader
    anchor = shader.piece.group.domain
    op, (x, weights) = anchor.op, anchor.inputs
    assert isinstance(op, Contract)
    (first_row, last_row), (first_column, last_column) = space.box[-2:]
    left, right = _unpadded(op.windows[-1], x.shape[-1], first_column, last_column)
    top, bottom = _unpadded(op.windows[-2], x.shape[-2], first_row, last_row)
    # The border's tiles, and with them Winograd's pairs of rows, start from the first row.
    top, bottom = top + (first_row - top) % BORDER_STACK, bottom - (bottom - first_row) % BORDER_STACK
    if bottom - top < tile.stack or right <= left:
        top, bottom, left, right = first_row, first_row, first_column, first_column + 1
    width, inner_stacks = last_column + 1 - first_column, (bottom - top) // BORDER_STACK
    outer_pixels = (ceil_div(last_row + 1 - first_row, BORDER_STACK) - inner_stacks) * width
    for name, value in (
        ("first_row", first_row),
        ("top", top),
        ("bottom", bottom),
        ("first_column", first_column),
        ("left", left),
        ("right", right),
        ("end_column", last_column + 1),
        ("outer_pixels", outer_pixels),
    ):
        shader.parameter(value, name)

    picture_axes = [a for a in range(op.axis) if a not in op.weight_axes]
    pictures, count = space.walk(picture_axes, stack_axis=op.column_axis, stack=tile.stack)
    accessors.define_word_index("weight", weights)
    folded = op.arrangement.folded_fragment(op.channels)
    if folded is not None:
        shader.features.add("shuffle")
    settings = settings | {
        "strided": accessors.define_quad_index("load", x, op.axis),
        "folded": folded,
        "fills_packs": accessors.may_fill_packs(op.fragments.n),
        "taps": problem.taps,
        "tail_steps": problem.tail_steps,
        "tail_depth": op.arrangement.tail_depth,
        "early_extras": False,
        "exchange": 0,
    }

    def define(region: str, pixels: int, stack: int, unroll: int, ahead: int) -> int:
        m_blocks = ceil_div(pixels * count, tile.m_workers * op.fragments.m)
        with shader.scope(region):
            shader.parameter(larger(pixels, 1), "picture_pixels")
            shader.parameter(pixels * count, "m_total")
            shader.parameter(larger(m_blocks, 1), "m_blocks")
            source = render(
                "contract.glsl",
                region=region,
                walk=replace(pictures, stack=stack),
                rows=column_rows(op.windows[-2], stack),
                unroll=unroll,
                ahead=ahead,
                rounds=min(problem.k_steps // unroll, 2),  # the source is the same for two or more
                **settings,
            )
            shader.code.append(source)
        return m_blocks * repeats

    border_pixels = outer_pixels + inner_stacks * (width - (right - left))
    inner_pixels = ceil_div(bottom - top, tile.stack) * width
    border = define("border", border_pixels, BORDER_STACK, problem.taps, 0)
    shader.parameter(border, "border_workgroups")
    return border + define("interior", inner_pixels, tile.stack, tile.unroll, tile.ahead)
