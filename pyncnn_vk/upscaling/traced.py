"""Guesses the size that a model was traced at. pnnx writes none into Input, but many into inner layers."""

from fractions import Fraction

from ..model import Graph

# The keys of a height and a width, by layer type.
_SIZE_KEYS = {"Interp": (3, 4), "Reshape": (1, 0), "MemoryData": (1, 0), "Crop": (4, 3)}
# The input may be larger or smaller than a blob by one of these factors.
_FACTORS = [*map(Fraction, (1, 2, 4, 8, 16)), *(Fraction(1, n) for n in (2, 3, 4, 8))]
_SIDES = range(8, 4097)
_MOST_SIZES = 16  # a model names only a few different sizes


def traced_sizes(graph: Graph) -> list[tuple[int, int]]:
    """Heights and widths to try, the likeliest first."""
    written: dict[tuple[int, int], None] = {}
    for layer in graph.layers:
        match [layer.params.get(key) for key in _SIZE_KEYS.get(layer.type, ())]:
            case [int(height), int(width)] if min(height, width) > 1:
                written[height, width] = None
    # The sizes in an upscaler's first layers follow its input, and those in its last follow its result.
    ends = [*list(written)[: _MOST_SIZES // 2], *list(written)[-_MOST_SIZES // 2 :]]
    sizes = ((height * factor, width * factor) for factor in _FACTORS for height, width in ends)
    whole = ((int(h), int(w)) for h, w in sizes if h.denominator == w.denominator == 1)
    return [(height, width) for height, width in dict.fromkeys(whole) if height in _SIDES and width in _SIDES]
