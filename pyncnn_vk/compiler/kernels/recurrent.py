"""The kernel of RNN, GRU and LSTM: one workgroup takes a sequence from end to end."""

from dataclasses import replace

from ... import ir
from ...ir import Tensor
from ...ir.symbolic import hint, room
from ..codegen.accessors import Accessors
from ..codegen.builder import Kind, Launch, ShaderBuilder
from ..codegen.index_space import Space, bucket
from ..ops import Convert
from ..target import Target
from .bounds import MOST_TURNS, PORTABLE_THREADS
from .chooser import candidate, general, written_as
from .launching import launcher

_MOST_THREADS = 1024
_FEWEST_STEPS = 3  # for fewer, the whole device's matrix-vector kernel is quicker
_KERNEL_COST = 0.1
_MORE_RUNS = 1.5  # than a sequence needs, in a plan that is to serve longer ones too


def _room_for_threads(width: int, target: Target) -> int:
    """Shared memory holds three vectors of the state's width, and then a quad for each invocation."""
    return target.capabilities.shared_bytes // 16 - 3 * width // 4


def _longest_run(t: Tensor, target: Target) -> int:
    """The most steps that one dispatch can take."""
    drive, weights, table = t.inputs
    gates, width = drive.shape[2:]
    floats = target.capabilities.binding_bytes // 8  # with half to spare
    if _room_for_threads(width, target) < PORTABLE_THREADS or max(weights.size, table.size) > floats:
        return 0
    # A step has three loops over an invocation's quads of units, each around a sum and its combination.
    turns = 3 * -(-width // (4 * PORTABLE_THREADS)) * (width + 100)
    return min(MOST_TURNS // 2 // turns, floats // (gates * width) - 1)


def _fits_a_workgroup(t: Tensor, target: Target) -> float | None:
    return _KERNEL_COST if min(_longest_run(t, target), t.shape[1]) >= _FEWEST_STEPS else None


@candidate("recurrent", ir.Recurrent, cost=_fits_a_workgroup, optional=True)
def in_runs(t: Tensor, target: Target) -> Tensor:
    drive, weights, table = t.inputs
    steps, run = t.shape[1], _longest_run(t, target)
    if steps <= run:
        return ir.apply(t.op, ir.apply(Convert(3), drive), weights, table)
    state, parts = _first_state(t), []
    # The state passes between runs unrounded, so their number changes no bit.
    runs = room(-(-steps // run), _MORE_RUNS, hint(steps) // _FEWEST_STEPS)
    length = -(-steps // runs)
    drive = ir.pad(drive, (0,) * 4, (0, runs * length - steps, 0, 0))
    for number in range(runs):
        part = ir.recurrent_drive(state, ir.narrow(drive, 1, 1 + number * length, length))
        parts.append(ir.apply(t.op, part, weights, table))
        state = ir.narrow(parts[-1], 1, parts[-1].shape[1] - 1, 1)
    joined = ir.narrow(ir.concat(parts, 1), 1, 0, steps)
    ir.stamp([joined], replace(t.origin or ir.NO_LAYER, precise=True))  # as the result of a single run is
    return written_as(joined, t, target)


@candidate("recurrent-steps", ir.Recurrent, cost=general, optional=False)
def step_by_step(t: Tensor, target: Target) -> Tensor:
    assert isinstance(t.op, ir.Recurrent)
    drive, weights, table = t.inputs
    states = [_first_state(t)]
    for step in range(t.shape[1]):
        states.append(t.op.step(states[-1], ir.narrow(drive, 1, 1 + step, 1), weights, table))
    return written_as(ir.concat(states[1:], 1), t, target)


def _first_state(t: Tensor) -> Tensor:
    return ir.narrow(ir.narrow(t.inputs[0], 1, 0, 1), 2, 0, t.shape[2])


@launcher(ir.Recurrent)
def recurrent(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    anchor, capabilities = shader.piece.group.domain, shader.target.capabilities
    assert isinstance(anchor.op, ir.Recurrent)
    for name, operand in zip(("drive", "weight", "table"), anchor.inputs, strict=True):
        accessors.define_load(name, operand, 3)
    width = anchor.shape[3]
    spare = _room_for_threads(width, shader.target)
    threads = min(
        max(bucket(width) * 4, PORTABLE_THREADS), _MOST_THREADS, capabilities.workgroup_threads, spare
    )
    threads = 1 << threads.bit_length() - 1
    space = Space(shader, anchor.shape)
    shader.features.add("math")
    shader.parameter(max(threads // bucket(width // 4), 1), "team", Kind.FIXED)
    shader.parameter(space.box[0][0], "first_item", Kind.DATA)
    shader.parameter(anchor.shape[1], "steps")
    quantized = anchor.inputs[1].dtype == "int8"
    gates = ir.GATES[anchor.op.cell]
    return shader.launch(
        "recurrent.comp",
        threads,
        space.length(0),
        op=anchor.op,
        gates=gates,
        width=width,
        quantized=quantized,
    )
