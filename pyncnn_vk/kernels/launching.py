"""Turns each piece of a program into a dispatch: a shader, its parameters and its grid."""

from collections.abc import Callable

from .. import ir
from ..compiler import Program, Target
from ..compiler.splitting import Piece
from .codegen.accessors import Accessors
from .codegen.builder import History, Launch, ShaderBuilder

Launcher = Callable[[ShaderBuilder, Accessors], Launch]
LAUNCHERS: dict[type[ir.Op] | None, Launcher] = {}  # None: a group without an anchor


def launcher(*anchors: type[ir.Anchor] | None) -> Callable[[Launcher], Launcher]:
    def register(function: Launcher) -> Launcher:
        LAUNCHERS.update(dict.fromkeys(anchors, function))
        return function

    return register


def launch_for(piece: Piece, program: Program, target: Target, history: History | None) -> Launch:
    """Without a history, the kernel is specialised for its shapes."""
    shader = ShaderBuilder(piece, program.placements, target, history)
    accessors = Accessors(shader)
    accessors.define_result()
    anchor = piece.group.anchor
    return LAUNCHERS[type(anchor.op) if anchor else None](shader, accessors)
