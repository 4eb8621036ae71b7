"""Hypothesis strategies for blobs."""

from hypothesis import strategies as st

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


def eighths(low, high):
    """Floats that survive being written to a .param, and fp16."""
    return st.integers(round(low * 8), round(high * 8)).map(lambda n: n / 8)
