"""What can be a stage of a chain, and the figures that its cost follows from."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .... import ir
from ....ir import Shape, Tensor
from ....ir.symbolic import hint
from ...fragments import PLAIN_FLOAT, Fragments
from ...layout import ELEMENT_TYPES, Placement
from ...ops import Repacking
from ...passes.fusion import Group
from ...target import Target
from ..gemm.launch import is_matvec, problem_of
from ..gemm.op import Contract
from ..gemm.problem import USUAL, Tile
from ..gemm.tiles import choose_tile, steps_per_split
from ..gemm.weights import StoredWeights
from ..map_mean import MapMean, splits_for
from ..window import Depthwise, column_axis_of
from .regions import Region

WorkKind = Literal["product", "depthwise", "pool", "mean", "map"]

# Roughly the instructions for one quad, in fours.
_FUNCTION_WORK = {"copy": 0, "clip": 2, "div": 3, "sqrt": 3, "rsqrt": 3, "exp": 3, "sigmoid": 7}
_FUNCTION_WORK |= {"native_fma": 1, "round_away": 4}
_PLAIN_FUNCTIONS = {"add", "sub", "mul", "min", "max", "neg", "abs"}
_LIBRARY_WORK = 16
_LOAD_WORK = 2
_BYTE_WORK = 5  # an int8 matrix is filled byte by byte, which NVIDIA's compiler does not undo


class Work(NamedTuple):
    """What the cost model needs to know of a group, whichever chain it joins."""

    kind: WorkKind
    shape: Shape  # the shape of its domain
    axis: int
    operand: Shape
    operand_bytes: int  # the size of one stored quad
    result_bytes: int
    steps: int  # the terms of one sum: fragments along K, taps or pixels
    splits: int  # parts of the sum that can be made side by side
    column: int  # taps that a stack of results can share
    stride: int  # down that column
    prologue: int  # the work of each load
    epilogue: int


class StageMethod(NamedTuple):
    """How a workgroup shares out one stage."""

    rows: int = 1  # a worker's fragments of pixels, or an invocation's stack of results
    columns: int = 1  # a worker's fragments of channels
    side_by_side: bool = False  # the splits of a sum go to different workers


class Stage(NamedTuple):
    work: Work
    region: Region
    operand_region: Region
    reads_shared: bool
    stores: bool  # whether it writes to device memory


class Tiling(NamedTuple):
    tile: Shape
    threads: int
    methods: tuple[StageMethod, ...]


@dataclass(eq=False, kw_only=True)
class Chain(Group):
    """Several groups in one dispatch. As a Group it is its last stage, with all stages' members and reads."""

    stages: tuple[Group, ...]
    exports: tuple[Tensor, ...]  # results of earlier stages that other dispatches read too
    tiling: Tiling

    @property
    def writes(self) -> tuple[Tensor, ...]:
        return (*self.exports, *self.mapped, self.root)

    @property
    def flops(self) -> int:
        return sum(stage.flops for stage in self.stages)


