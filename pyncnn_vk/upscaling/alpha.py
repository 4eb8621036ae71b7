"""Prepares a transparent picture for a model, which knows nothing of alpha."""

import itertools
from typing import Literal

import numpy as np

from ..ir import Array

# "model" enlarges alpha and "bicubic" resizes it. "data" also resizes it, and keeps the colours under it.
Alpha = Literal["model", "bicubic", "data"]

_RINGS = 6  # so many rings of pixels are filled one by one, and the rest more coarsely
_COARSER = 4  # a patch is at least `_RINGS` wide by then, so this step misses none


def has_alpha(pixels: Array) -> bool:
    return pixels.shape[2] in (2, 4)


def has_varying_alpha(pixels: Array) -> bool:
    return has_alpha(pixels) and bool((pixels[..., -1] != pixels[0, 0, -1]).any())


def without_hidden_colours(pixels: Array) -> Array:
    """Gives each clear pixel the colour of the nearest visible ones.

    Editors store black or leftovers there. A model would take that for an edge, and draw it into view.
    """
    if not has_alpha(pixels):
        return pixels
    is_visible = pixels[..., -1] > 0
    if is_visible.all() or not is_visible.any():
        return pixels
    filled = _spread(pixels, is_visible)
    filled[..., -1] = pixels[..., -1]
    return filled


def _spread(pixels: Array, is_known: Array) -> Array:
    """Returns a copy in which the known pixels have grown over all others, weighted by their alpha."""
    height, width, channels = pixels.shape
    # A border that is never known saves checking for the picture's edges.
    grown, known = np.pad(np.ascontiguousarray(pixels), [(1, 1), (1, 1), (0, 0)]), np.pad(is_known, 1)
    unknown = np.pad(~is_known, 1)
    steps = np.array([y * (width + 2) + x for y, x in itertools.product((-1, 0, 1), repeat=2) if x or y])
    beside = known[:, :-2] | known[:, 1:-1] | known[:, 2:]
    touching = np.pad(beside[:-2] | beside[1:-1] | beside[2:], 1)
    ring, flat = np.flatnonzero(touching & unknown), grown.reshape(-1, channels)
    for _ in range(_RINGS):
        places = steps[:, None] + ring
        neighbours = flat.take(places, 0).astype(np.float32)
        # The colour of a nearly clear pixel is coarsely rounded, so it counts for little.
        weights = neighbours[..., -1] * known.take(places)
        means = np.einsum("npc,np->pc", neighbours, weights / weights.sum(0))
        flat[ring] = means.round() if pixels.dtype.kind == "u" else means
        known.flat[ring], unknown.flat[ring] = True, False
        ring = np.sort(places[unknown.take(places)])
        ring = ring[np.diff(ring, prepend=-1) > 0]
    result = grown[1:-1, 1:-1]
    if len(ring):
        coarse = _spread(result[::_COARSER, ::_COARSER], known[1:-1:_COARSER, 1:-1:_COARSER])
        far = coarse.repeat(_COARSER, 1).repeat(_COARSER, 0)[:height, :width]
        # A pixel is copied as one item, which is several times as fast as channel by channel.
        whole_pixel = np.dtype((np.void, channels * pixels.itemsize))
        np.copyto(result.view(whole_pixel), far.view(whole_pixel), where=unknown[1:-1, 1:-1, None])
    return np.ascontiguousarray(result)
