"""Collects one dispatch's parameters, bindings and generated functions, and joins them to a template."""

import enum
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ...integers import ceil_div
from ...ir import Tensor
from ...ir.symbolic import dims_in, hint, is_symbolic
from ..layout import Placement
from ..passes.splitting import Piece
from ..target import Target
from .templates import render

UNSET = -(2**31)  # a specialisation constant of this value defers to the push constant

# For the type of a unit: its VkFormat as a texel, the GLSL type that reads that, and the components used.
_TEXELS = {
    "vec4": ("R32G32B32A32_SFLOAT", "textureBuffer", "xyzw"),
    "ivec4": ("R32G32B32A32_SINT", "itextureBuffer", "xyzw"),
    "uvec4": ("R32G32B32A32_UINT", "utextureBuffer", "xyzw"),
    "uvec2": ("R32G32_UINT", "utextureBuffer", "xy"),
    "float": ("R32_SFLOAT", "textureBuffer", "x"),
    "int": ("R32_SINT", "itextureBuffer", "x"),
    "uint": ("R32_UINT", "utextureBuffer", "x"),
}

# Matches the name of a function, a struct or a variable that is defined outside any function.
_DEFINITION = re.compile(r"^(?:const |shared )?\w+ (\w+)(?:\(|\[| \{|;)", re.MULTILINE)
_MACRO = re.compile(r"^#define (\w+)", re.MULTILINE)

# A Net's record of its unspecialised kernels. It decides which pipeline serves a new shape, never the bits.
History = dict[object, set[tuple[int, ...]]]


class Reuse(NamedTuple):
    """How a plan's pipelines are to serve other shapes."""

    history: History | None = None  # None for a Net's first shape
    # Whether fixed extents are pushed too, so that the next shape's plan can share the pipelines.
    pushes_shapes: bool = False


class ParameterKind(enum.Enum):
    """How an integer reaches the shader. A Dim, whatever its kind, is read from the uniform buffer."""

    FIXED = enum.auto()  # always a specialisation constant: it follows from the weights
    SHAPE = enum.auto()  # a specialisation constant too, unless the plan serves few shapes: then pushed
    DATA = enum.auto()  # always pushed, so that layers which differ only in it share a pipeline


@dataclass(frozen=True)
class Binding:
    """A byte range of a tensor's storage."""

    tensor: Tensor
    offset: int
    size: int | None  # None: up to the storage's end
    kind: str  # as in gpu.PipelineSpec


class BoundArray(NamedTuple):
    element: str  # a format for the unit at an index
    start: int  # the index of the tensor's first unit
    length: int


@dataclass(frozen=True)
class Launch:
    """A dispatch. It binds its tensors, then its overflow flag and its `uniform` words if it has them."""

    piece: Piece
    kernel: str
    source: str
    constants: tuple[int, ...]
    push: tuple[int, ...]
    uniform: tuple[int, ...]
    bindings: tuple[Binding, ...]
    guarded: bool
    groups: tuple[int, int, int]
    subgroup_size: int | None
    cycles: tuple[int, int]  # the predicted times of its tile and of the best, if the shape can change them
    on_matrix_units: bool