def work_of(group: Group, placements: dict[Tensor, Placement], target: Target) -> Work | None:
    """Describes a group, or returns None if it cannot be a stage."""
    anchor, domain = group.anchor, group.domain
    op = anchor.op if anchor else None
    steps = splits = column = stride = 1
    kind: WorkKind
    if anchor is None:
        kind = "map"
    elif not all(x.is_constant for x in anchor.inputs[1:]):
        return None
    elif any(first is not last for first, last in group.runs_of_maps[:-1]) or group.root in group.views:
        return None  # the regions of a chain follow only views that lie between an anchor and its maps
    elif type(op) is Contract:
        if op.weight_axes or is_matvec(anchor) or type(anchor.inputs[1].op) is not StoredWeights:
            return None
        if op.method != USUAL or not _tiles_alike(op.fragments, target.matrix or PLAIN_FLOAT):
            return None
        if anchor.dtype == "float32" and op.fragments.matrix is None and target.precision.half_arithmetic:
            return None
        if _shares_int8_steps(anchor, op):
            return None
        problem = problem_of(anchor)
        kind, steps, splits = "product", problem.k_steps * problem.column, order_of(anchor, target)[0]
    elif type(op) is Depthwise or type(op) is ir.Pool:
        kind, steps = "depthwise" if type(op) is Depthwise else "pool", op.taps
        if (axis := column_axis_of(op)) is not None:
            column, stride = op.axis_windows[axis].kernel, op.axis_windows[axis].stride
    elif type(op) is MapMean:
        kind, steps = "mean", math.prod(anchor.inputs[0].shape[2:])
        splits = splits_for(steps)
    else:
        return None

    operand = anchor.inputs[0] if anchor else domain
    before = ir.topological([operand], group.members.__contains__) if anchor else []
    after = ir.topological([group.root], lambda t: t in group.members and t is not anchor)
    fills_bytes = isinstance(op, Contract) and bool(op.fragments.matrix) and domain.dtype == "int32"
    source = max(group.reads, key=lambda x: (not x.is_constant, hint(x.size)), default=group.root)
    return Work(
        kind,
        tuple(map(hint, domain.shape)),
        group.axis,
        tuple(map(hint, operand.shape)),
        quad_bytes(placements[source]),
        quad_bytes(placements[group.root]),
        hint(steps),
        hint(splits),
        hint(column),
        hint(stride),
        _work_of_nodes(before, group.axis, placements) + _BYTE_WORK * fills_bytes,
        _work_of_nodes(after, group.axis, placements),
    )


def _shares_int8_steps(product: Tensor, op: Contract) -> bool:
    """Whether several taps share a step on int8 matrix units.

    Two chains with such a product once failed their tests on an H200, and no later run has shown the cause.
    In case it is a race, these products stay out of chains. tests/kernels/test_small_nets.py lifts that.
    """
    return (
        product.dtype == "int32" and bool(op.fragments.matrix) and op.arrangement.tap_depth < op.fragments.k
    )


def _tiles_alike(own: Fragments, usual: Fragments) -> bool:
    """Whether a product's fragments fit tiles that were laid out for the usual ones, as int8's mostly do."""
    return (own.m, own.n, own.threads) == (usual.m, usual.n, usual.threads) and own.staged <= usual.staged


def order_of(product: Tensor, target: Target) -> tuple[int, int]:
    """How the product's own kernel would split its sums, and the fragments along K in each split."""
    problem = problem_of(product)
    assert isinstance(product.op, Contract)
    tuned = product.op.tuned
    split_k = (Tile(*tuned) if tuned else choose_tile(problem, target.capabilities, None)).split_k
    return split_k, steps_per_split(problem, split_k) * problem.column


def quad_bytes(placement: Placement) -> int:
    return 4 * ELEMENT_TYPES[placement.layout.element].itemsize


def can_be_kept(group: Group, placement: Placement) -> bool:
    """Whether the group's result can lie in shared memory."""
    for view in group.views:
        assert isinstance(view.op, ir.View)
        index_map = view.op.map_of(view)
        if any(len(run.source + run.result) > 2 or index_map.crops(run) for run in index_map.runs):
            return False
    return group.root.dtype in ("float32", "int8") and placement.layout.elempack > 1 and not group.mapped


def _work_of_nodes(nodes: list[Tensor], axis: int, placements: dict[Tensor, Placement]) -> int:
    work, lanes, inside = 0, 1, set(nodes)
    for t in nodes:
        op = t.op
        assert isinstance(op, ir.Pointwise)
        loads = [x for x in t.inputs if x not in inside and x in placements]
        if isinstance(op, ir.Elementwise):
            work += _FUNCTION_WORK.get(op.function, 1 if op.function in _PLAIN_FUNCTIONS else _LIBRARY_WORK)
            work += _LOAD_WORK * len(loads)
            continue
        if not isinstance(op, ir.View | Repacking):
            work = (work + _LOAD_WORK * len(t.inputs)) * op.loads(t)
        turns = isinstance(op, ir.Transpose) or any(placements[x].layout.elempack == 1 for x in loads)
        if turns or (isinstance(op, ir.Concat) and not op.keeps_quads(t, axis)):
            lanes = 4
    return (work + _LOAD_WORK) * lanes - _LOAD_WORK
