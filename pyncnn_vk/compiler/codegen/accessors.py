"""Writes a group's pointwise nodes as GLSL functions of a position.

A function returns the quad that starts at the position, along a given axis, or one element in all four
lanes. It is only called with a position inside its tensor. Lanes past the end hold anything.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from ... import ir
from ...ir import Tensor
from ...ir.symbolic import computed
from ...plan.plain_data import host_function
from ..ops import Repacking
from ..passes.fusion import Group, is_scalar
from . import functions, half_epilogue, views
from .addressing import Addressing, Position
from .builder import ParameterKind, ShaderBuilder
from .functions import quad_type

# Writes the statements that return a node's quad along an axis that it keeps whole, or with None one element.
Reader = Callable[["Accessors", Tensor, Any, int | None, Position], list[str]]
_READERS: dict[type[ir.Op], Reader] = {}


# A quad as it would come back from memory. No compiler can see through these, and so skip a rounding.
_AS_STORED = {
    "f16": "unpack_halves(pack_halves(value) ^ unseen_bits())",
    "f32": "uintBitsToFloat(floatBitsToUint(value) ^ unseen_bits())",
}


def reader(primitive: type[ir.Pointwise]) -> Callable[[Reader], Reader]:
    """Registers the GLSL of a pointwise primitive that is neither a map nor a view."""
    return lambda function: _READERS.setdefault(primitive, function)


@cache
def _signature(rank: int) -> str:
    return ", ".join(f"int i{a}" for a in range(rank))


def _own_position(t: Tensor) -> Position:
    """A function's arguments, but 0 along each axis of extent 1, which is how such an axis broadcasts."""
    return [f"i{a}" if extent > 1 else "0" for a, extent in enumerate(t.shape)]


def moved(position: Position, axis: int, coordinate: str) -> Position:
    return [*position[:axis], coordinate, *position[axis + 1 :]]


class _Place(NamedTuple):
    """Where a quad lies in a tensor."""

    axis: int
    position: Position


class _Fetch(NamedTuple):
    """A load in two steps. Unpacking is a use of the value, and so would wait for it."""

    type: str
    call: str
    unpacked: str  # a format that unpacks the loaded value


