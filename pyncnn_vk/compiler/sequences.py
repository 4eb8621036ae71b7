"""Cuts a Recurrent into runs of steps that one workgroup can take, or else into single steps."""

from .. import ir
from ..ir import Tensor
from .target import Target

THREADS = 128  # the most that every device has
_MOST_TURNS = 30000  # of all an invocation's loops: lavapipe silently stops at 65535
_FEWEST_STEPS = 3  # for fewer, the whole device's matrix-vector kernel is quicker


def in_parts(t: Tensor, op: ir.Recurrent, target: Target) -> Tensor | None:
    """None if the kernel takes it whole."""
    drive, weights, table = t.inputs
    steps, (gates, width) = t.shape[1], drive.shape[2:]
    turns = (width + 100) * -(-width // (4 * THREADS)) * 3
    room = target.capabilities.binding_bytes // 8  # floats, with half to spare
    run = min(_MOST_TURNS // turns, room // (gates * width) - 1)
    fits = 16 * (THREADS + 3 * width // 4) <= target.capabilities.shared_bytes
    fits = fits and max(weights.size, table.size) <= room and min(run, steps) >= _FEWEST_STEPS
    if fits and steps <= run:
        return None

    state, parts = ir.narrow(ir.narrow(drive, 1, 0, 1), 2, 0, op.states), []
    for first in range(0, steps, run if fits else 1):
        if fits:
            part = ir.recurrent_drive(state, ir.narrow(drive, 1, 1 + first, min(run, steps - first)))
            parts.append(ir.apply(op, part, weights, table))
        else:
            parts.append(op.step(state, ir.narrow(drive, 1, 1 + first, 1), weights, table))
        state = ir.narrow(parts[-1], 1, parts[-1].shape[1] - 1, 1)
    return ir.concat(parts, 1)
