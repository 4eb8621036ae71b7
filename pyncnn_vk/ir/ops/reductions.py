"""The primitives that combine all the elements along some axes."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..families import Anchor, default_axis
from ..index_map import Box
from ..tensor import Array, DType, Shape, Tensor

Reduction = Literal["sum", "mean", "variance", "prod", "max", "min"]


class AlongRows(Anchor):
    """A primitive whose results each depend on a whole row: the operand's elements along `row_axes`."""

    @property
    @abstractmethod
    def row_axes(self) -> tuple[int, ...]: ...

    def dtype(self, *dtypes: DType) -> DType:
        return dtypes[0]

    def flops(self, t: Tensor) -> int:
        return t.inputs[0].size

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        (x,) = t.inputs
        return known[x] if x in known else default_axis(x.shape)

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [tuple((0, n - 1) if a in self.row_axes else box[a] for a, n in enumerate(t.inputs[0].shape))]

    def grains(self, t: Tensor) -> Sequence[int | None]:
        return [None if a in self.row_axes else 1 for a in range(t.rank)]


@dataclass(frozen=True)
class Reduce(AlongRows):
    """Reduces along `axes`, which stay in the shape with extent 1."""

    kind: Reduction
    axes: tuple[int, ...]
    stores_wide = True  # sums can overflow fp16, and are few enough to store in fp32

    def shape(self, *shapes: Shape) -> Shape:
        return tuple([1 if axis in self.axes else extent for axis, extent in enumerate(shapes[0])])

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        if x.size == 0:
            largest = np.finfo(np.float32).max if x.dtype.kind == "f" else np.iinfo(x.dtype).max
            neutral = {"sum": 0, "mean": 0, "variance": 0, "prod": 1, "max": -largest, "min": largest}
            return np.full(self.shape(x.shape), neutral[self.kind], x.dtype)
        # Along an outer axis NumPy sums one by one, not pairwise, which is too inexact in float32 for large
        # maps.
        options = {"dtype": np.float64} if self.kind in ("sum", "mean", "variance") else {}
        result: Array = getattr(x, self.kind.replace("variance", "var"))(self.axes, keepdims=True, **options)
        return result.astype(x.dtype, copy=False)

    @property
    def row_axes(self) -> tuple[int, ...]:
        return self.axes

    def rereads(self, t: Tensor, cores: int) -> int:
        return 1

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return ()


@dataclass(frozen=True)
class Normalize(AlongRows):
    """d / sqrt(mean(d * d) + eps) over `axes`, where d is x, less its mean if `centre`."""

    axes: tuple[int, ...]
    eps: float
    centre: bool = True
    stores_wide = False

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        mean = Reduce("mean", self.axes).evaluate
        deviation = x - mean(x) if self.centre else x
        result: Array = deviation / np.sqrt(mean(deviation * deviation) + np.float32(self.eps))
        return result

    @property
    def row_axes(self) -> tuple[int, ...]:
        return self.axes

    def rereads(self, t: Tensor, cores: int) -> int:
        return 3

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return ()


@dataclass(frozen=True)
class Softmax(AlongRows):
    axis: int
    stores_wide = False

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        powers: Array = x - x.max(self.axis, keepdims=True)
        np.exp(powers, out=powers)
        powers /= powers.sum(self.axis, keepdims=True)
        return powers

    @property
    def row_axes(self) -> tuple[int, ...]:
        return (self.axis,)

    def rereads(self, t: Tensor, cores: int) -> int:
        return 3

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t.inputs  # an absolute error in a logit is a relative error in the result
