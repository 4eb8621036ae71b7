"""How a tensor lies in memory."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..integers import ceil_div
from ..ir import Array, Recipe, Shape
from ..ir.symbolic import hint, is_symbolic
from ..plan.plain_data import host_function

ELEMENT_TYPES: dict[str, np.dtype[np.generic]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "i32": np.dtype(np.int32),
    "i8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}


@dataclass(frozen=True)
class Layout:
    """`elempack` neighbours along `axis` lie together; the packs follow `order`, outermost first.

    Addresses count units: quads of elements, or single elements when `elempack` is 1.
    """

    shape: Shape
    element: str
    axis: int
    elempack: int
    order: tuple[int, ...]
    strides: tuple[int, ...]  # in units; along `axis` it leads from one pack to the next
    units: int

    @property
    def unit_bytes(self) -> int:
        return ELEMENT_TYPES[self.element].itemsize * min(self.elempack, 4)

    @property
    def nbytes(self) -> int:
        return self.units * self.unit_bytes

    def address(self, position: list[int]) -> int:
        pack, lane = divmod(position[self.axis], self.elempack)
        steps = [pack if a == self.axis else i for a, i in enumerate(position)]
        return sum(i * stride for i, stride in zip(steps, self.strides, strict=True)) + lane // 4

    def pack(self, array: Array) -> Array:
        """The array's bytes in this layout, with zeros in the spare lanes."""
        if spare := -self.shape[self.axis] % self.elempack:
            zeros = np.zeros([spare if a == self.axis else n for a, n in enumerate(array.shape)], array.dtype)
            array = np.concatenate([array, zeros], self.axis)  # np.pad is slow on a new shape's small tables
        split = array.reshape(*self.shape[: self.axis], -1, self.elempack, *self.shape[self.axis + 1 :])
        order = [a + (a > self.axis) for a in self.order] + [self.axis + 1]
        return np.ascontiguousarray(split.transpose(order), dtype=ELEMENT_TYPES[self.element])

    def unpack(self, data: Array) -> Array:
        """The inverse of `pack`, from bytes."""
        counts = [ceil_div(n, self.elempack) if a == self.axis else n for a, n in enumerate(self.shape)]
        packs = data.view(ELEMENT_TYPES[self.element]).reshape(*[counts[a] for a in self.order], -1)
        order = [self.order.index(a) for a in range(len(counts))]
        order.insert(self.axis + 1, len(counts))
        counts[self.axis] = -1
        return packs.transpose(order).reshape(counts)[tuple(map(slice, self.shape))]


def make_layout(shape: Shape, element: str, axis: int, elempack: int, outer: tuple[int, ...] = ()) -> Layout:
    """A dense layout in which the axes of `outer` come first, and the others follow in their own order."""
    make = _layout.__wrapped__ if is_symbolic(*shape) else _layout  # a key would pin the extents
    return make(shape, element, axis, elempack, outer)


@lru_cache(maxsize=4096)
def _layout(shape: Shape, element: str, axis: int, elempack: int, outer: tuple[int, ...]) -> Layout:
    order = (*outer, *(a for a in range(len(shape)) if a not in outer))
    strides = [0] * len(shape)
    units = max(elempack // 4, 1)
    for a in reversed(order):
        strides[a] = units
        units *= ceil_div(shape[a], elempack) if a == axis else shape[a]
    return Layout(shape, element, axis, elempack, order, tuple(strides), units)


@host_function
def packed_table(recipe: Recipe, packing: tuple[str, int, int, tuple[int, ...]], *values: int) -> Array:
    """The bytes of a constant that follows from the shapes. `packing` is passed to `make_layout`."""
    array = recipe.evaluate(*values)
    return make_layout(array.shape, *packing).pack(array).reshape(-1).view(np.uint8)


def elempack_for(extent: int, widest: int) -> int:
    """The widest elempack whose padding wastes at most a quarter."""
    if extent == 1 or widest == 1:
        return 1
    return next((n for n in (16, 8) if n <= widest and -hint(extent) % n * 4 <= hint(extent)), 4)


@dataclass(frozen=True)
class ImageKind:
    extent: tuple[int, int, int]
    format: str


@dataclass(frozen=True, eq=False)
class Storage:
    """A run of bytes that the allocator places. Tensors share one only as parts of a concatenation."""

    nbytes: int
    image: ImageKind | None = None
    external: bool = False  # a key/value cache that the runtime binds for each run


@dataclass(frozen=True)
class Placement:
    storage: Storage
    layout: Layout
    start: int = 0  # in units
