"""Mat: the wheel's tensor, over a NumPy array."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ..errors import InputError, warn
from ..ir import Array, Shape
from ..workers import copy_of
from .extracted import Extracted
from .failures import integer
from .mat_arguments import NO_BATCH_AXIS, batch_axis, items_of, new_items, shape_from
from .options import Allocator
from .pixels import ROI, TARGET, PixelType, planes_from_pixels

_ALIGNMENT = 16  # of the wheel's channels, in bytes; it shows in `cstep`, `total` and flat indices
_NOTHING = np.zeros((0,), np.float32)  # no items, of no axes


class Mat:
    """`Mat(w, [h, [d,] c])`, `Mat((w, h, c))`, `Mat(array, batch_index=233)`, `Mat(mat)` or `Mat()`."""

    PixelType = PixelType
    elempack = 1
    allocator: Allocator | None = None

    def __init__(self, *args: Any, **keywords: Any) -> None:
        first = args[0] if args else keywords.get("m", keywords.get("array", 0))
        if not args and not keywords:
            self._hold(_NOTHING)
        elif isinstance(first, Mat):
            self._hold(first._own(), borrowed=first._borrowed, dense=first._dense)
        elif isinstance(first, Integral | tuple):
            self._hold(new_items(args, **keywords))
        else:
            items, borrowed = items_of(*args, **keywords)
            self._hold(items, borrowed=borrowed, dense=borrowed and items.ndim > 3)

    def _hold(self, items: Array | Extracted, *, borrowed: bool = False, dense: bool = False) -> Mat:
        self._held = items  # with the batch axis; its shape and dtype cost no trip to the device
        self._borrowed = borrowed  # the memory is the caller's array
        self._dense = dense  # the wheel would not pad the channels
        self._left_its_array = False  # normalising had to copy it
        return self

    @property
    def _items(self) -> Array:
        """To be read only."""
        return self._held.read() if isinstance(self._held, Extracted) else self._held

    def _own(self) -> Array:
        """The items, to be written or handed out. A result is copied only now, so np.array copies once."""
        if isinstance(self._held, Extracted):
            self._hold(copy_of(self._items))
        return self._items

    def _first(self) -> Array:
        return self._own()[0] if self.dims else _NOTHING

    def _size(self, axis: int, least_dims: int) -> int:
        return self._held.shape[axis] if self.dims >= least_dims else min(self.dims, 1)

    @property
    def dims(self) -> int:
        return len(self._held.shape) - 1

    @property
    def w(self) -> int:
        return self._size(-1, 1)

    @property
    def h(self) -> int:
        return self._size(-2, 2)

    @property
    def d(self) -> int:
        return self._size(2, 4)

    @property
    def c(self) -> int:
        return self._size(1, 3)

    @property
    def n(self) -> int:
        return self._held.shape[0] or 1

    @property
    def elemsize(self) -> int:
        return self._held.dtype.itemsize if self.dims else 0

    @property
    def cstep(self) -> int:
        plane = self.w * self.h * self.d
        return plane if self._dense else plane + -plane % max(1, _ALIGNMENT // self._held.dtype.itemsize)

    def total(self) -> int:
        return self.cstep * self.c

    def empty(self) -> bool:
        return 0 in self._held.shape

    def elembits(self) -> int:
        return 8 * self.elemsize

    def shape(self) -> Mat:
        return shape_mat(self._held.shape)

    def numpy(self, format: str = "", batch_index: int = NO_BATCH_AXIS) -> Array:
        """A view of the first item, or a copy of all with `batch_index`.

        `format` says what the bits are, and the Mat remembers: that is how programs fill one with integers.
        """
        if format:
            if np.dtype(format).itemsize != self._items.itemsize:
                raise InputError(f"Format {format!r} does not fit a Mat of elemsize {self.elemsize}.")
            self._held = self._own().view(format)
        if batch_index == NO_BATCH_AXIS:
            return self._first()
        return np.moveaxis(self._items, 0, batch_axis(batch_index, self._items.ndim)).copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy and self.dims:
            return np.asarray(copy_of(self._items[0]), dtype)
        return np.asarray(self._first(), dtype)

    def __buffer__(self, flags: int) -> memoryview:
        return self._first().data

    def fill(self, v: float) -> None:
        self._own()[...] = v

    def clone(self, allocator: Allocator | None = None) -> Mat:
        return mat_of(_cloned(self))

    def clone_from(self, mat: Mat, allocator: Allocator | None = None) -> None:
        self._hold(_cloned(mat))

    def create(self, *sizes: Any, **keywords: Any) -> None:
        self._hold(new_items(sizes, **keywords))

    def create_like(
        self, m: Mat, n: int | Allocator | None = None, allocator: Allocator | None = None
    ) -> None:
        items = held_in(m)
        count = integer("n", n, 1) if isinstance(n, Integral) else items.shape[0]
        self._hold(np.zeros((count, *items.shape[1:]), items.dtype))

    def release(self) -> None:
        self._hold(_NOTHING)

    def reshape(self, *sizes: Any, **keywords: Any) -> Mat:
        shape = shape_from(sizes, keywords)
        if not self.dims:
            return Mat()
        if math.prod(shape) != self._items[0].size:
            raise InputError(f"{self!r} cannot be reshaped to {shape[::-1]}: the counts of values differ.")
        return Mat()._hold(self._own().reshape(self.n, *shape), borrowed=self._borrowed)

    def _part(self, what: str, rank: int, start: int, count: int) -> Array:
        """A range of the first axis of the leading block of `rank` axes."""
        block = self._first()
        block = block[(0,) * (block.ndim - rank) + (None,) * (rank - block.ndim)]
        return _cut(self, what, block, start, count)

    def batch(self, b: int) -> Mat:
        items = _cut(self, "items", self._own(), b, 1)
        return Mat()._hold(items, borrowed=self._borrowed, dense=self._dense)

    def channel(self, c: int) -> Mat:
        return Mat()._hold(self._part("channels", max(3, self.dims), c, 1), dense=self.dims == 4)

    def channel_range(self, c: int, channels: int) -> Mat:
        return Mat()._hold(self._part("channels", max(3, self.dims), c, channels)[None], dense=self._dense)

    def depth(self, z: int) -> Mat:
        return Mat()._hold(self._part("depths", 3, z, 1), dense=True)

    def depth_range(self, z: int, depths: int) -> Mat:
        return Mat()._hold(self._part("depths", 3, z, depths)[None], dense=True)

    def row_range(self, y: int, rows: int) -> Mat:
        return Mat()._hold(self._part("rows", 2, y, rows)[None], dense=True)

    def range(self, x: int, n: int) -> Mat:
        return Mat()._hold(_cut(self, "values", self._first().reshape(-1), x, n)[None], dense=True)

    def row(self, y: int) -> memoryview:
        """Rows are counted on through the channels."""
        item = np.atleast_2d(self._first())
        if not 0 <= y < math.prod(item.shape[:-1]):
            raise IndexError(f"{self!r} has no row {y}.")
        row: Array = item[np.unravel_index(y, item.shape[:-1])]
        return row.data

    def _position(self, i: int) -> int | None:
        """Among the values. None: in the wheel's padding."""
        plane = self.w * self.h * self.d
        if 0 <= i < plane and self._items.size:
            return i
        if not 0 <= i < self.total():
            raise IndexError(f"{self!r} has no index {i}.")
        channel, offset = divmod(i, self.cstep)
        return channel * plane + offset if offset < plane else None

    def __getitem__(self, i: int) -> float:
        position = self._position(i)
        return 0.0 if position is None else float(self._items.item(position))

    def __setitem__(self, i: int, v: float) -> None:
        if (position := self._position(i)) is not None:
            self._own().flat[position] = v

    def __len__(self) -> int:
        return self.w

    def __iter__(self) -> Iterator[float]:
        return iter(self._items[:1].ravel().tolist())

    def __repr__(self) -> str:
        return f"<ncnn.Mat w={self.w} h={self.h} d={self.d} c={self.c} dims={self.dims} n={self.n}>"

    def substract_mean_normalize(self, mean: Sequence[float], norm: Sequence[float]) -> None:
        """Either may be empty. As in the wheel, a float32 array that the Mat was made from is changed too."""
        offset, scale = self._per_channel("mean", mean, 0), self._per_channel("norm", norm, 1)
        if self._left_its_array:
            warn(
                "This Mat is normalised again, and has not followed its array since the first time, as that "
                "is read-only or not float32. Make a new Mat for each frame, or use a float32 array."
            )
        items = self._own()
        if items.dtype != np.float32 or not items.flags.writeable:
            items, borrowed = items.astype(np.float32, order="C"), self._borrowed
            self._hold(items, dense=self._dense)._left_its_array = borrowed
        if len(norm):
            items *= scale
        if len(mean):
            items -= offset * scale

    def _per_channel(self, name: str, values: Sequence[float], default: float) -> Array:
        if not self.dims or 0 < len(values) < self.c:
            raise InputError(f"{name} needs a value for each channel of {self!r}, and has {len(values)}.")
        column = np.array(values[: self.c] if len(values) else default, np.float32)
        return column.reshape(-1, *[1] * (self.dims - 1))

    @staticmethod
    def from_pixels(*args: Any, **keywords: Any) -> Mat:
        """(array, type, w, h, [stride])"""
        return mat_of(planes_from_pixels((), args, keywords)[None])

    @staticmethod
    def from_pixels_resize(*args: Any, **keywords: Any) -> Mat:
        """(array, type, w, h, [stride], target_width, target_height)"""
        return mat_of(planes_from_pixels(TARGET, args, keywords)[None])

    @staticmethod
    def from_pixels_roi(*args: Any, **keywords: Any) -> Mat:
        """(array, type, w, h, [stride], roix, roiy, roiw, roih)"""
        return mat_of(planes_from_pixels(ROI, args, keywords)[None])

    @staticmethod
    def from_pixels_roi_resize(*args: Any, **keywords: Any) -> Mat:
        """(array, type, w, h, [stride], roix, roiy, roiw, roih, target_width, target_height)"""
        return mat_of(planes_from_pixels(ROI + TARGET, args, keywords)[None])


def mat_of(items: Array | Extracted) -> Mat:
    """A Mat that owns this array, whose first axis is the batch."""
    return Mat()._hold(items)


def shape_mat(shape: Shape) -> Mat:
    """A Mat that only tells sizes, and takes no memory. The first is the batch."""
    return mat_of(np.broadcast_to(np.float32(0), shape))


def held_in(mat: Mat) -> Array | Extracted:
    if not isinstance(mat, Mat):
        raise InputError(f"Expected a Mat, not {type(mat).__name__}. Wrap an array as Mat(array).")
    return mat._held


def items_in(mat: Mat) -> Array:
    """To be read only."""
    held = held_in(mat)
    return held.read() if isinstance(held, Extracted) else held


def _cloned(mat: Mat) -> Array | Extracted:
    held = held_in(mat)
    return held if isinstance(held, Extracted) else held.copy()


def _cut(mat: Mat, what: str, array: Array, start: int, count: int) -> Array:
    if start < 0 or count < 0 or start + count > len(array):
        raise IndexError(f"{mat!r} has {len(array)} {what}, so {count} cannot be taken from {start}.")
    return array[start : start + count]
