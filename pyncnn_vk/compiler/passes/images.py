"""Which blobs live in 3-D images, and how they lie there."""

import math
from collections import defaultdict

from ...ir.symbolic import room
from ..layout import ImageKind, Layout, Storage
from ..target import Target

# By element type, for quads and for single elements. Every device can store to these formats.
_QUAD_FORMATS = {"f32": "rgba32f", "f16": "rgba16f", "i32": "rgba32i", "i8": "r32i", "u8": "r32i"}
_GROWTH = 1.5  # of each extent that follows from a shape
_SINGLE_FORMATS = {"f32": "r32f", "i32": "r32i"}


def texel_counts(layout: Layout) -> dict[int, int]:
    """The texels along each axis that has several, outermost first. The last is x, then y; the rest is z."""
    per_texel = min(layout.elempack, 4)
    wide = [a for a in layout.order if layout.shape[a] > 1]
    return {a: -(-layout.shape[a] // (per_texel if a == layout.axis else 1)) for a in wide}


def image_for(layout: Layout, target: Target) -> ImageKind | None:
    """None if the blob stays in a buffer."""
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
    """Blobs of one kind of image take turns in as few as they can."""
    busy_until: dict[ImageKind | None, list[int]] = defaultdict(list)
    numbers = {}
    for storage, (first, last) in sorted(lifetimes.items(), key=lambda item: item[1]):
        ends = busy_until[storage.image]
        number = numbers[storage] = next((n for n, end in enumerate(ends) if end < first), len(ends))
        ends[number : number + 1] = [last]
    return numbers
