"""Tells a cut between scenes from motion, by looking for each block of a frame in the frame before."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..ir import Array

THUMBNAIL = 64, 48  # the width and the height of the RGB bytes that are compared
_BLOCK = 8
_NEAR, _FAR = (1, 2), (6, 10)  # how far a block is looked for, down and across
_NOISE = 1.25  # levels by which a block that is found may differ in any case
_LIKENESS = 0.4  # it may also differ by this share of its own contrast
_LOST_SHARE = 0.5  # in a cut, more than this share of the blocks that show anything are not found
_LEAST_LOST = 0.15  # those blocks must also be more than this share of all
_FADE = 32  # levels by which the light may change from one frame to the next within a scene


def is_cut(before: Array, after: Array) -> bool:
    a, b = _smoothed(before), _smoothed(after)
    contrast = _by_block(np.abs(b - _by_block(b, each_channel=True).repeat(_BLOCK, 1).repeat(_BLOCK, 2)))
    allowed = _NOISE + _LIKENESS * contrast

    def are_lost(errors: Array) -> bool:
        lost = errors > allowed
        showing = lost | (contrast > _NOISE)
        return bool(lost.sum() > max(_LOST_SHARE * showing.sum(), _LEAST_LOST * lost.size))

    # Most frames pass one of the first two tests, and are spared the long searches.
    return (
        are_lost(_by_block(np.abs(a - b)))
        and are_lost(_least_errors(a, b, _NEAR))
        and are_lost(_least_errors(a, b, _FAR))
        and are_lost(_least_errors(_lit_like(a, b), b, _FAR))
    )


def _smoothed(thumbnail: Array) -> Array:
    """Gives (3, h, w). Smoothing lets a block match though it moved by a fraction of a pixel."""
    x = np.pad(thumbnail.transpose(2, 0, 1).astype(np.float32), [(0, 0), (1, 1), (1, 1)], "edge")
    x = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    smooth: Array = (x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:]) / 16
    return smooth


def _by_block(x: Array, each_channel: bool = False) -> Array:
    """The mean of each block of (..., 3, h, w)."""
    *others, height, width = x.shape
    rows = x.reshape(*others, height // _BLOCK, _BLOCK, width).sum(-2)
    rows = rows if each_channel else rows.mean(-3)
    return np.asarray(sum(rows[..., n::_BLOCK] for n in range(_BLOCK)) / np.float32(_BLOCK**2))


def _least_errors(a: Array, b: Array, reach: tuple[int, int]) -> Array:
    """For each block of `b`, its mean difference from the place in `a` that is most like it."""
    padded = np.pad(a, [(0, 0), *((n, n) for n in reach)], "edge")
    moved = sliding_window_view(padded, b.shape)[0]
    errors: Array = np.min([_by_block(np.abs(row - b)).min(0) for row in moved], 0)
    return errors


def _lit_like(a: Array, b: Array) -> Array:
    """Gives `a` the brightness and the contrast of `b`, as far as a fade could."""
    a_mean, b_mean = (x.mean((1, 2), keepdims=True) for x in (a, b))
    lit = (a - a_mean) * (b.std((1, 2), keepdims=True) + 1) / (a.std((1, 2), keepdims=True) + 1) + b_mean
    faded: Array = a + (lit - a).clip(-_FADE, _FADE)
    return faded
