"""GLSL that reads and writes stored tensors. It hides elempack, element type and placement."""

from collections.abc import Callable
from dataclasses import dataclass

from ...ir import Tensor
from ...ir.symbolic import is_symbolic
from ..layout import ImageKind, Layout
from ..passes.images import texel_counts
from .builder import ParameterKind, ShaderBuilder

# For each element type: the type of a stored quad, and how one is unpacked and packed.
_QUADS = {
    "f32": ("vec4", "{}", "{}"),
    "f16": ("uvec2", "unpack_halves({})", "pack_halves({})"),
    "i32": ("ivec4", "{}", "{}"),
    "i8": ("uint", "unpack_bytes(int({}))", "pack_bytes({})"),
    "u8": ("uint", "unpack_bytes({})", "pack_bytes({})"),
}
_SINGLES = {"f32": "float", "f16": "float16_t", "i32": "int", "u8": "uint8_t"}
# For each type of unit: how it is made of a texel, and a texel of it.
_TEXELS = {
    "vec4": ("{}", "{}"),
    "ivec4": ("{}", "{}"),
    "uvec2": ("pack_halves({})", "unpack_halves({})"),
    "uint": ("uint({}.x)", "ivec4({})"),
    "float": ("{}.x", "vec4({})"),
    "int": ("{}.x", "ivec4({})"),
}

Position = list[str]  # a GLSL expression for each coordinate


@dataclass(frozen=True)
class _Buffer:
    """A bound tensor. Called with a position, it gives the unit there."""

    element: str  # a format for the unit at an index
    index: Callable[[Position], str]
    last: str | None  # the last index, if a position may lie outside the binding

    def __call__(self, position: Position) -> str:
        index = self.index(position)
        return self.element.format(f"clamp({index}, 0, {self.last})" if self.last else index)