class Accessors:
    def __init__(
        self, shader: ShaderBuilder, group: Group | None = None, addressing: Addressing | None = None
    ) -> None:
        """A shader of several groups passes each `group`, and the `addressing` that they share."""
        self.shader = shader
        self._group = group or shader.piece.group
        self._addressing = addressing or Addressing(shader)
        self._names: dict[tuple[Tensor, int | None, bool], str] = {}
        self._extents: dict[tuple[Tensor, int], str] = {}
        self._qualifier = ""  # stands before the type of each value in an expression
        self.finishes_in_halves = False  # the epilogue is in fp16, and checks its own values for overflow

    def define_load(self, name: str, t: Tensor, axis: int | None, packed: bool = False) -> None:
        """Gives the template `name(position)`. With `packed`, a quad comes as four halves or four bytes."""
        self.shader.code.append(f"#define {name} {self._function(t, axis, packed)}")

    def define_precise_load(self, name: str, t: Tensor, axis: int) -> None:
        """As `define_load`, but no compiler may fuse the products and sums that are computed in it."""
        self._qualifier = "precise "
        self.define_load(name, t, axis)
        self._qualifier = ""

    def define_number(self, name: str, value: float) -> None:
        self.shader.code.append(f"#define {name} {self.number(value, 'float32')}")

    def define_words(self, name: str, t: Tensor) -> None:
        self._define(
            "uvec4", name, _signature(t.rank), [f"return {self._addressing.words(t, _own_position(t))};"]
        )

    def define_word_index(self, name: str, t: Tensor) -> None:
        """After `define_words`, gives the template that load in two steps; see `define_quad_index`."""
        self._define_steps("uvec4", name, t)

    def define_quad_index(self, name: str, t: Tensor, axis: int) -> bool:
        """After a packed `define_load`, gives the template `name_index(position)` and `name_at(index)`.

        The index grows evenly along all axes but `axis`. Returns false and defines nothing, unless `t` is a
        buffer of fp16 quads under 2 GiB.
        """
        while t in self._group.members and isinstance(t.op, Repacking):
            (t,) = t.inputs
        if t in self._group.members or not self._lies_in_halves(t, axis):
            return False
        if self.shader.placements[t].storage.nbytes >= 1 << 31:
            return False
        self._define_steps("uvec2", name, t)
        return True

    def _define_steps(self, unit_type: str, name: str, t: Tensor) -> None:
        index, unit = self._addressing.in_two_steps(t, _own_position(t), "index")
        self._define("int", f"{name}_index", _signature(t.rank), [f"return {index};"])
        self._define(unit_type, f"{name}_at", "int index", [f"return {unit};"])

    def define_result(self) -> None:
        """Gives the template `finish(position, value)`, the fused epilogue, and `store(position, value)`.

        Without an anchor there is no value to start from, and `finish` takes just the position. With one,
        it is also there in two steps: `fetch_extras(position)` loads such operands as a bias, and
        `finish_with(position, value, extras)` does the rest.
        """
        group = self._group
        root, anchor = group.root, group.anchor
        places = [_Place(group.axis, _own_position(group.domain))]
        moves, conditions = [], ["true"]
        for step, view in enumerate(group.views):
            assert isinstance(view.op, ir.View)
            index_map, extents, (axis, position) = view.op.map_of(view), self._extents_of(view), places[-1]
            coordinates = views.result_position(self.shader, index_map, position, extents, conditions)
            position = [f"v{step}_{a}" for a in range(view.rank)]
            moves += [f"int {name} = {value};" for name, value in zip(position, coordinates, strict=True)]
            turned = index_map.result_axis(axis)
            assert turned is not None
            places.append(_Place(turned, position))
        (axis, position), signature = places[-1], _signature(group.domain.rank)
        self.finishes_in_halves = (
            isinstance(group.domain.op, ir.Anchor)
            and group.domain.op.gives_halves
            and self._is_stored_in_halves(root, axis)
            and half_epilogue.suits(group, lambda x: self._lies_in_halves(x, axis))
        )
        result = "uvec2" if self.finishes_in_halves else quad_type(root.dtype)
        if anchor:
            self._define_epilogue(anchor, places, moves, result)
        else:
            self._define(result, "finish", signature, self._expression(root, axis, position, {}))
        store = self._addressing.store_halves if self.finishes_in_halves else self._addressing.store
        stores = store(root, position, axis, self.extent(root, axis)) + self._mapped_stores(axis, position)
        guard = f"if (!({' && '.join(conditions)})) return;"
        self._define("void", "store", f"{signature}, {result} value", [*moves, guard, *stores])
        self.shader.code.append(f"#define RESULT {result}")

    def may_fill_packs(self, size: int) -> bool:
        """Whether `store` also takes the spare quads, up to the next multiple of `size` channels."""
        group, layout = self._group, self._addressing.layout(self._group.root)
        is_plain = not (group.views or group.mapped or self.shader.piece.box)
        return is_plain and self._is_stored_in_halves(group.root, group.axis) and layout.elempack % size == 0

    def define_store(self, name: str, t: Tensor, axis: int) -> None:
        """Gives the template `name(position, value)`, which stores a quad of a side result."""
        lines = self._addressing.store(t, _own_position(t), axis, self.extent(t, axis))
        self._define("void", name, f"{_signature(t.rank)}, {quad_type(t.dtype)} value", lines)

    def _mapped_stores(self, axis: int, position: Position) -> list[str]:
        """Statements that store the maps of the root's quad `value`. They see it as a later kernel would."""
        root, lines, place = self._group.root, [], ", ".join(position)
        as_stored = _AS_STORED.get(self._addressing.layout(root).element, "value")
        for n, side in enumerate(self._group.mapped):
            formula = side
            while isinstance(formula.op, Repacking) and formula is not root:
                (formula,) = formula.inputs
            signature = f"{_signature(root.rank)}, {quad_type(root.dtype)} value"
            body = self._expression(formula, axis, _own_position(side), {root: "value"})
            self._define(quad_type(side.dtype), f"side{n}", signature, body)
            self.define_store(f"store_side{n}", side, axis)
            lines.append(f"store_side{n}({place}, side{n}({place}, {as_stored}));")
        return lines

    def _define_epilogue(self, anchor: Tensor, places: list[_Place], moves: list[str], result: str) -> None:
        """`places` has the quad's place in the anchor, and then in each of the views behind it."""
        group = self._group
        extras: list[_Fetch] = []

        def read(place: _Place, x: Tensor) -> str:
            if is_scalar(x):
                return self.call(x, *place)
            extras.append(self._fetch(x, *place))
            return extras[-1].unpacked.format(f"extras.x{len(extras) - 1}")

        def read_halves(x: Tensor) -> str:
            quad = read(places[0], x)
            if self._lies_in_halves(x, group.axis):
                return f"as_halves(extras.x{len(extras) - 1})"
            return f"f16vec4(rounded_for_halves({quad}))"

        if self.finishes_in_halves:
            lines = half_epilogue.statements(group, read_halves)
        else:
            lines, value = [], f"{quad_type(anchor.dtype)}(value)"
            for number, ((first, last), place) in enumerate(zip(group.runs_of_maps, places, strict=True)):
                more, value = self._statements(last, {first: value}, partial(read, place), f"r{number}_")
                lines += more
            lines.append(f"return {value};")
        extras = extras or [_Fetch("int", "0", "")]  # a struct cannot be empty
        self.shader.code.append(
            f"struct Extras {{ {' '.join(f'{x.type} x{n};' for n, x in enumerate(extras))} }};"
        )
        assert isinstance(anchor.op, ir.Anchor)
        signature, given = (
            _signature(anchor.rank),
            "f16vec4" if anchor.op.gives_halves else quad_type(anchor.dtype),
        )
        self._define(
            "Extras",
            "fetch_extras",
            signature,
            [*moves, f"return Extras({', '.join(x.call for x in extras)});"],
        )
        signature, own = f"{signature}, {given} value", signature.replace("int ", "")
        self._define(result, "finish_with", f"{signature}, Extras extras", lines)
        self._define(result, "finish", signature, [f"return finish_with({own}, value, fetch_extras({own}));"])

    def _fetch(self, t: Tensor, axis: int, position: Position) -> _Fetch:
        if self._lies_in_halves(t, axis):
            return _Fetch("uvec2", self.call(t, axis, position, packed=True), "unpack_halves({})")
        return _Fetch(quad_type(t.dtype), self.call(t, axis, position), "{}")

    def _lies_in_halves(self, t: Tensor, axis: int | None) -> bool:
        """Whether its quads along `axis` are those of a buffer of fp16."""
        if axis is None or t.shape[axis] == 1 or is_scalar(t):
            return False
        if t in self._group.members:
            passes_on = isinstance(t.op, ir.View | Repacking)
            return passes_on and self._lies_in_halves(t.inputs[0], _operand_axis(t, axis))
        return self._is_stored_in_halves(t, axis)

    def _is_stored_in_halves(self, t: Tensor, axis: int) -> bool:
        layout, is_image = self._addressing.layout(t), self.shader.placements[t].storage.image
        return layout.element == "f16" and layout.elempack > 1 and layout.axis == axis and not is_image

    def _define(self, result: str, name: str, signature: str, lines: list[str]) -> None:
        self.shader.code.append(f"{result} {name}({signature}) {{\n    " + "\n    ".join(lines) + "\n}")

    def extent(self, t: Tensor, axis: int) -> str:
        if (t, axis) not in self._extents:
            self._extents[t, axis] = self.shader.parameter(t.shape[axis]) if t.shape[axis] > 1 else "1"
        return self._extents[t, axis]

    def number(self, value: float, dtype: ir.DType) -> str:
        if dtype != "float32":
            return self._from_bits(int(value), dtype)
        if value == 0:
            return "vec4(0)"
        return self._from_bits(_bits(value), dtype)

    def _from_bits(self, bits: int, dtype: ir.DType) -> str:
        word = self.shader.parameter(bits, kind=ParameterKind.DATA)
        return f"vec4(intBitsToFloat({word}))" if dtype == "float32" else f"ivec4({word})"

    def call(self, t: Tensor, axis: int | None, position: Position, packed: bool = False) -> str:
        if not is_scalar(t) or packed:
            return f"{self._function(t, axis, packed)}({', '.join(position)})"
        if isinstance(t.op, ir.Constant):
            return self.number(t.op.array.item(), t.dtype)
        if (pattern := ir.Pattern([t])).dims:
            return self._from_bits(computed(_scalar_bits, pattern.recipe(), *pattern.dims), t.dtype)
        return self.number(ir.evaluate([t], {})[0].item(), t.dtype)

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
            layout = self._addressing.layout(t)
            if layout.element in ("f16", "i8") and layout.elempack > 1 and layout.axis == axis:
                return [f"return {self._addressing.unit(t, position)};"]
        elif axis is not None and (inner := _operand_axis(t, axis)) is not None:
            viewed = self._passed_on(t, position)
            if viewed is not None:
                return [f"return {self.call(t.inputs[0], inner, viewed, True)};"]
        value = self.call(t, axis, position)
        if t.dtype != "float32":
            return [f"return pack_bytes({value});"]
        self.shader.guarded = True
        if axis is not None:
            value = f"fill_spare({value}, i{axis}, {self.extent(t, axis)}, 0)"
        return [f"return pack_halves(narrowed({value}));"]

    def _body(self, t: Tensor, axis: int | None) -> list[str]:
        position, op = _own_position(t), t.op
        if is_scalar(t):
            return [f"return {self.call(t, None, position)};"]
        if t not in self._group.members:
            layout = self._addressing.layout(t)
            if axis is None:
                return [f"return {quad_type(t.dtype)}({self._addressing.single(t, position)});"]
            if layout.elempack > 1 and layout.axis == axis:
                return [f"return {self._addressing.quad(t, position)};"]
            return self._lane_by_lane(t, axis)
        if isinstance(op, ir.Map):
            return self._expression(t, axis, position, {})
        inner = None if axis is None else _operand_axis(t, axis)
        if axis is not None and inner is None:
            return self._lane_by_lane(t, axis)
        if (viewed := self._passed_on(t, position)) is not None:
            return [f"return {self.call(t.inputs[0], inner, viewed)};"]
        return _READERS[type(op)](self, t, op, axis, position)

    def _lane_by_lane(self, t: Tensor, axis: int) -> list[str]:
        position, extent = _own_position(t), self.extent(t, axis)
        places = [position, *(moved(position, axis, f"min(i{axis} + {n}, {extent} - 1)") for n in (1, 2, 3))]
        return [f"return {quad_type(t.dtype)}({', '.join(self.call(t, None, p) + '.x' for p in places)});"]

    def _expression(
        self, t: Tensor, axis: int | None, position: Position, given: dict[Tensor, str]
    ) -> list[str]:
        """Statements that compute the elementwise nodes behind `t`, and return its value."""
        lines, value = self._statements(t, given, lambda x: self.call(x, axis, position), "t")
        return [*lines, f"return {value};"]

    def _statements(
        self, t: Tensor, given: dict[Tensor, str], read: Callable[[Tensor], str], prefix: str
    ) -> tuple[list[str], str]:
        """Computes each elementwise node behind `t` once. Returns the statements and the value of `t`."""
        values, lines = dict(given), []
        members = self._group.members

        def value_of(x: Tensor) -> str:
            if x in values:
                return values[x]
            op = x.op
            if x not in members or not isinstance(op, ir.Map):
                formula = read(x)
            elif isinstance(op, ir.Cast):
                formula = functions.cast(value_of(x.inputs[0]), x.inputs[0].dtype, x.dtype)
            else:
                assert isinstance(op, ir.Elementwise)
                if op.function in functions.LIBRARY:
                    self.shader.features.add("math")
                form = functions.glsl_of(op.function, has_infinities=self.shader.target.matrix is not None)
                formula = form.format(*map(value_of, x.inputs), T=quad_type(x.dtype))
            values[x] = f"{prefix}{len(values)}"
            lines.append(f"{self._qualifier}{quad_type(x.dtype)} {values[x]} = {formula};")
            return values[x]

        return lines, value_of(t)

    def _passed_on(self, t: Tensor, position: Position) -> Position | None:
        """Where the operand holds the element at `position`, if the node only passes elements on."""
        if isinstance(t.op, ir.View):
            return views.source_position(self.shader, t.op.map_of(t), position, self._extents_of(t))
        return position if isinstance(t.op, Repacking) else None

    def _extents_of(self, view: Tensor) -> views.Extents:
        return views.Extents(lambda a: self.extent(view.inputs[0], a), lambda a: self.extent(view, a))


def _operand_axis(t: Tensor, axis: int) -> int | None:
    assert isinstance(t.op, ir.Pointwise)
    return t.op.operand_axis(t, axis)


def _bits(value: float) -> int:
    return int(struct.unpack("i", struct.pack("f", value))[0])


@host_function
def _scalar_bits(recipe: ir.Recipe, *values: int) -> int:
    value = recipe.evaluate(*values).item()
    return _bits(value) if isinstance(value, float) else int(value)
