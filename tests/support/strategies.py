"""Hypothesis strategies for blobs."""

from hypothesis import strategies as st

UNSET = -233
AXIS_NAMES = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}

# Around the pack widths: below, at, between and beyond 4, 8 and 16.
channels = st.sampled_from((3, 8, 1, 4, 5, 12, 16, 19, 32))
ranks = st.sampled_from((3, 1, 2, 4))


@st.composite
def shapes(draw, rank=None, smallest=1):
    """A blob shape, whose outermost axis is the packed one."""
    rank = rank or draw(ranks)
    inner = [draw(st.integers(smallest, smallest + 6)) for _ in range(rank - 1)]
    return (max(draw(channels), smallest), *inner)


def spellings(axis, rank):
    """An axis, counted from either end."""
    return st.sampled_from((axis, axis - rank))


def axes(rank):
    return st.integers(-rank, rank - 1)


@st.composite
def factorings(draw, total, rank):
    """A shape of `total` values."""
    shape = []
    for _ in range(rank - 1):
        shape.append(draw(st.sampled_from([n for n in range(1, total + 1) if total % n == 0])))
        total //= shape[-1]
    return tuple(draw(st.permutations([*shape, total])))


def with_extent(shape, axis, extent):
    changed = list(shape)
    changed[axis] = extent
    return tuple(changed)


def shape_params(shape):
    """A shape as Reshape and MemoryData take it."""
    keys = {"w": 0, "h": 1, "c": 2, "d": 11}
    return {keys[name]: size for name, size in zip(AXIS_NAMES[len(shape)], shape, strict=True)}


def eighths(low, high):
    """Floats that survive being written to a .param, and fp16."""
    return st.integers(round(low * 8), round(high * 8)).map(lambda n: n / 8)
