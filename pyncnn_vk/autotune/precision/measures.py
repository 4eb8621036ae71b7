"""How far results may be from those in fp32."""

from collections.abc import Sequence

import numpy as np

from ...ir import Array
from ...tolerances import relative_errors

TOLERANCE = 5e-3  # the largest relative L2 error that passes
_MID_GREY = 128  # errors in bytes count against this at least, or a dark picture could not lose one level
_LEAST_PSNR = 58
_FAR_LEVELS, _MOST_FAR = 2, 1e-4  # at most this share of the bytes may be off by more levels


def worst_error(results: Sequence[Array], reference: Sequence[Array], batched: bool) -> float:
    """The largest relative L2 error of any item of any result.

    Results in int32 do not count. They number classes or boxes, and a last bit decides between near ties.
    """
    errors = [0.0]
    for result, right in zip(results, reference, strict=True):
        if right.dtype == np.int32:
            continue
        for item, right_item in zip(result, right, strict=True) if batched else [(result, right)]:
            floor = (_MID_GREY,) if right.dtype == np.uint8 else ()
            errors.append(relative_errors(item, right_item, *floor).l2)
    return max(errors)


def keeps_pictures(
    results: Sequence[Array], reference: Sequence[Array], batched: bool, are_yuv: Sequence[bool]
) -> bool:
    """Whether the test card comes out as in fp32. Each quarter holds one kind of content, and must pass."""
    for result, right, is_yuv in zip(results, reference, are_yuv, strict=True):
        off = np.atleast_2d(np.abs(result.astype(np.int16) - right)[0 if batched else ...])
        bands = np.array_split(off, 3 if is_yuv else 2)
        for quarter in (part for band in bands for part in np.array_split(band, 2, 1)):
            if quarter.size and not _is_faithful(quarter):
                return False
    return True


def _is_faithful(off: Array) -> bool:
    mean_square = float(np.square(off, dtype=np.float32).mean())
    return mean_square <= 255**2 / 10 ** (_LEAST_PSNR / 10) and float((off > _FAR_LEVELS).mean()) <= _MOST_FAR
