"""For each fused group: which shader, which tile and what grid."""

from collections.abc import Callable

from .. import ir
from ..compiler import Program, Target
from ..compiler.ops import Contract, Depthwise
from ..compiler.splitting import Piece
from .codegen.accessors import Accessors
from .codegen.builder import Binding, History, Launch, Source
from .gemm.launch import contract
from .recurrent import recurrent
from .reduce import rows
from .simple import pointwise, window

__all__ = ["Binding", "History", "Launch", "launch_for"]

_HEADS: dict[type[ir.Op], Callable[[Source, Accessors], Launch]] = {
    Contract: contract,
    Depthwise: window,
    ir.Pool: window,
    ir.Reduce: rows,
    ir.Normalize: rows,
    ir.Softmax: rows,
    ir.Recurrent: recurrent,
}


def launch_for(piece: Piece, program: Program, target: Target, history: History | None) -> Launch:
    """Without a history, the kernel is specialised for its shapes."""
    source = Source(piece, program.placements, target, history)
    accessors = Accessors(source)
    accessors.define_result()
    head = piece.group.head
    return (_HEADS[type(head.op)] if head else pointwise)(source, accessors)
