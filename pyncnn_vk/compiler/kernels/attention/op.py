"""The primitive that attention becomes, and its launch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .... import ir
from ....integers import ceil_div
from ....ir import Box, Tensor
from ...codegen.accessors import Accessors
from ...codegen.builder import Launch, ShaderBuilder
from ...codegen.index_space import Space
from ..launching import launcher
from .tiles import MatrixTile, PlainTile


@dataclass(frozen=True)
class FlashAttention(ir.Attention, ir.Anchor):
    """Attention in one kernel. It has the operands of ir.Attention, and after a mask that mask's spans."""

    tile: MatrixTile | PlainTile
    stores_wide = False

    def shape(self, *shapes: ir.Shape) -> ir.Shape:
        return super().shape(*shapes[:4])

    def evaluate(self, *arrays: ir.Array) -> ir.Array:
        return super().evaluate(*arrays[:4])

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return 3

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        q, k, v, *masks = t.inputs
        group = q.shape[1] // k.shape[1]
        key_heads = box[0], (box[1][0] // group, box[1][1] // group)
        by_query = [(*box[:3], (0, x.shape[3] - 1)) for x in (q, *masks)]
        return [by_query[0], *((*key_heads, *ir.whole_box(x.shape)[2:]) for x in (k, v)), *by_query[1:]]

    def grains(self, t: Tensor) -> Sequence[int | None]:
        return 1, 1, self.tile.queries, None

    def rereads(self, t: Tensor, cores: int) -> int:
        return ir.OFTEN

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t.inputs[3:]


@launcher(FlashAttention)
def flash_attention(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    anchor = shader.piece.group.domain
    op, (q, k, v, *masks) = anchor.op, anchor.inputs
    assert isinstance(op, FlashAttention)
    tile = op.tile
    fragments = tile.fragments if isinstance(tile, MatrixTile) else None
    for name, x in (("queries", q), ("keys", k), ("values", v)):
        accessors.define_load(f"load_{name}", x, 3, packed=bool(fragments))
    if masks:
        accessors.define_load("load_mask", masks[0], None)
        accessors.define_load("load_spans", masks[1], 3)
    accessors.define_number("scale", op.scale)
    if fragments:
        shader.features.update(("matrix", "shuffle"))

    space = Space(shader, anchor.shape)
    walk, heads = space.walk((0, 1))
    query_blocks = ceil_div(space.length(2), tile.queries)
    for name, value in (
        ("keys", k.shape[2]),
        ("key_features", k.shape[3]),
        ("value_features", v.shape[3]),
        ("group", q.shape[1] // k.shape[1]),
        ("first_query", space.box[2][0]),
        ("query_end", space.box[2][1] + 1),
        ("query_blocks", query_blocks),
        ("heads", heads),
    ):
        shader.parameter(value, name)
    return shader.launch(
        "attention_matrix.comp" if fragments else "attention_plain.comp",
        tile.threads,
        heads * query_blocks,
        note=f"{tile.queries}x{tile.keys}",
        subgroup_size=fragments.threads if fragments else None,
        heads=walk,
        tile=tile,
        fragments=fragments,
        masked=bool(masks),
        rounds_halves=shader.target.capabilities.rounds_halves,
    )
