"""Turns each piece of a program into a dispatch: a shader, its parameters and its grid."""

from collections.abc import Callable

from ... import ir
from ..codegen.accessors import Accessors
from ..codegen.builder import Launch, Reuse, ShaderBuilder
from ..passes.fusion import Group
from ..passes.program import Program
from ..passes.splitting import Piece
from ..target import Target

Launcher = Callable[[ShaderBuilder, Accessors], Launch]
_FIRST_SHAPE = Reuse()
LAUNCHERS: dict[type[ir.Op] | None, Launcher] = {}  # by anchor; None serves a group without one
GROUP_LAUNCHERS: dict[type[Group], Callable[[ShaderBuilder], Launch]] = {}  # for several anchors at once


def launcher(*anchors: type[ir.Anchor] | None) -> Callable[[Launcher], Launcher]:
    def register(function: Launcher) -> Launcher:
        LAUNCHERS.update(dict.fromkeys(anchors, function))
        return function

    return register


def launch_for(piece: Piece, program: Program, target: Target, reuse: Reuse = _FIRST_SHAPE) -> Launch:
    shader = ShaderBuilder(piece, program.placements, target, reuse)
    if whole := GROUP_LAUNCHERS.get(type(piece.group)):
        return whole(shader)
    accessors = Accessors(shader)
    accessors.define_result()
    anchor = piece.group.anchor
    return LAUNCHERS[type(anchor.op) if anchor else None](shader, accessors)
