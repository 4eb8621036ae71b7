"""How a tensor lies in memory."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..ir import Array, Shape

ELEMENT_TYPES: dict[str, np.dtype[np.generic]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "i32": np.dtype(np.int32),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}


@dataclass(frozen=True)
class Layout:
    """`lanes` neighbours along `axis` (the elempack) lie together; the packs follow `order`, outermost first.

    Addresses count units: quads of elements, or single elements when `lanes` is 1.
    """

    shape: Shape
    element: str
    axis: int
    lanes: int
    order: tuple[int, ...]
    strides: tuple[int, ...]  # along `axis`, from one pack to the next
    units: int

    @property
    def unit_bytes(self) -> int:
        return ELEMENT_TYPES[self.element].itemsize * min(self.lanes, 4)

    @property
    def nbytes(self) -> int:
        return self.units * self.unit_bytes

    def address(self, position: list[int]) -> int:
        pack, lane = divmod(position[self.axis], self.lanes)
        steps = [pack if a == self.axis else i for a, i in enumerate(position)]
        return sum(i * stride for i, stride in zip(steps, self.strides, strict=True)) + lane // 4

    def pack(self, array: Array) -> Array:
        """The array's bytes in this layout, with zeros in the spare lanes."""
        if spare := -self.shape[self.axis] % self.lanes:
            array = np.pad(array, [(0, spare if a == self.axis else 0) for a in range(array.ndim)])
        split = array.reshape(*self.shape[: self.axis], -1, self.lanes, *self.shape[self.axis + 1 :])
        order = [a + (a > self.axis) for a in self.order] + [self.axis + 1]
        return np.ascontiguousarray(split.transpose(order), dtype=ELEMENT_TYPES[self.element])


@lru_cache(maxsize=4096)
def make_layout(shape: Shape, element: str, axis: int, lanes: int, outer: tuple[int, ...] = ()) -> Layout:
    """The axes of `outer` come first, and the others follow in their own order."""
    order = (*outer, *(a for a in range(len(shape)) if a not in outer))
    strides = [0] * len(shape)
    units = max(lanes // 4, 1)
    for a in reversed(order):
        strides[a] = units
        units *= -(-shape[a] // lanes) if a == axis else shape[a]
    return Layout(shape, element, axis, lanes, order, tuple(strides), units)


def lanes_for(extent: int, widest: int) -> int:
    """The widest elempack whose padding wastes at most a quarter."""
    if extent == 1 or widest == 1:
        return 1
    return next((n for n in (16, 8) if n <= widest and -extent % n * 4 <= extent), 4)


@dataclass(frozen=True)
class Image:
    extent: tuple[int, int, int]
    format: str


@dataclass(eq=False)
class Storage:
    """A run of bytes that the allocator places. Tensors share one only as parts of a concatenation."""

    nbytes: int
    image: Image | None = None
    arena: int = 0  # or its number among the images of its kind
    offset: int = 0


@dataclass(frozen=True)
class Placement:
    storage: Storage
    layout: Layout
    start: int = 0  # in units
