"""The kernel of RNN, GRU and LSTM: one workgroup takes a sequence from end to end."""

from dataclasses import replace
from typing import NamedTuple

from ... import ir
from ...capabilities import Capabilities
from ...integers import ceil_div, round_up
from ...ir import Tensor
from ...ir.symbolic import fixed, hint, room
from ..codegen.accessors import Accessors
from ..codegen.builder import Launch, ParameterKind, ShaderBuilder
from ..codegen.index_space import Space
from ..ops import Convert, PackedWeights
from ..target import Target
from .bounds import MOST_TURNS, PORTABLE_THREADS
from .chooser import candidate, general, written_as
from .launching import launcher

_MOST_THREADS, _MOST_SPLITS = 1024, 8
_WARPS = 64  # a workgroup is a multiple of this, the widest of common subgroups
_MOST_REGISTERS, _OTHER_REGISTERS = 224, 32  # an invocation's total, and those that hold no weights
_FEWEST_STEPS = 3  # for fewer steps, the whole device's matrix-vector kernel is quicker
_KERNEL_COST = 0.1
_MORE_RUNS = 1.5  # a plan has up to this factor more dispatches than it needs, to serve longer sequences


class Share(NamedTuple):
    """How a workgroup shares out a step's product; see the header of shaders/recurrent.comp."""

    threads: int
    splits: int
    run: int
    held: int


def share_for(gates: int, width: int, capabilities: Capabilities) -> Share | None:
    """Shares a step out, or returns None if shared memory cannot hold the state and each job's sums."""
    quads, most = width // 4, min(_MOST_THREADS, capabilities.workgroup_threads)
    most = PORTABLE_THREADS if capabilities.software else most
    room = capabilities.shared_bytes // 16 - 2 * quads
    if gates * quads > room:
        return None
    run = max(ceil_div(quads, min(max(min(most, room) // (gates * quads), 1), _MOST_SPLITS)), min(quads, 2))
    splits = ceil_div(quads, run)
    jobs = splits * gates * quads
    threads = min(round_up(jobs, _WARPS), most)
    registers = min(capabilities.core_registers // threads, capabilities.tile_registers, _MOST_REGISTERS)
    held = max(registers - _OTHER_REGISTERS, 0) // 16 if jobs <= threads else 0
    # Loading the rest takes the registers of two more quads.
    return Share(threads, splits, run, run if held >= run else max(held - 2, 0))


def _longest_run(t: Tensor, target: Target) -> int:
    """The most steps that one dispatch can take."""
    drive, weights, table = t.inputs
    gates, width = drive.shape[2:]
    floats = target.capabilities.binding_bytes // 8  # half of what one binding holds
    if share_for(gates, width, target.capabilities) is None or max(weights.size, table.size) > floats:
        return 0
    # This bounds the turns of a step's loops, in the smallest workgroup.
    turns = (ceil_div(gates * width, 4 * PORTABLE_THREADS) + 3) * (width // 4 + 8)
    return min(MOST_TURNS // 2 // turns, floats // (gates * width) - 1)


def _fits_a_workgroup(t: Tensor, target: Target) -> float | None:
    return _KERNEL_COST if min(_longest_run(t, target), t.shape[1]) >= _FEWEST_STEPS else None


@candidate("recurrent", ir.Recurrent, cost=_fits_a_workgroup, optional=True)
def in_runs(t: Tensor, target: Target) -> Tensor:
    drive, weights, table = t.inputs
    # In row-major order, neighbouring invocations load neighbouring weights.
    is_half = isinstance(weights.op, ir.Constant) and weights.op.array.dtype == "float16"
    element = "i8" if weights.dtype == "int8" else "f16" if is_half else "f32"
    weights = ir.apply(PackedWeights(element), weights)
    steps, run = t.shape[1], _longest_run(t, target)
    if steps <= run:
        return ir.apply(t.op, ir.apply(Convert(3), drive), weights, table)
    state, parts = _first_state(t), []
    # The state passes between runs unrounded, so their number changes no bit.
    runs = room(ceil_div(steps, run), _MORE_RUNS, hint(steps) // _FEWEST_STEPS)
    length = ceil_div(steps, runs)
    drive = ir.pad(drive, (0,) * 4, (0, runs * length - steps, 0, 0))
    for number in range(runs):
        part = ir.recurrent_drive(state, ir.narrow(drive, 1, 1 + number * length, length))
        parts.append(ir.apply(t.op, part, weights, table))
        state = ir.narrow(parts[-1], 1, parts[-1].shape[1] - 1, 1)
    joined = ir.narrow(ir.concat(parts, 1), 1, 0, steps)
    # The joined states stay in fp32, as those of a single run do.
    ir.stamp([joined], replace(t.origin or ir.NO_LAYER, precise=True))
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
    drive, weights, table = anchor.inputs
    accessors.define_load("drive", drive, None)
    accessors.define_load("weight", weights, 3)
    accessors.define_load("table", table, 3)
    accessors.define_load("table_value", table, None)
    gates, width, space = ir.GATES[anchor.op.cell], fixed(anchor.shape[3]), Space(shader, anchor.shape)
    share = share_for(gates, width, capabilities)
    assert share
    shader.features.add("math")
    shader.parameter(space.box[0][0], "first_item", ParameterKind.DATA)
    shader.parameter(anchor.shape[1], "steps")
    return shader.launch(
        "recurrent.comp",
        share.threads,
        space.length(0),
        op=anchor.op,
        gates=gates,
        width=width,
        share=share,
        quantized=weights.dtype == "int8",
    )