class Addressing:
    def __init__(self, shader: ShaderBuilder) -> None:
        self._shader = shader
        self._arrays: dict[Tensor, Callable[[Position], str]] = {}
        self._words: dict[Tensor, Callable[[Position], str]] = {}

    def layout(self, t: Tensor) -> Layout:
        return self._shader.placements[t].layout

    def unit(self, t: Tensor, position: Position) -> str:
        """The stored quad or single element that holds `position`."""
        if self._image(t):
            return _TEXELS[self._unit_type(t)][0].format(self._texel(t, position))
        if t not in self._arrays:
            self._arrays[t] = self._bind(t, self._unit_type(t), "readonly")
        return self._arrays[t](position)

    def quad(self, t: Tensor, position: Position) -> str:
        if self._image(t) and self.layout(t).element == "f16":
            return self._texel(t, position)
        return _QUADS[self.layout(t).element][1].format(self.unit(t, position))

    def single(self, t: Tensor, position: Position) -> str:
        layout, unit = self.layout(t), self.unit(t, position)
        if layout.elempack == 1:
            return f"float({unit})" if layout.element == "f16" else unit
        lane = position[layout.axis]
        if layout.element == "f16" and not self._image(t):
            return f"half_of({unit}[({lane} >> 1) & 1], {lane} & 1)"
        return f"{self.quad(t, position)}[{lane} & 3]"

    def words(self, t: Tensor, position: Position) -> str:
        """The 16 bytes of packed weights at `position`, whatever their type."""
        self._words[t] = self._bind(t, "uvec4", "readonly", 16 // self.layout(t).unit_bytes)
        return self._words[t](position)

    def in_two_steps(self, t: Tensor, position: Position, index: str) -> tuple[str, str]:
        """Splits a load from a bound buffer into the index of `position`, and the unit at `index`."""
        buffer = self._words.get(t) or self._arrays[t]
        assert isinstance(buffer, _Buffer)
        return buffer.index(position), buffer.element.format(index)

    def store(self, t: Tensor, position: Position, axis: int, extent: str) -> list[str]:
        """Statements that write the quad `value`, which lies along `axis`."""
        layout = self.layout(t)
        unit_type, is_image = self._unit_type(t), bool(self._image(t))
        place = self._bind_image(t, "writeonly") if is_image else self._bind(t, unit_type, "writeonly")

        def write(position: Position, unit: str) -> str:
            if is_image:
                return f"imageStore({place(position)}, {_TEXELS[unit_type][1].format(unit)});"
            return f"{place(position)} = {unit};"

        lines = [f"value = fill_spare(value, {position[axis]}, {extent}, 0);"]
        if layout.element == "f16":
            self._shader.guarded = True
            lines.append("value = narrowed(value);")
        if layout.elempack > 1:
            return [*lines, write(position, _QUADS[layout.element][2].format("value"))]
        for lane in range(4):
            moved = [f"({i} + {lane})" if a == axis else i for a, i in enumerate(position)]
            element = f"uint(value[{lane}])" if layout.element == "u8" else f"value[{lane}]"
            single = f"{_SINGLES[layout.element]}({element})"
            lines.append(f"if ({moved[axis]} < {extent}) {write(moved, single)}")
        return lines

    def store_halves(self, t: Tensor, position: Position, axis: int, extent: str) -> list[str]:
        """As `store`, for a buffer of fp16 quads and a `value` that is one already."""
        place = self._bind(t, "uvec2", "writeonly")(position)
        return [f"{place} = zero_spare_halves(value, {position[axis]}, {extent});"]

    def _image(self, t: Tensor) -> ImageKind | None:
        return self._shader.placements[t].storage.image

    def _texel(self, t: Tensor, position: Position) -> str:
        if t not in self._arrays:
            self._arrays[t] = self._bind_image(t, "readonly")
        return f"imageLoad({self._arrays[t](position)})"

    def _bind_image(self, t: Tensor, access: str) -> Callable[[Position], str]:
        """Returns what gives the image and a texel's coordinates, as arguments."""
        shader, layout, image = self._shader, self.layout(t), self._image(t)
        assert image
        name, counts = shader.bind_image(t, image.format, access), texel_counts(layout)
        depths = [shader.parameter(count) for count in list(counts.values())[1:-2]]

        def arguments(position: Position) -> str:
            texels = [
                f"({position[a]} >> {2 if a == layout.axis and layout.elempack > 1 else 0})" for a in counts
            ]
            z, *planes, y, x = ["0"] * (3 - len(texels)) + texels
            for plane, depth in zip(planes, depths, strict=True):
                z = f"({z} * {depth} + {plane})"
            return f"{name}, ivec3({x}, {y}, {z})"

        return arguments

    def _unit_type(self, t: Tensor) -> str:
        layout = self.layout(t)
        if layout.elempack > 1:
            return _QUADS[layout.element][0]
        if layout.element in ("f16", "u8"):
            self._shader.features.add("half_storage" if layout.element == "f16" else "byte_storage")
        return _SINGLES[layout.element]

    def _bind(self, t: Tensor, unit_type: str, access: str, merged: int = 1) -> Callable[[Position], str]:
        """Returns what indexes the binding. `merged` of the layout's units make one `unit_type`."""
        shader, layout = self._shader, self.layout(t)
        element, start, length = shader.bind(t, unit_type, access)
        base = (
            shader.parameter(start // merged, kind=ParameterKind.DATA)
            if is_symbolic(start) or start or shader.piece.box
            else "0"
        )
        wide = [a for a in layout.order if t.shape[a] > 1]
        kind = ParameterKind.FIXED if t.is_constant and merged > 1 and t.rank == 3 else ParameterKind.SHAPE
        strides = {a: shader.parameter(layout.strides[a] // merged, kind=kind) for a in wide[:-1]}
        # Spare lanes and padded windows may point outside a piece's range; their values are never used.
        last = shader.parameter(length // merged - 1) if shader.piece.box and access == "readonly" else None
        # The width of a pack follows its axis's extent, so it is a parameter like that.
        depth = max(layout.elempack // 4, 1).bit_length() - 1
        quads_log = (
            shader.parameter(depth) if layout.elempack > 1 and merged == 1 and not t.is_constant else depth
        )
        strides.update(dict.fromkeys(wide[-1:], f"(1 << {quads_log})"))
        shift = (min(layout.elempack, 4) * merged).bit_length() - 1

        def index(position: Position) -> str:
            terms = [base]
            for a, stride in strides.items():
                i = position[a]
                if a == layout.axis and shift:
                    if quads_log:
                        terms.append(f"({i} >> 2 & (1 << {quads_log}) - 1)")
                    i = f"({i} >> {shift} + {quads_log})"
                terms.append(f"{i} * {stride}")
            return " + ".join(terms)

        return _Buffer(element, index, last)
