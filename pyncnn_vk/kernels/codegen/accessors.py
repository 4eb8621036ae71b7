"""Writes a group's pointwise nodes as GLSL functions of a position.

A function returns the quad that starts at the position, along a given axis, or one element in all four
lanes. It is only called with a position inside its tensor. Lanes past the end hold anything.
"""

import struct
from functools import cache
from itertools import accumulate

from ... import ir
from ...compiler.axes import operand_axis, reshape_groups, result_axis
from ...compiler.fusion import is_scalar
from ...compiler.ops import ELEMENTWISE
from ...ir import Shape, Tensor
from . import functions
from .addressing import Memory, Position
from .builder import Kind, Source
from .functions import quad_type


@cache
def _signature(rank: int) -> str:
    return ", ".join(f"int i{a}" for a in range(rank))


def _own_position(t: Tensor) -> Position:
    """Ignoring the coordinate of an axis of extent 1 is all there is to broadcasting."""
    return [f"i{a}" if extent > 1 else "0" for a, extent in enumerate(t.shape)]


def _moved(position: Position, axis: int, coordinate: str) -> Position:
    return [*position[:axis], coordinate, *position[axis + 1 :]]


class Accessors:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._group = source.piece.group
        self._memory = Memory(source)
        self._names: dict[tuple[Tensor, int | None, bool], str] = {}
        self._extents: dict[tuple[Tensor, int], str] = {}

    def define_load(self, name: str, t: Tensor, axis: int | None, packed: bool = False) -> None:
        """Gives the template `name(position)`. With `packed`, a quad comes as four halves or four bytes."""
        self._source.code.append(f"#define {name} {self._function(t, axis, packed)}")

    def define_number(self, name: str, value: float) -> None:
        self._source.code.append(f"#define {name} {self._number(value, 'float32')}")

    def define_words(self, name: str, t: Tensor) -> None:
        self._define(
            "uvec4", name, _signature(t.rank), [f"return {self._memory.words(t, _own_position(t))};"]
        )

    def define_result(self) -> None:
        """Gives the template `finish(position, value)`, the fused epilogue, and `store(position, value)`.

        Without a head there is no value to start from, and `finish` takes just the position.
        """
        group = self._group
        root, head, axis = group.root, group.head, group.axis
        position = _own_position(group.domain)
        moves, conditions = [], ["true"]
        for step, view in enumerate(group.views):
            coordinates = self._forward(view, position, conditions)
            position = [f"v{step}_{a}" for a in range(view.rank)]
            moves += [f"int {name} = {value};" for name, value in zip(position, coordinates, strict=True)]
            moved = result_axis(view, axis)
            assert moved is not None
            axis = moved
        given = {group.views[-1] if group.views else head: "value"} if head else {}
        signature = _signature(group.domain.rank)
        result = quad_type(root.dtype)
        self._define(
            result,
            "finish",
            f"{signature}, {quad_type(head.dtype)} value" if head else signature,
            moves + self._expression(root, axis, position, given),
        )
        stores = self._memory.store(root, position, axis, self._extent(root, axis))
        guard = f"if (!({' && '.join(conditions)})) return;"
        self._define("void", "store", f"{signature}, {result} value", [*moves, guard, *stores])
        self._source.code.append(f"#define RESULT {result}")

    def _define(self, result: str, name: str, signature: str, lines: list[str]) -> None:
        self._source.code.append(f"{result} {name}({signature}) {{\n    " + "\n    ".join(lines) + "\n}")

    def _extent(self, t: Tensor, axis: int) -> str:
        if (t, axis) not in self._extents:
            self._extents[t, axis] = self._source.parameter(t.shape[axis]) if t.shape[axis] > 1 else "1"
        return self._extents[t, axis]

    def _number(self, value: float, dtype: ir.DType) -> str:
        if dtype != "float32":
            return f"ivec4({self._source.parameter(int(value), kind=Kind.DATA)})"
        if value == 0:
            return "vec4(0)"
        (bits,) = struct.unpack("i", struct.pack("f", value))
        return f"vec4(intBitsToFloat({self._source.parameter(bits, kind=Kind.DATA)}))"

    def _call(self, t: Tensor, axis: int | None, position: Position, packed: bool = False) -> str:
        if is_scalar(t) and not packed:
            array = t.op.array if isinstance(t.op, ir.Constant) else ir.evaluate([t], {})[0]
            return self._number(array.item(), t.dtype)
        return f"{self._function(t, axis, packed)}({', '.join(position)})"

    def _function(self, t: Tensor, axis: int | None, packed: bool) -> str:
        if axis is not None and t.shape[axis] == 1:
            axis = None
        key = t, axis, packed
        if key not in self._names:
            lines = self._packed_body(t, axis) if packed else self._body(t, axis)
            self._names[key] = f"read{len(self._names)}"
            result = ("uvec2" if t.dtype == "float32" else "uint") if packed else quad_type(t.dtype)
            self._define(result, self._names[key], _signature(t.rank), lines)
        return self._names[key]

    def _packed_body(self, t: Tensor, axis: int | None) -> list[str]:
        position = _own_position(t)
        if axis is not None and t not in self._group.members:
            layout = self._memory.layout(t)
            if layout.element in ("f16", "i8") and layout.lanes > 1 and layout.axis == axis:
                return [f"return {self._memory.unit(t, position)};"]
        elif axis is not None and (inner := operand_axis(t, axis)) is not None:
            viewed = self._backward(t, position)
            if viewed is not None:
                return [f"return {self._call(t.inputs[0], inner, viewed, True)};"]
        value = self._call(t, axis, position)
        if t.dtype != "float32":
            return [f"return pack_bytes({value});"]
        self._source.guarded = True
        if axis is not None:
            value = f"fill_spare({value}, i{axis}, {self._extent(t, axis)}, 0)"
        return [f"return pack_halves(narrowed({value}));"]

    def _body(self, t: Tensor, axis: int | None) -> list[str]:
        position, op = _own_position(t), t.op
        if is_scalar(t):
            return [f"return {self._call(t, None, position)};"]
        if t not in self._group.members:
            layout = self._memory.layout(t)
            if axis is None:
                return [f"return {quad_type(t.dtype)}({self._memory.single(t, position)});"]
            if layout.lanes > 1 and layout.axis == axis:
                return [f"return {self._memory.quad(t, position)};"]
            return self._lane_by_lane(t, axis)
        if isinstance(op, ELEMENTWISE):
            return self._expression(t, axis, position, {})
        inner = None if axis is None else operand_axis(t, axis)
        if axis is not None and inner is None:
            return self._lane_by_lane(t, axis)
        if (viewed := self._backward(t, position)) is not None:
            return [f"return {self._call(t.inputs[0], inner, viewed)};"]
        if isinstance(op, ir.Pad):
            return self._pad(t, op, axis, position)
        if isinstance(op, ir.Concat):
            return self._concat(t, op, axis, position)
        x, table = t.inputs
        if isinstance(op, ir.Gather):
            index = f"clamp({self._call(table, None, position)}.x, 0, {self._extent(x, op.axis)} - 1)"
            return [f"return {self._call(x, axis, _moved(position, op.axis, index))};"]
        assert isinstance(op, ir.Resample)
        index, weight = (self._call(table, None, [position[op.axis], "tap", column]) for column in "01")
        return [
            "vec4 sum = vec4(0);",
            f"[[unroll]] for (int tap = 0; tap < {table.shape[1]}; tap++)",
            f"    sum += {weight} * {self._call(x, axis, _moved(position, op.axis, f'int({index}.x)'))};",
            "return sum;",
        ]

    def _lane_by_lane(self, t: Tensor, axis: int) -> list[str]:
        position, extent = _own_position(t), self._extent(t, axis)
        places = [position, *(_moved(position, axis, f"min(i{axis} + {n}, {extent} - 1)") for n in (1, 2, 3))]
        return [f"return {quad_type(t.dtype)}({', '.join(self._call(t, None, p) + '.x' for p in places)});"]

    def _expression(
        self, t: Tensor, axis: int | None, position: Position, given: dict[Tensor, str]
    ) -> list[str]:
        """The elementwise nodes behind `t`, each computed once, and the `return` of its value."""
        values, lines = dict(given), []
        members = self._group.members

        def value_of(x: Tensor) -> str:
            if x in values:
                return values[x]
            op = x.op
            if x not in members or not isinstance(op, ELEMENTWISE):
                formula = self._call(x, axis, position)
            elif isinstance(op, ir.Cast):
                formula = functions.cast(value_of(x.inputs[0]), x.inputs[0].dtype, x.dtype)
            else:
                if op.function in functions.LIBRARY:
                    self._source.features.add("math")
                formula = functions.GLSL[op.function].format(*map(value_of, x.inputs), T=quad_type(x.dtype))
            values[x] = f"t{len(values)}"
            lines.append(f"{quad_type(x.dtype)} {values[x]} = {formula};")
            return values[x]

        result = value_of(t)
        return [*lines, f"return {result};"]

    def _pad(self, t: Tensor, op: ir.Pad, axis: int | None, position: Position) -> list[str]:
        (x,) = t.inputs
        lines, inside = [], ["true"]
        for a in range(t.rank):
            if op.before[a] or op.after[a]:
                last = f"({self._extent(x, a)} - 1)"
                lines.append(f"int j{a} = i{a} - {self._source.parameter(op.before[a])};")
                inside.append(f"uint(j{a}) <= uint{last}")
                mirrored = f"{last} - abs({last} - abs(j{a}))"
                position = _moved(
                    position, a, mirrored if op.mode == "reflect" else f"clamp(j{a}, 0, {last})"
                )
        lines.append(f"{quad_type(t.dtype)} value = {self._call(x, axis, position)};")
        if op.mode == "constant":
            return [*lines, f"return {' && '.join(inside)} ? value : {self._number(op.value, t.dtype)};"]
        return [*lines, "return value;"]

    def _concat(self, t: Tensor, op: ir.Concat, axis: int | None, position: Position) -> list[str]:
        starts = ["0", *map(self._source.parameter, accumulate(x.shape[op.axis] for x in t.inputs[:-1]))]
        i = position[op.axis]
        values = [
            self._call(x, axis, _moved(position, op.axis, f"{i} - {start}"))
            for x, start in zip(t.inputs, starts, strict=True)
        ]
        choices = [
            f"if ({i} < {end}) return {value};" for end, value in zip(starts[1:], values, strict=False)
        ]
        return [*choices, f"return {values[-1]};"]

    def _backward(self, t: Tensor, position: Position) -> Position | None:
        """Where the operand holds the element at `position`, if the node only passes elements on."""
        op, x = t.op, t.inputs[0]
        if isinstance(op, ir.Reshape):
            return self._reshaped(position, t, x)
        if isinstance(op, ir.Transpose):
            return [position[op.order.index(a)] for a in range(t.rank)]
        if isinstance(op, ir.Slice):
            return [
                i if extent == size and step == 1 else f"{self._source.parameter(start)} + {i} * ({step})"
                for i, start, step, size, extent in zip(
                    position, op.starts, op.steps, t.shape, x.shape, strict=True
                )
            ]
        return position if len(t.inputs) == 1 and not isinstance(op, (ir.Pad, *ELEMENTWISE)) else None

    def _forward(self, view: Tensor, position: Position, conditions: list[str]) -> Position:
        """Where a view puts its operand's element; `conditions` gains what must hold for it to be kept."""
        op, x = view.op, view.inputs[0]
        if isinstance(op, ir.Transpose):
            return [position[a] for a in op.order]
        if not isinstance(op, ir.Slice):
            return self._reshaped(position, x, view)
        for a in _changed_axes(x.shape, view.shape):
            shifted, extent = f"{position[a]} - {self._source.parameter(op.starts[a])}", self._extent(view, a)
            conditions.append(f"uint({shifted}) < uint({extent})")
            position = _moved(position, a, f"max(min({shifted}, {extent} - 1), 0)")
        return position

    def _reshaped(self, position: Position, source: Tensor, result: Tensor) -> Position:
        coordinates = ["0"] * result.rank
        for left, right in reshape_groups(source.shape, result.shape):
            linear = position[left[0]]
            for a in left[1:]:
                linear = f"({linear} * {self._extent(source, a)} + {position[a]})"
            for a in reversed(right[1:]):
                coordinates[a] = f"modulo({linear}, {self._extent(result, a)})"
                linear = f"divide({linear}, {self._extent(result, a)})"
            coordinates[right[0]] = linear
        return coordinates


def _changed_axes(before: Shape, after: Shape) -> list[int]:
    return [a for a, extent in enumerate(after) if extent != before[a]]
