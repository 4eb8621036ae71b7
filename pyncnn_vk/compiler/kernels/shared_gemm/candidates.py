"""When a product passes through shared memory: for Winograd's algorithm, or for packed fp16."""

import math
from functools import lru_cache, partial

import numpy as np

from .... import ir
from ....integers import ceil_div, rounded
from ....ir import Tensor, Window
from ....ir.symbolic import computed, fixed, hint, is_symbolic
from ....plan.plain_data import host_function
from ...fragments import PLAIN_FLOAT
from ...target import Target
from ...tunings import Numbers
from ..chooser import candidate
from ..gemm import tiles as direct
from ..gemm.candidates import without_matrix_units
from ..gemm.op import Contract
from ..gemm.problem import Problem as DirectProblem
from ..gemm.weights import StoredWeights
from ..tile_space import TileSpace
from .kernel import SharedGemm
from .tiles import Form, Problem, Tile, space_of, tiles_for

_FEWEST_CHANNELS = 16
_LONGEST_SUM = 1 << 15  # in a longer sum, the slow path for an infinity would take too many turns of its loop
_NEVER = 5.0


def _problem(product: Tensor, target: Target, halves: bool) -> Problem | None:
    """Returns None if the kernel cannot take the product. The problem's extents may be Dims."""
    op, weights = product.op, product.inputs[1]
    if target.matrix or product.dtype != "float32" or (product.origin and product.origin.precise):
        return None
    if not weights.is_constant or is_symbolic(*weights.shape) or (halves and not target.precision.half_sums):
        return None
    if isinstance(op, ir.Conv):
        last, (copies, outputs, channels, *kernel) = op.windows[-1], weights.shape
        winograd = (last.kernel, last.stride, last.dilation) == (3, 1, 1) and product.shape[-1] > 1
        if op.groups > 1 or not (winograd or halves):
            return None
    elif halves:
        winograd, kernel, copies, (channels, outputs) = (
            False,
            [],
            math.prod(weights.shape[:-2]),
            weights.shape[-2:],
        )
    else:
        return None
    if (
        copies > 1
        or min(channels, 2 * outputs) < _FEWEST_CHANNELS
        or channels * math.prod(kernel) > _LONGEST_SUM
    ):
        return None
    contract = without_matrix_units(product, target)
    assert isinstance(contract.op, Contract)
    axis = contract.op.column_axis
    column = Window() if axis is None else contract.op.windows[axis]
    widths = ((1, 2, 4) if halves else (2, 4)) if winograd else (1,)
    form = Form(fixed(column.kernel), fixed(column.stride), widths, halves, target.capabilities)
    if column.dilation > 1 or type(contract.inputs[1].op) is not StoredWeights or not len(tiles_for(form)):
        return None
    height, width = 1 if axis is None else product.shape[axis], product.shape[-1] if winograd else 1
    others = product.size // outputs // height // width
    return Problem(
        form, height, width, others, ceil_div(outputs, 4), channels, math.prod(kernel) // form.column
    )


@lru_cache(maxsize=4096)
def _verdict(problem: Problem) -> tuple[float, int]:
    """The best tile's time as a share of the plain kernel's, and that tile's row in `tiles_for`."""
    form, space = problem.form, space_of(problem)
    pixels, steps = (
        problem.height * problem.width * problem.others,
        ceil_div(problem.channels, 4) * problem.taps,
    )
    plain = DirectProblem(
        PLAIN_FLOAT, pixels, problem.quads, 1, steps, problem.taps, form.column, form.stride, problem.height
    )
    cycles = space.cycles()
    share = cycles.min() / direct.space_of(plain, form.capabilities).best()[0]
    return _NEVER if form.capabilities.software else float(share), int(np.argmin(cycles))


def _coarse(form: Form, height: int, width: int, others: int, *rest: int) -> Problem:
    return Problem(form, rounded(height), rounded(width), rounded(others), *rest)


@host_function
def _place(forms: tuple[Form, ...], *extents: int) -> int:
    """The row of the first form's best tile, or -1 if the plain kernel or another form is faster."""
    (share, place), *others = (_verdict(_coarse(form, *extents)) for form in forms)
    return place if share < min([1.0, *(other for other, _ in others)]) else -1


def _cost(product: Tensor, target: Target, halves: bool) -> float | None:
    """The candidate's cost. A plan for a range of shapes is guarded on the choice, which decides bits."""
    problem = _problem(product, target, halves)
    if problem is None:
        return None
    rival = _problem(product, target, False) if halves else None
    forms = (problem.form, rival.form) if rival else (problem.form,)
    wins = computed(_place, forms, *problem[1:]) >= 0
    return (0.4 if halves else 0.6) if wins else _NEVER if target.capabilities.software else 2.0


def _tiles(product: Tensor, target: Target, halves: bool) -> TileSpace:
    problem = _problem(product, target, halves)
    assert problem
    return space_of(Problem(problem.form, *map(hint, problem[1:])))


@host_function
def _best_place(form: Form, *extents: int) -> int:
    return _verdict(_coarse(form, *extents))[1]


def _as_shared_gemm(product: Tensor, target: Target, tuned: Numbers = (), *, halves: bool) -> Tensor:
    problem, plain = _problem(product, target, halves), without_matrix_units(product, target)
    assert problem
    numbers = tuned or tiles_for(problem.form)[fixed(computed(_best_place, *problem))].tolist()
    tile = Tile(*numbers, problem.form)  # type: ignore[call-arg]
    return ir.apply(SharedGemm(**vars(plain.op), tile=tile), *plain.inputs)


for _name, _halves in (("winograd", False), ("gemm-packed", True)):
    _cost_of, _tiles_of = partial(_cost, halves=_halves), partial(_tiles, halves=_halves)
    candidate(_name, ir.Conv, ir.MatMul, cost=_cost_of, optional=True, tiles=_tiles_of)(
        partial(_as_shared_gemm, halves=_halves)
    )
