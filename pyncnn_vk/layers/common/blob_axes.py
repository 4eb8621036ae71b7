"""How ncnn names and numbers the axes of a blob."""

from ... import ir
from ...ir import ShapeError, Tensor

MAX_BLOB_RANK = 4
UNSET = -233  # ncnn's "not given", "the rest" or "automatic"

_NAMES = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}


def axis_names(rank: int) -> str:
    """The letters of a blob's axes, outermost first."""
    return _NAMES[rank]


def named_extents(x: Tensor) -> dict[str, int]:
    """The extents w, h, d and c of a blob; an axis that it lacks counts as 1."""
    return dict.fromkeys("whdc", 1) | dict(zip(axis_names(x.rank - 1), x.shape[1:], strict=True))


def axis_index(axis: int, rank: int) -> int:
    """The position of an axis that may be counted from the end."""
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} does not exist in a {rank}-D blob")
    return axis % rank


def tensor_axis(axis: int, x: Tensor) -> int:
    """Converts a layer's axis parameter, which does not count the batch axis, to an axis of `x`."""
    return axis_index(axis, x.rank - 1) + 1


def tensor_axis_or_width(axis: int, x: Tensor) -> int:
    """`tensor_axis` for the layers that ignore their axis parameter when the blob is a vector."""
    return 1 if x.rank == 2 else tensor_axis(axis, x)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Gives a blob at least `rank` axes. Each axis keeps its name, so (c, h, w) becomes (c, 1, h, w)."""
    if x.rank > rank:
        return x
    extents = named_extents(x)
    return ir.reshape(x, (x.shape[0], *[extents[name] for name in axis_names(rank)]))
