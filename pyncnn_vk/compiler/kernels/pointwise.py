"""The kernel of a group without an anchor, and the GLSL of the remaps that any kernel may read through."""

from ... import ir
from ...integers import ceil_div
from ...ir import Tensor
from ...ir.symbolic import fixed
from ..codegen.accessors import Accessors, moved, reader
from ..codegen.addressing import Position
from ..codegen.builder import Launch, ShaderBuilder
from ..codegen.functions import quad_type
from ..codegen.index_space import Space
from ..ops import Halved
from ..target import Target
from .bounds import PORTABLE_THREADS
from .chooser import NECESSARY, candidate, general
from .launching import launcher

_WIDEST_CONCAT = 16
_REJOINED_COST = 0.5


@candidate("pointwise", ir.Pointwise, cost=general, optional=False)  # type: ignore[type-abstract]
def as_it_is(t: Tensor, target: Target) -> Tensor:
    return t


def _most_parts(target: Target) -> int:
    return min(target.read_budget, _WIDEST_CONCAT)


def _too_many_parts(concat: Tensor, target: Target) -> float | None:
    return NECESSARY if len(concat.inputs) > _most_parts(target) else None


@candidate("concat-tree", ir.Concat, cost=_too_many_parts, optional=False)
def as_a_tree(concat: Tensor, target: Target) -> Tensor:
    assert isinstance(concat.op, ir.Concat)
    parts, width = list(concat.inputs), _most_parts(target)
    while len(parts) > 1:
        parts = [ir.concat(parts[i : i + width], concat.op.axis) for i in range(0, len(parts), width)]
    return parts[0]


def _rejoined(concat: Tensor) -> list[Tensor]:
    """Returns the parts. Where a run of them is all the slices of one tensor, that tensor replaces it."""
    assert isinstance(concat.op, ir.Concat)
    axis, parts = concat.op.axis, list[Tensor]()
    first = covered = 0  # the part at which the present run of slices starts, and their length
    for part in concat.inputs:
        parts.append(part)
        if not isinstance(part.op, ir.Slice) or any(step != 1 for step in part.op.steps):
            covered = 0
            continue
        (whole,) = part.inputs
        if not covered or parts[first].inputs[0] is not whole:
            first, covered = len(parts) - 1, 0
        follows = part.op.starts[axis] == covered
        covered = covered + part.shape[axis] if follows else 0
        if ir.with_extent(part.shape, axis, covered) == whole.shape:
            parts[first:], covered = [whole], 0
    return parts


def _has_slices_to_rejoin(concat: Tensor, target: Target) -> float | None:
    is_plain = type(concat.op) is ir.Concat and target.fuse
    return _REJOINED_COST if is_plain and len(_rejoined(concat)) < len(concat.inputs) else None


@candidate("concat-rejoined", ir.Concat, cost=_has_slices_to_rejoin, optional=True)
def with_slices_rejoined(concat: Tensor, target: Target) -> Tensor:
    """A slice is copied into a concatenation, but the whole can be written there in the first place."""
    assert isinstance(concat.op, ir.Concat)
    return ir.concat(_rejoined(concat), concat.op.axis)


@launcher(None)
def pointwise(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    group = shader.piece.group
    layout = shader.placements[group.root].layout
    # Neighbouring invocations write neighbouring addresses.
    elempack = group.root.shape[group.axis] if layout.order[-1] == group.axis else layout.elempack
    walk, count = Space(shader, group.root.shape).walk(layout.order, group.axis, elempack)
    shader.parameter(count, "invocations")
    return shader.launch("pointwise.comp", PORTABLE_THREADS, ceil_div(count, PORTABLE_THREADS), walk=walk)


@reader(ir.Pad)
def read_pad(code: Accessors, t: Tensor, op: ir.Pad, axis: int | None, position: Position) -> list[str]:
    (x,) = t.inputs
    lines, inside = [], ["true"]
    for a in range(t.rank):
        if op.before[a] or op.after[a]:
            last = f"({code.extent(x, a)} - 1)"
            lines.append(f"int j{a} = i{a} - {code.shader.parameter(op.before[a])};")
            inside.append(f"uint(j{a}) <= uint{last}")
            mirrored = f"{last} - abs({last} - abs(j{a}))"
            position = moved(position, a, mirrored if op.mode == "reflect" else f"clamp(j{a}, 0, {last})")
    lines.append(f"{quad_type(t.dtype)} value = {code.call(x, axis, position)};")
    if op.mode == "constant":
        return [*lines, f"return {' && '.join(inside)} ? value : {code.number(op.value, t.dtype)};"]
    return [*lines, "return value;"]


@reader(Halved)
def read_halved(code: Accessors, t: Tensor, op: Halved, axis: int | None, position: Position) -> list[str]:
    return [f"return unpack_halves({code.call(t.inputs[0], axis, position, packed=True)});"]


@reader(ir.Append)
@reader(ir.Concat)
def read_concat(code: Accessors, t: Tensor, op: ir.Concat, axis: int | None, position: Position) -> list[str]:
    starts = ["0", *map(code.shader.parameter, op.starts(t)[1:])]
    i = position[op.axis]
    values = [
        code.call(x, axis, moved(position, op.axis, f"{i} - {start}"))
        for x, start in zip(t.inputs, starts, strict=True)
    ]
    choices = [f"if ({i} < {end}) return {value};" for end, value in zip(starts[1:], values, strict=False)]
    return [*choices, f"return {values[-1]};"]


@reader(ir.Gather)
def read_gather(code: Accessors, t: Tensor, op: ir.Gather, axis: int | None, position: Position) -> list[str]:
    x, table = t.inputs
    index = f"clamp({code.call(table, None, position)}.x, 0, {code.extent(x, op.axis)} - 1)"
    return [f"return {code.call(x, axis, moved(position, op.axis, index))};"]


@reader(ir.Resample)
def read_resample(
    code: Accessors, t: Tensor, op: ir.Resample, axis: int | None, position: Position
) -> list[str]:
    x, table = t.inputs
    index, weight = (code.call(table, None, [position[op.axis], "tap", column]) for column in "01")
    return [
        "vec4 sum = vec4(0);",
        f"[[unroll]] for (int tap = 0; tap < {fixed(table.shape[1])}; tap++)",
        f"    sum += {weight} * {code.call(x, axis, moved(position, op.axis, f'int({index}.x)'))};",
        "return sum;",
    ]
