"""The kernel that finds which of a detector's boxes overlap."""

from ... import ir
from ...integers import ceil_div
from ...ir import Tensor
from ..codegen.accessors import Accessors
from ..codegen.builder import Launch, ShaderBuilder
from ..codegen.index_space import Space
from ..ops import Convert
from ..target import Target
from .bounds import PORTABLE_THREADS
from .chooser import candidate, general
from .launching import launcher

_COST = 0.1


def _on_the_device(t: Tensor, target: Target) -> float | None:
    return _COST


@candidate("rivals", ir.Rivals, cost=_on_the_device, optional=True)
def by_all_pairs(t: Tensor, target: Target) -> Tensor:
    boxes, scores = t.inputs
    return ir.apply(t.op, ir.apply(Convert(2), boxes), scores)


@candidate("rivals-unknown", ir.Rivals, cost=general, optional=False)
def as_unknown(t: Tensor, target: Target) -> Tensor:
    """Fills every list with -2, so that the host finds the rivals itself."""
    scores = ir.reshape(t.inputs[1], (*t.shape[:2], 1, 1))
    return ir.broadcast(ir.cast(ir.elementwise("less", scores, scores), "int32") - 2, t.shape)


@launcher(ir.Rivals)
def rivals(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    anchor = shader.piece.group.domain
    op, (boxes, scores) = anchor.op, anchor.inputs
    assert isinstance(op, ir.Rivals)
    accessors.define_load("load_box", boxes, 2)
    accessors.define_load("load_score", scores, None)
    accessors.define_number("threshold", op.threshold)
    accessors.define_number("least", op.least)
    walk, count = Space(shader, anchor.shape).walk((0, 2, 1))
    shader.parameter(count, "invocations")
    shader.parameter(anchor.shape[1], "boxes")
    return shader.launch("rivals.comp", PORTABLE_THREADS, ceil_div(count, PORTABLE_THREADS), walk=walk, op=op)
