"""Decides which blobs are stored in 3-D images, and their layout there."""

import math
from collections import defaultdict

from ...integers import ceil_div
from ...ir.symbolic import room
from ..layout import ImageKind, Layout, Storage
from ..target import Target

# The image format of each element type, for quads and for single elements. Every device can store to these
# formats.
_QUAD_FORMATS = {"f32": "rgba32f", "f16": "rgba16f", "i32": "rgba32i", "i8": "r32i", "u8": "r32i"}
_SINGLE_FORMATS = {"f32": "r32f", "i32": "r32i"}
_GROWTH = 1.5  # the room to grow that each extent gets if it depends on the shape


def texel_counts(layout: Layout) -> dict[int, int]:
    """The number of texels along each axis that is longer than 1, outermost first.

    The last of these axes is the image's x, the one before it is y, and all the others share z.
    """
    per_texel = min(layout.elempack, 4)
    wide = [a for a in layout.order if layout.shape[a] > 1]
    return {a: ceil_div(layout.shape[a], per_texel if a == layout.axis else 1) for a in wide}


def image_for(layout: Layout, target: Target) -> ImageKind | None:
    """The extent and the format of an image for a blob, or None if it is too large and stays in a buffer."""
    *outer, height, width = 1, 1, *texel_counts(layout).values()
    extent = width, height, math.prod(outer)
    capabilities = target.capabilities
    if any(n > capabilities.image_extent for n in extent) or layout.nbytes * 2 > capabilities.binding_bytes:
        return None
    width, height, depth = (room(texels, _GROWTH, capabilities.image_extent) for texels in extent)
    return ImageKind(
        (width, height, depth), (_QUAD_FORMATS if layout.elempack > 1 else _SINGLE_FORMATS)[layout.element]
    )


def number_images(lifetimes: dict[Storage, tuple[int, int]]) -> dict[Storage, int]:
    """Gives each blob an image of its kind, reusing those whose earlier blobs are no longer live."""
    busy_until: dict[ImageKind | None, list[int]] = defaultdict(list)
    numbers = {}
    for storage, (first, last) in sorted(lifetimes.items(), key=lambda item: item[1]):
        ends = busy_until[storage.image]
        number = numbers[storage] = next((n for n, end in enumerate(ends) if end < first), len(ends))
        ends[number : number + 1] = [last]
    return numbers
