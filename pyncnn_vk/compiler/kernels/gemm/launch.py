"""The kernels of convolutions and matrix products."""

import math
from typing import Any

from ....capabilities import Capabilities
from ....integers import ceil_div, rounded
from ....ir import Tensor
from ....ir.symbolic import computed, dims_in, hint
from ...codegen.accessors import Accessors
from ...codegen.builder import Launch, ParameterKind, ShaderBuilder
from ...codegen.index_space import Space, axis_windows, column_rows
from ..launching import launcher
from ..reduce import define_rows
from .op import Contract
from .problem import Method, Problem, Tile
from .quantized import define_weights
from .regions import define_regions
from .tiles import EXCHANGE_BYTES, choose_tile, steps_per_split, tile_for_range
from .weights import Arrangement

_MATVEC_THREADS = 128
_FEW_FRAGMENTS = 2
_LIGHT_TILE = 4  # with at most so many fragments for a worker, a core has the registers for many workgroups


@launcher(Contract)
def contract(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    anchor, capabilities = shader.piece.group.domain, shader.target.capabilities
    op, (x, weights) = anchor.op, anchor.inputs
    assert isinstance(op, Contract)
    fragments, method = op.fragments, op.method
    element, words = define_weights(accessors, weights, fragments)
    settings = define_arithmetic(accessors, op, element, words)
    is_packed = bool(fragments.matrix) or element == "i8" or settings["half_products"]
    accessors.define_load("load", x, op.axis, packed=is_packed)

    space = Space(shader, anchor.shape)
    first_channel, last_channel = space.box[op.axis]
    n_fragments = ceil_div(space.length(op.axis), fragments.n)
    slices, slice_count = space.walk(op.weight_axes)
    problem = problem_of(anchor)
    kind = ParameterKind.FIXED if weights.is_constant else ParameterKind.SHAPE
    shader.parameter(x.shape[op.axis], "input_channels", kind)
    shader.parameter(problem.k_steps, "k_steps", kind)
    shader.parameter(first_channel // fragments.n, "first_n_fragment", kind)
    shader.parameter(last_channel + 1, "n_end", kind)
    settings["slices"] = slices

    if is_matvec(anchor):
        workgroups = define_rows(shader, n_fragments * slice_count, problem.k_steps * 4, _MATVEC_THREADS)
        shader.parameter(n_fragments, "n_fragments")
        return shader.launch("matvec.comp", _MATVEC_THREADS, workgroups, **settings)

    variants = None if op.tuned else shader.variants()
    if op.tuned:
        tile, cycles = Tile(*op.tuned), (0, 0)
    elif variants is not None and dims_in(problem):
        tile, cycles = tile_for_range(problem, capabilities, variants, not shader.specialise)
    else:
        tile, cycles = choose_tile(problem, capabilities, variants), (0, 0)
    shown = Tile(*map(hint, vars(tile).values()))
    n_blocks = ceil_div(n_fragments, tile.n_workers * tile.n_fragments)
    for name, value in (
        ("m_workers", tile.m_workers),
        ("n_workers", tile.n_workers),
        ("split_k", tile.split_k),
        ("n_blocks", n_blocks),
    ):
        shader.parameter(value, name)
    settings |= {
        "fragments": fragments,
        "windows": axis_windows(shader, op.windows, x.shape, op.column_axis if tile.stack > 1 else None),
        "m_fragments": tile.m_fragments,
        "n_fragments": tile.n_fragments,
        "winograd": method.winograd,
    }
    if method.tall:
        workgroups = define_regions(accessors, space, problem, tile, n_blocks * slice_count, settings)
        settings = {}
    else:
        m_blocks, loop = _usual_loop(shader, space, problem, tile, serves_many=variants is not None)
        workgroups, settings = m_blocks * n_blocks * slice_count, settings | loop
    return shader.launch(
        "contract_matrix.comp" if fragments.matrix else "contract_plain.comp",
        shown.workers * fragments.threads,
        workgroups,
        note=shown.describe(fragments) + "".join(f" {word}" for word in method.words),
        cycles=cycles,
        subgroup_size=fragments.threads if fragments.matrix else None,
        tall=method.tall,
        **settings,
    )


def define_arithmetic(accessors: Accessors, op: Contract, element: str, words: int) -> dict[str, Any]:
    """Enables the features that a product needs, and returns the settings of include/operands.glsl.

    `element` and `words` are what `define_weights` returned.
    """
    shader, fragments, method = accessors.shader, op.fragments, op.method
    half_products = element == "f16" and shader.target.precision.half_arithmetic and not fragments.matrix
    if half_products:
        shader.features.add("half_arithmetic")
    if half_products or method.half_sums or method.winograd:
        shader.features.add("finite_check")
        shader.guarded = True
    if fragments.matrix:
        shader.features.update(("matrix", "int8_matrix") if element == "i8" else ("matrix",))
    elif element == "i8" and shader.target.capabilities.int8_dot:
        shader.features.add("int8_dot")
    return {
        "axis": op.axis,
        "weight_axes": op.weight_axes,
        "element": element,
        "half_products": half_products,
        "half_sums": method.half_sums,
        "checks_sums": (method.half_sums or method.winograd) and not accessors.finishes_in_halves,
        "words": words,
    }


def _usual_loop(
    shader: ShaderBuilder, space: Space, problem: Problem, tile: Tile, serves_many: bool
) -> tuple[int, dict[str, Any]]:
    """Sets the parameters of a product whose tiles are not tall. Returns its m_blocks and its settings."""
    anchor, capabilities, fragments = shader.piece.group.domain, shader.target.capabilities, problem.fragments
    op = anchor.op
    assert isinstance(op, Contract)
    pixel_axes = [a for a in range(anchor.rank) if a != op.axis and a not in op.weight_axes]
    pixels, count = space.walk(pixel_axes, stack_axis=op.column_axis, stack=tile.stack)
    m_blocks = ceil_div(count, tile.m_workers * tile.m_fragments * fragments.m)
    shader.parameter(count, "m_total")
    shader.parameter(m_blocks, "m_blocks")
    shader.parameter(steps_per_split(problem, tile.split_k), "steps_per_split")

    own_fragments = tile.m_fragments * tile.stack * tile.n_fragments
    is_small = is_bound_by_latency(own_fragments, capabilities)
    exchange = 0
    if op.method.splits_k and (serves_many or tile.split_k > 1):
        # A pipeline for many shapes holds this memory even where it splits nothing, and crowds others out.
        nbytes = EXCHANGE_BYTES // (2 if serves_many and own_fragments <= _LIGHT_TILE else 1)
        nbytes = min(nbytes, capabilities.shared_bytes // (1 + fragments.staged))
        exchange = nbytes // (hint(tile.workers) * fragments.threads * 16)
    holds_loads = capabilities.defers_loads and bool(fragments.matrix)
    return m_blocks, {
        "region": None,
        "walk": pixels,
        "rows": column_rows(None if op.column_axis is None else op.windows[op.column_axis], tile.stack),
        "unroll": tile.unroll,
        "ahead": tile.ahead,
        "loads_together": holds_loads and (not problem.is_matmul or (is_small and not tile.ahead)),
        "early_extras": is_small,
        "tap_depth": op.arrangement.tap_depth,
        "exchange": exchange,
    }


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
    return problem_for(
        op.arrangement,
        op.method,
        depth=x.shape[op.axis],
        channels=op.channels,
        slices=math.prod(weights.shape[:-3]),
        stride=column.stride if column else 1,
        pixels=computed(rounded, _pixel_count(product, op)),
        height=computed(rounded, product.shape[-2]) if column else 1,
        width=computed(rounded, product.shape[-1]) if op.method.tall else 1,
    )


def problem_for(
    arrangement: Arrangement,
    method: Method,
    *,
    depth: int,
    channels: int,
    slices: int,
    stride: int,
    pixels: int,
    height: int,
    width: int,
) -> Problem:
    fragments, (k_steps, tail_steps) = arrangement.fragments, arrangement.steps(depth)
    taps, column, n_fragments = arrangement.columns, arrangement.taps[1], ceil_div(channels, fragments.n)
    return Problem(
        fragments,
        pixels,
        n_fragments,
        slices,
        k_steps,
        taps,
        column,
        stride,
        height,
        method,
        tail_steps,
        width,
    )
