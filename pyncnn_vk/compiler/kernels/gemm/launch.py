"""The kernels of convolutions and matrix products."""

import math
from typing import Any

from ....capabilities import Capabilities
from ....ir import Tensor
from ....ir.symbolic import computed, dims_in, hint
from ...codegen.accessors import Accessors
from ...codegen.builder import Kind, Launch, ShaderBuilder
from ...codegen.index_space import Space, axis_windows, column_rows
from ..launching import launcher
from ..reduce import team_size
from ..tile_space import rounded
from .op import Contract
from .quantized import define_weights
from .tiles import EXCHANGE_BYTES, Problem, Tile, choose_tile, steps_per_split, tile_for_range

_MATVEC_THREADS = 128
_FEW_FRAGMENTS = 2
_LIGHT_TILE = 4  # fragments of a worker. A core has the registers for many such workgroups.


@launcher(Contract)
def contract(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    anchor, capabilities = shader.piece.group.domain, shader.target.capabilities
    op, (x, weights) = anchor.op, anchor.inputs
    assert isinstance(op, Contract)
    fragments = op.fragments
    element, words = define_weights(accessors, weights, fragments)
    half_products = element == "f16" and shader.target.precision.half_arithmetic and not fragments.matrix
    accessors.define_load(
        "load", x, op.axis, packed=bool(fragments.matrix) or element == "i8" or half_products
    )
    if half_products:
        shader.features.add("half_arithmetic")
        shader.guarded = True
    if fragments.matrix:
        shader.features.update(("matrix", "int8_matrix") if element == "i8" else ("matrix",))
    elif element == "i8" and capabilities.int8_dot:
        shader.features.add("int8_dot")

    space = Space(shader, anchor.shape)
    first_channel, last_channel = space.box[op.axis]
    n_fragments = -(-space.length(op.axis) // fragments.n)
    slices, slice_count = space.walk(op.weight_axes)
    pixel_axes = [a for a in range(anchor.rank) if a != op.axis and a not in op.weight_axes]
    column = None if op.column_axis is None else op.windows[op.column_axis]
    problem = problem_of(anchor)
    k_steps = problem.k_steps
    kind = Kind.FIXED if weights.is_constant else Kind.SHAPE
    shader.parameter(x.shape[op.axis], "input_channels", kind)
    shader.parameter(k_steps, "k_steps", kind)
    shader.parameter(first_channel // fragments.n, "first_n_fragment", kind)
    shader.parameter(last_channel + 1, "n_end", kind)
    settings: dict[str, Any] = {
        "axis": op.axis,
        "slices": slices,
        "weight_axes": op.weight_axes,
        "element": element,
        "half_products": half_products,
        "words": words,
    }

    if is_matvec(anchor):
        rows = n_fragments * slice_count
        team = team_size(shader, rows, k_steps * 4, _MATVEC_THREADS)
        for name, value in (("team", team), ("rows", rows), ("n_fragments", n_fragments)):
            shader.parameter(value, name)
        return shader.launch("matvec.comp", _MATVEC_THREADS, -(-rows * team // _MATVEC_THREADS), **settings)

    variants = None if op.tuned else shader.variants()
    if op.tuned:
        tile, cycles = Tile(*op.tuned), (0, 0)
    elif variants is not None and dims_in(problem):
        tile, cycles = tile_for_range(problem, capabilities, variants, not shader.specialise)
    else:
        tile, cycles = choose_tile(problem, capabilities, variants), (0, 0)
    shown = Tile(*map(hint, vars(tile).values()))
    pixels, count = space.walk(pixel_axes, stack_axis=op.column_axis, stack=tile.stack)
    m_blocks = -(-count // (tile.m_workers * tile.m_fragments * fragments.m))
    n_blocks = -(-n_fragments // (tile.n_workers * tile.n_fragments))
    for name, value in (
        ("m_total", count),
        ("m_workers", tile.m_workers),
        ("n_workers", tile.n_workers),
        ("split_k", tile.split_k),
        ("steps_per_split", steps_per_split(problem, tile.split_k)),
        ("m_blocks", m_blocks),
        ("n_blocks", n_blocks),
    ):
        shader.parameter(value, name)
    own_fragments = shown.m_fragments * shown.stack * shown.n_fragments
    is_small = is_bound_by_latency(own_fragments, capabilities)
    # A pipeline for many shapes holds this memory even where it splits nothing, and crowds others out.
    exchange = EXCHANGE_BYTES // (2 if variants is not None and own_fragments <= _LIGHT_TILE else 1)
    threads = shown.workers * fragments.threads
    return shader.launch(
        "contract_matrix.comp" if fragments.matrix else "contract_plain.comp",
        threads,
        m_blocks * n_blocks * slice_count,
        note=shown.describe(fragments),
        cycles=cycles,
        subgroup_size=fragments.threads if fragments.matrix else None,
        walk=pixels,
        windows=axis_windows(shader, op.windows, x.shape, op.column_axis if tile.stack > 1 else None),
        rows=column_rows(column, tile.stack),
        fragments=fragments,
        m_fragments=tile.m_fragments,
        n_fragments=tile.n_fragments,
        unroll=tile.unroll,
        ahead=tile.ahead,
        loads_together=capabilities.defers_loads
        and fragments.matrix
        and (not problem.is_matmul or (is_small and not tile.ahead)),
        early_extras=is_small,
        tap_depth=op.tap_depth,
        exchange=min(capabilities.shared_bytes // (1 + fragments.staged), exchange) // (threads * 16)
        if variants is not None or tile.split_k > 1
        else 0,
        **settings,
    )


def is_bound_by_latency(fragments: int, capabilities: Capabilities) -> bool:
    """Whether a worker with so many fragments of sums gains from asking early for all that it will load."""
    return capabilities.defers_loads and fragments <= _FEW_FRAGMENTS


def _pixel_count(product: Tensor, op: Contract) -> int:
    return math.prod(n for a, n in enumerate(product.shape) if a != op.axis and a not in op.weight_axes)


def is_matvec(product: Tensor) -> bool:
    op = product.op
    assert isinstance(op, Contract)
    is_vector = _pixel_count(product, op) == 1 and not op.fragments.matrix
    return is_vector and all(w.kernel == 1 and w.before == 0 for w in op.windows)


def problem_of(product: Tensor) -> Problem:
    op, (x, weights) = product.op, product.inputs
    assert isinstance(op, Contract)
    column = None if op.column_axis is None else op.windows[op.column_axis]
    taps = math.prod(w.kernel for a, w in enumerate(op.windows) if a != op.column_axis)
    blocks = -(-x.shape[op.axis] // op.tap_depth)
    return Problem(
        op.fragments,
        computed(rounded, _pixel_count(product, op)),
        -(-op.channels // op.fragments.n),
        math.prod(weights.shape[:-3]),
        -(-blocks * op.tap_depth * taps // op.fragments.k),
        taps,
        column.kernel if column else 1,
        column.stride if column else 1,
        computed(rounded, product.shape[product.rank - 2]) if column else 1,
    )


def present_problem(product: Tensor) -> Problem:
    fragments, *extents = vars(problem_of(product)).values()
    return Problem(fragments, *map(hint, extents))
