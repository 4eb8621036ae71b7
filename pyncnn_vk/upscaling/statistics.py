"""Finds where a model takes a mean, or another statistic, over the whole picture.

The model is lowered three times: for one size, for a taller picture and for a wider one. The axes of a tensor
that grow are its rows and its columns.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from .. import ir
from ..ir import Tensor
from .reach import computed, is_same_graph, pitches_of

PICTURE_AXES = (2, 3)
_RENUMBERING = ir.Reshape | ir.Transpose
# A statistic may be taken in two steps, one for each direction, if both are of one family.
_FAMILIES = {"mean": "moment", "variance": "moment", "sum": "sum", "max": "max", "min": "min"}


@dataclass(frozen=True)
class Grid:
    """The elements of a tile's tensor along one direction."""

    axis: int  # one of PICTURE_AXES
    extent: int
    pitch: Fraction  # input pixels to an element


@dataclass(frozen=True)
class Statistic:
    """A Reduce or a Normalize over the rows, the columns or both."""

    path: tuple[Tensor, ...]  # from a tensor of (n, c, h, w) to the operand, which has the same elements
    reduced: tuple[Grid, ...]
    grids: tuple[Grid, ...]  # the directions that this step and any earlier one reduce

    @property
    def is_final(self) -> bool:
        """Whether both the rows and the columns have been reduced."""
        return len(self.grids) == len(PICTURE_AXES)


def find_statistics(plain: Tensor, longer: Sequence[Tensor], growth: int) -> dict[Tensor, Statistic]:
    """`longer` are the results for `growth` more rows, and for so many more columns."""
    tensors, twins = computed(plain), [computed(result) for result in longer]
    if not all(is_same_graph(tensors, others) for others in twins):
        return {}
    pitches = {
        tensor: [pitches_of(tensor, twin, growth) for twin in others]
        for tensor, *others in zip(tensors, *twins, strict=True)
    }
    found: dict[Tensor, Statistic] = {}
    for tensor in tensors:
        if _family(tensor) and (statistic := _as_statistic(tensor, pitches, found)):
            found[tensor] = statistic
    readers = defaultdict(list)
    for tensor in tensors:
        for operand in tensor.inputs:
            readers[operand].append(tensor)

    def is_only_finished(tensor: Tensor) -> bool:
        """A first step differs from tile to tile, so nothing but second steps may read it."""
        return all(
            x in found or (isinstance(x.op, _RENUMBERING) and is_only_finished(x)) for x in readers[tensor]
        )

    spoilt = {tensor for tensor, its in found.items() if not its.is_final and not is_only_finished(tensor)}
    return {
        tensor: its
        for tensor, its in found.items()
        if tensor not in spoilt and (its.reduced == its.grids or its.path[0] not in spoilt)
    }


def _family(tensor: Tensor) -> str | None:
    if isinstance(tensor.op, ir.Reduce) and tensor.dtype == "float32":
        return _FAMILIES.get(tensor.op.kind)
    return "moment" if isinstance(tensor.op, ir.Normalize) else None


def _as_statistic(
    tensor: Tensor, pitches: dict[Tensor, list[dict[int, Fraction]]], found: dict[Tensor, Statistic]
) -> Statistic | None:
    assert isinstance(tensor.op, ir.AlongRows)
    axes, path = set(tensor.op.row_axes), [tensor.inputs[0]]
    directions = [n for n, grown in enumerate(pitches[path[0]]) if grown and axes.issuperset(grown)]
    if not directions:
        return None

    def is_planes(x: Tensor) -> bool:
        pairs = zip(pitches[x], PICTURE_AXES, strict=True)
        return x.rank == 4 and all(set(grown) <= {axis} for grown, axis in pairs)

    while not is_planes(path[0]):
        alike = [x for x in path[0].inputs if not x.is_constant and x.size == path[0].size]
        if not alike or not isinstance(path[0].op, _RENUMBERING | ir.Map):
            return None
        path.insert(0, alike[0])
    base = path[0]
    axes_reduced = [PICTURE_AXES[n] for n in directions]
    reduced = tuple(
        Grid(a, base.shape[a], pitches[base][n][a]) for n, a in zip(directions, axes_reduced, strict=True)
    )
    if all(pitches[base]):
        is_one_step = len(reduced) == len(PICTURE_AXES)
        return (
            Statistic(tuple(path), reduced, reduced)
            if is_one_step or isinstance(tensor.op, ir.Reduce)
            else None
        )
    first = found.get(base)
    if first is None or _family(base) != _family(tensor) or not isinstance(tensor.op, ir.Reduce):
        return None
    return Statistic(tuple(path), reduced, first.grids + reduced)