class ShaderBuilder:
    def __init__(
        self, piece: Piece, placements: dict[Tensor, Placement], target: Target, reuse: Reuse
    ) -> None:
        self.piece, self.placements, self.target, self._history = piece, placements, target, reuse.history
        self.specialise = not reuse.pushes_shapes
        self.code: list[str] = []
        self.guarded = False  # something is narrowed to fp16
        self.features: set[str] = set()
        self._parameters: list[tuple[str, int, ParameterKind]] = []
        self._bindings: list[Binding] = []

    def variants(self) -> set[tuple[int, ...]] | None:
        """The choices that this kernel's earlier pipelines were made for. None if it serves one shape."""
        anchor = self.piece.group.domain
        changes = is_symbolic(
            *(n for t in (anchor, *anchor.inputs) for n in t.shape), *dims_in(self.piece.box)
        )
        if self._history is None or (self.specialise and not changes):
            return None
        weights = anchor.inputs[-1]
        key = anchor.origin, type(anchor.op), tuple(map(hint, weights.shape)) if weights.is_constant else None
        return self._history.setdefault(key, set())

    def parameter(self, value: int, name: str = "", kind: ParameterKind = ParameterKind.SHAPE) -> str:
        name = name or f"p{len(self._parameters)}"
        self._parameters.append((name, value, kind))
        return name

    @contextmanager
    def scope(self, prefix: str) -> Iterator[None]:
        """Renames what is defined within it, so that a template can be in one shader several times."""
        first_line, first_parameter = len(self.code), len(self._parameters)
        yield
        code = "\n".join(self.code[first_line:])
        names = _DEFINITION.findall(code)
        for number, (name, value, kind) in list(enumerate(self._parameters))[first_parameter:]:
            if name != f"p{number}":
                names.append(name)
                self._parameters[number] = f"{prefix}_{name}", value, kind
        renamed = dict.fromkeys(names)
        self.code[first_line:] = [
            *(f"#define {name} {prefix}_{name}" for name in renamed),
            code,
            *(f"#undef {name}" for name in (*renamed, *_MACRO.findall(code))),
        ]

    def bind(self, t: Tensor, unit_type: str, access: str) -> BoundArray:
        """Binds just what the piece touches of `t`."""
        placement, (first, count) = self.placements[t], self.piece.spans[t]
        unit = placement.layout.unit_bytes
        begin = (placement.start + first) * unit
        offset = (
            0 if is_symbolic(begin) else begin - begin % max(self.target.capabilities.offset_alignment, 16)
        )
        size = begin + count * unit - offset
        name = f"buffer{len(self._bindings)}"
        layout = f"layout(binding = {len(self._bindings)})"
        if self.target.capabilities.texel_reads and access == "readonly" and unit_type in _TEXELS:
            kind, sampler, components = _TEXELS[unit_type]
            self.code.append(f"{layout} uniform {sampler} {name};")
            element = f"texelFetch({name}, {{}}).{components}"
        else:
            self.code.append(f"{layout} restrict {access} buffer Block_{name} {{ {unit_type} {name}[]; }};")
            kind, element = "storage", f"{name}[{{}}]"
        self._bindings.append(Binding(t, offset, None if is_symbolic(size) else size, kind))
        return BoundArray(element, placement.start - offset // unit, size // unit)

    def bind_image(self, t: Tensor, format: str, access: str) -> str:
        name, kind = f"image{len(self._bindings)}", "iimage3D" if format.endswith("i") else "image3D"
        self.code.append(
            f"layout(binding = {len(self._bindings)}, {format}) restrict {access} uniform {kind} {name};"
        )
        self._bindings.append(Binding(t, 0, None, "image"))
        return name

    def launch(
        self,
        template: str,
        threads: int,
        workgroups: int,
        *,
        note: str = "",
        subgroup_size: int | None = None,
        cycles: tuple[int, int] = (0, 0),
        **settings: object,
    ) -> Launch:
        capabilities = self.target.capabilities
        rows = ceil_div(workgroups, capabilities.workgroup_count)
        self.parameter(workgroups, "workgroups")
        constants: list[int] = []
        push: list[int] = []
        uniform: list[int] = []
        declarations, assignments = [], []
        # Push constants go first to those that are certain to be read.
        for name, value, kind in sorted(
            self._parameters, key=lambda entry: entry[2] is not ParameterKind.DATA
        ):
            changes = is_symbolic(value)
            if kind is ParameterKind.FIXED and not changes and capabilities.needs_literal_sizes:
                declarations.append(f"const int {name} = {value};")
                continue
            if kind is ParameterKind.FIXED and not changes:
                declarations.append(f"layout(constant_id = {len(constants)}) const int {name} = 1;")
                constants.append(value)
                continue
            if changes or len(push) == capabilities.push_constant_bytes // 4:
                word = f"uniforms[{len(uniform) // 4}][{len(uniform) % 4}]"
                uniform.append(value)
            else:
                word = f"pushed[{len(push)}]"
                push.append(value)
            declarations.append(f"int {name};")
            if kind is ParameterKind.SHAPE and not changes:
                declarations.append(f"layout(constant_id = {len(constants)}) const int {name}_known = 1;")
                constants.append(value if self.specialise else UNSET)
                word = f"{name}_known != UNSET ? {name}_known : {word}"
            assignments.append(f"    {name} = {word};")
        uniform += [0] * (-len(uniform) % 4)
        guarded = self.guarded and len(self._bindings) < capabilities.storage_buffers
        prelude = render(
            "include/prelude.glsl",
            threads=threads,
            features=tuple(sorted(self.features)),
            next_binding=len(self._bindings),
            guarded=guarded,
            rounds_halves=capabilities.rounds_halves,
            metal=capabilities.metal,
            pushed=len(push),
            uniform_quads=len(uniform) // 4,
        )
        parts = [*declarations, "void read_parameters() {", *assignments, "}", *self.code]
        return Launch(
            self.piece,
            f"{template.removesuffix('.comp')} {note}".strip(),
            _joined(prelude, "\n".join(parts), render(template, **settings)),
            tuple(constants),
            tuple(push),
            tuple(uniform),
            tuple(self._bindings),
            guarded,
            (ceil_div(workgroups, rows), rows, 1),
            subgroup_size,
            cycles,
            "matrix" in self.features,
        )


@lru_cache(maxsize=2048)
def _joined(*parts: str) -> str:
    """One string for all the plans that have this kernel."""
    return "\n".join(parts)
