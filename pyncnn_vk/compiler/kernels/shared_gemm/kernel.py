"""The primitive of shaders/shared_gemm.comp, and its launch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....integers import ceil_div
from ....ir import Tensor
from ....ir.symbolic import smaller
from ...codegen.accessors import Accessors
from ...codegen.builder import Launch, ParameterKind, ShaderBuilder
from ...codegen.index_space import Space, axis_windows
from ..gemm.op import Contract
from ..launching import launcher
from .tiles import Tile

_RUN = 48  # at least so many terms are added in fp16 before they join the sum in fp32


@dataclass(frozen=True, kw_only=True)
class SharedGemm(Contract):
    tile: Tile

    def grains(self, t: Tensor) -> Sequence[int | None]:
        grains = list(super().grains(t))
        return [*grains[:-1], max(grains[-1] or 1, self.tile.width)]


@launcher(SharedGemm)
def shared_gemm(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    anchor = shader.piece.group.domain
    op, (x, weights) = anchor.op, anchor.inputs
    assert isinstance(op, SharedGemm)
    tile, last = op.tile, anchor.rank - 1
    accessors.define_load("load", x, op.axis, packed=tile.form.halves)
    accessors.define_words("weight_words", weights)
    if tile.form.halves:
        shader.features.add("half_arithmetic")

    space, extents = Space(shader, anchor.shape), x.shape
    first_channel, last_channel = space.box[op.axis]
    n_blocks = ceil_div(space.length(op.axis), 4 * tile.quads * tile.n_workers)
    first, final = space.box[last]
    if tile.width > 1:
        space.box[last] = first // tile.width, final // tile.width
        extents = (*extents[:-1], smaller(extents[-1], final + op.windows[-1].span - op.windows[-1].before))
    slices, slice_count = space.walk(op.weight_axes)
    pixel_axes = [a for a in range(anchor.rank) if a != op.axis and a not in op.weight_axes]
    pixels, count = space.walk(pixel_axes, stack_axis=op.column_axis, stack=tile.stack)
    m_blocks = ceil_div(count, tile.stacks * tile.m_workers)
    windows = axis_windows(shader, op.windows, extents, op.column_axis if tile.stack > 1 else None)
    if tile.width > 1:
        windows = (*windows[:-1], replace(windows[-1], padded=True))

    kind = ParameterKind.FIXED if weights.is_constant else ParameterKind.SHAPE
    shader.parameter(x.shape[op.axis], "input_channels", kind)
    shader.parameter(first_channel // 4, "first_n_fragment", kind)
    shader.parameter(last_channel + 1, "n_end", kind)
    shader.parameter(n_blocks, "n_blocks", kind)
    for name, value in (("m_total", count), ("m_blocks", m_blocks), ("row_end", final + 1)):
        shader.parameter(value, name)
    return shader.launch(
        "shared_gemm.comp",
        tile.threads,
        m_blocks * n_blocks * slice_count,
        note=" ".join(map(str, tile[:-1])),
        tile=tile,
        flush=ceil_div(_RUN, 8 * tile.depth * tile.form.column),
        axis=op.axis,
        walk=pixels,
        slices=slices,
        weight_axes=op.weight_axes,
        windows=windows,
        rows=tuple(range(tile.rows)),
        element=shader.placements[weights].layout.element,
    )
