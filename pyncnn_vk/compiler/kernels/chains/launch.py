"""Writes a chain's shader: each stage's template in a scope of its own, and shared memory between them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .... import ir
from ....integers import ceil_div
from ....ir import Shape, Tensor
from ...codegen.accessors import Accessors
from ...codegen.addressing import Addressing, Position
from ...codegen.builder import Launch, ParameterKind, ShaderBuilder
from ...codegen.functions import quad_type
from ...codegen.index_space import Walk, axis_windows, column_rows
from ...codegen.templates import render
from ...fragments import PLAIN_FLOAT, Fragments
from ...passes.fusion import Group
from ..gemm.launch import define_arithmetic, is_bound_by_latency, problem_of
from ..gemm.op import Contract
from ..gemm.quantized import define_weights
from ..launching import GROUP_LAUNCHERS
from ..map_mean import MapMean, define_mean
from ..window import column_axis_of, define_window
from .costs import pack_quads, round_length, sizes_of
from .regions import Region, regions_of
from .stages import Chain, StageMethod, order_of


@dataclass(frozen=True)
class _Box:
    """A workgroup's part of a tensor. At the tensor's edges it has fewer positions than `sizes`."""

    sizes: list[int]
    firsts: list[str]
    lasts: list[str]


class _Grid:
    def __init__(self, shader: ShaderBuilder, chain: Chain) -> None:
        self._shader, self._tile = shader, chain.tiling.tile
        shape = chain.domain.shape
        self.workgroups, self.origins = 1, {}  # the first position of the tile, along each axis that is cut
        number = "workgroup()"
        for a in sorted(range(len(shape)), key=lambda a: (a != chain.axis, -a)):
            if shape[a] > 1:
                tiles = ceil_div(shape[a], self._tile[a])
                count = shader.parameter(tiles)
                self.origins[a] = f"(modulo({number}, {count}) * {self._constant(self._tile[a])})"
                number = f"divide({number}, {count})"
                self.workgroups *= tiles

    def _constant(self, value: int) -> str:
        return self._shader.parameter(value, kind=ParameterKind.FIXED)

    def box(self, region: Region, shape: Shape) -> _Box:
        firsts, lasts = [], []
        for interval, extent in zip(region, shape, strict=True):
            end = f"{self._shader.parameter(extent)} - 1" if extent > 1 else "0"
            if interval is None:
                firsts.append("0")
                lasts.append(f"({end})")
                continue
            origin, reach = (
                f"{self.origins[interval.axis]} * {interval.scale}",
                (self._tile[interval.axis] - 1) * interval.scale,
            )
            firsts.append(f"max({origin} + {self._constant(interval.low)}, 0)")
            lasts.append(f"min({origin} + {self._constant(reach + interval.high)}, {end})")
        return _Box([int(size) for size in sizes_of(region, shape, self._tile)], firsts, lasts)

    def owns(self, region: Region, position: Position) -> str:
        """A condition that is true in just one of the workgroups that compute a position."""
        intervals = {
            interval.axis: (interval, i) for interval, i in zip(region, position, strict=True) if interval
        }
        terms = ["true"]
        for a, origin in self.origins.items():
            if a in intervals:
                interval, i = intervals[a]
                share = self._constant(self._tile[a] * interval.scale)
                terms.append(f"uint({i} - {origin} * {interval.scale}) < uint({share})")
            else:
                terms.append(f"{origin} == 0")
        return " && ".join(terms)


class _SharedAddressing(Addressing):
    """The earlier stages' results lie in shared memory, as packs of channels like a tensor's."""

    def __init__(self, shader: ShaderBuilder, grid: _Grid) -> None:
        super().__init__(shader)
        self._grid = grid
        self._kept: dict[Tensor, Callable[[Position], str]] = {}
        self.exported: dict[Tensor, Region] = {}

    def keep(self, t: Tensor, region: Region) -> None:
        shader, axis, box = self._shader, self.layout(t).axis, self._grid.box(region, t.shape)
        name, pack = f"kept{len(self._kept)}", int(pack_quads(box.sizes[axis], _fragments(shader)))
        units, strides = pack, {}
        for a in reversed(range(t.rank)):
            if a != axis and t.shape[a] > 1:
                strides[a] = shader.parameter(units, kind=ParameterKind.FIXED)
                units *= box.sizes[a]
        pack_units, quads = (shader.parameter(n, kind=ParameterKind.FIXED) for n in (units, pack))
        length = shader.parameter(units * ceil_div(box.sizes[axis], 4 * pack), kind=ParameterKind.FIXED)
        shader.code.append(f"shared {self._unit_type(t)} {name}[{length}];")

        def unit(position: Position) -> str:
            quad = f"{position[axis]} - {box.firsts[axis]} >> 2"
            terms = [f"divide({quad}, {quads}) * {pack_units} + modulo({quad}, {quads})"]
            terms += [f"({position[a]} - {box.firsts[a]}) * {stride}" for a, stride in strides.items()]
            return f"{name}[{' + '.join(terms)}]"

        self._kept[t] = unit

    def store(self, t: Tensor, position: Position, axis: int, extent: str) -> list[str]:
        lines = super().store(t, position, axis, extent)
        if t in self.exported:
            place = super()._bind(t, self._unit_type(t), "writeonly")(position)
            lines.append(
                f"if ({self._grid.owns(self.exported[t], position)}) {place} = {self._kept[t](position)};"
            )
        return lines

    def _bind(self, t: Tensor, unit_type: str, access: str, merged: int = 1) -> Callable[[Position], str]:
        return self._kept.get(t) or super()._bind(t, unit_type, access, merged)


def _fragments(shader: ShaderBuilder) -> Fragments:
    return shader.target.matrix or PLAIN_FLOAT


def launch_chain(shader: ShaderBuilder) -> Launch:
    chain = shader.piece.group
    assert isinstance(chain, Chain)
    grid, tiling = _Grid(shader, chain), chain.tiling
    addressing, regions = _SharedAddressing(shader, grid), regions_of(chain.stages, chain.exports)
    assert regions
    for group, own in zip(chain.stages[:-1], regions, strict=False):
        addressing.keep(group.root, own.root)
        if group.root in chain.exports:
            addressing.exported[group.root] = own.root
    declarations = len(shader.code)
    exchange, names = 0, []
    for number, (group, own, method) in enumerate(zip(chain.stages, regions, tiling.methods, strict=True)):
        with shader.scope(f"stage{number}"):
            stage = _Stage(
                Accessors(shader, group, addressing), group, grid.box(own.domain, group.domain.shape)
            )
            names.append(stage.write(method, tiling.threads))
            exchange = max(exchange, stage.exchange)
    if exchange:
        shader.code.insert(
            declarations, f"shared ivec4 exchanged[{shader.parameter(exchange, kind=ParameterKind.FIXED)}];"
        )
    return shader.launch(
        "chain.comp",
        tiling.threads,
        grid.workgroups,
        note=f"of {', '.join(names)} in {'x'.join(map(str, tiling.tile[1:]))} by {tiling.threads}",
        subgroup_size=_fragments(shader).threads if "matrix" in shader.features else None,
        stages=len(names),
    )


GROUP_LAUNCHERS[Chain] = launch_chain


class _Stage:
    def __init__(self, accessors: Accessors, group: Group, box: _Box) -> None:
        self._accessors, self._shader, self._group, self._box = accessors, accessors.shader, group, box
        self.exchange = 0  # the quads of shared memory that it needs for parts of sums

    def write(self, method: StageMethod, threads: int) -> str:
        """Defines `kernel()`. Returns what to call the stage."""
        shader, group, box = self._shader, self._group, self._box
        anchor, shape = group.anchor, group.domain.shape
        self._accessors.define_result()
        for a in range(len(shape)):
            shader.code += [f"#define first{a} {box.firsts[a]}", f"#define last{a} {box.lasts[a]}"]
        inside = [f"p[{a}] <= last{a}" for a, extent in enumerate(shape) if extent > 1]
        shader.code.append(f"#define IN_TILE(p) ({' && '.join(['true', *inside])})")
        if anchor is None:
            self._render("pointwise.comp", walk=self._quads())
            return "pointwise"
        if isinstance(anchor.op, Contract):
            self._product(anchor, anchor.op, method, threads)
            return "product"
        if isinstance(anchor.op, MapMean):
            walk, quads = self._walk([1, 0], 1)
            self.exchange = quads * define_mean(self._accessors, anchor, quads)
            self._render("map_mean.comp", walk=walk)
            return "mean"
        assert isinstance(anchor.op, ir.Windowed)
        template, kind = define_window(self._accessors, anchor)
        windows, column_axis = anchor.op.axis_windows, column_axis_of(anchor.op)
        shader.code.append(f"#define stack_end (last{column_axis} + 1)")
        self._render(
            template,
            walk=self._quads(column_axis, method.rows),
            windows=axis_windows(shader, windows, anchor.inputs[0].shape, column_axis),
            rows=column_rows(None if column_axis is None else windows[column_axis], method.rows),
            kind=kind,
            T=quad_type(anchor.dtype),
        )
        return template.removesuffix(".comp")

    def _render(self, template: str, **settings: object) -> None:
        self._shader.code.append(render(template, **settings))

    def _constants(self, **values: int) -> None:
        for name, value in values.items():
            self._shader.parameter(value, name, ParameterKind.FIXED)

    def _quads(self, stack_axis: int | None = None, stack: int = 1) -> Walk:
        axis, rank = self._group.axis, self._group.domain.rank
        walk, count = self._walk([axis, *(a for a in range(rank) if a != axis)], axis, stack_axis, stack)
        self._constants(invocations=count)
        return walk

    def _walk(
        self, axes: Iterable[int], quad_axis: int | None, stack_axis: int | None = None, stack: int = 1
    ) -> tuple[Walk, int]:
        """Does what Space.walk does, within the workgroup's box."""
        shape, sizes = self._group.domain.shape, self._box.sizes
        counts = {a: ceil_div(sizes[a], stack if a == stack_axis else 1) for a in axes if shape[a] > 1}
        run = 1
        if quad_axis is not None and quad_axis in counts:
            run = int(pack_quads(sizes[quad_axis], _fragments(self._shader)))
            counts[quad_axis] = ceil_div(sizes[quad_axis], 4 * run)
        else:
            quad_axis = None
        self._constants(run=run, **{f"count{a}": count for a, count in counts.items()})
        walk = Walk(len(shape), tuple(counts), quad_axis, stack_axis, stack, boxed=True, tiled=True)
        return walk, run * math.prod(counts.values())

    def _product(self, anchor: Tensor, op: Contract, method: StageMethod, threads: int) -> None:
        shader, (x, weights), fragments = self._shader, anchor.inputs, op.fragments
        self._accessors.define_load("load", x, op.axis, packed=bool(fragments.matrix) or x.dtype == "int8")
        element, words = define_weights(self._accessors, weights, fragments)
        walk, pixels = self._walk([a for a in range(anchor.rank) if a != op.axis], None, op.column_axis)
        problem, (splits, split_steps) = problem_of(anchor), order_of(anchor, shader.target)
        steps, n_fragments = problem.k_steps * problem.column, ceil_div(self._box.sizes[op.axis], fragments.n)
        own_steps = split_steps if method.side_by_side else steps
        self._constants(
            input_channels=x.shape[op.axis],
            pixels=pixels,
            n_fragments=n_fragments,
            steps=steps,
            splits=splits,
            split_steps=split_steps,
        )
        if method.side_by_side:
            self.exchange = splits * pixels * n_fragments * fragments.n // 4
        capabilities = shader.target.capabilities
        self._render(
            "chain_product.glsl",
            walk=walk,
            windows=axis_windows(shader, op.windows, x.shape, None),
            rows=column_rows(None if op.column_axis is None else op.windows[op.column_axis], 1),
            dilation=1 if op.column_axis is None else op.windows[op.column_axis].dilation,
            fragments=fragments,
            tap_depth=op.arrangement.tap_depth,
            m_fragments=method.rows,
            n_fragments=method.columns,
            side_by_side=method.side_by_side,
            early_extras=is_bound_by_latency(method.rows * method.columns, capabilities),
            unroll=int(
                round_length(own_steps, method.rows, method.columns, threads, fragments, capabilities)
            ),
            **define_arithmetic(self._accessors, op, element, words),
        )
