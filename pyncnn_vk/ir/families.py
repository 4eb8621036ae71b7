"""The families of primitives that kernels compute, and what the compiler asks of each member.

A method is abstract unless the family itself decides its answer, so a primitive that forgets one cannot be
instantiated. In every method, `t` is the primitive's result. A quad is four neighbours along the packed axis.
"""

import weakref
from abc import abstractmethod
from collections.abc import Mapping, Sequence

from .index_map import Box, IndexMap
from .tensor import DType, Op, Shape, Tensor, common_dtype

OFTEN = 1000  # a count of reads that is too high for an operand to be recomputed at each one
_index_maps: weakref.WeakKeyDictionary[Tensor, IndexMap] = weakref.WeakKeyDictionary()


def default_axis(shape: Shape) -> int:
    """The axis to pack along if nothing else decides: the outermost of 3 or more, or else the last."""
    return next((a for a in range(1, len(shape)) if shape[a] >= 3), len(shape) - 1)


class Computed(Op):
    """A primitive that can be part of a kernel. Choosing kernels rewrites every other one into these."""

    @abstractmethod
    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int | None:
        """The axis along which it yields whole quads, given the `known` packed axes of its operands."""

    @abstractmethod
    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        """The box of each operand that `box` of the result reads, or None for one that it does not read.

        A box may reach beyond its operand, as with broadcasting or padding.
        """

    @abstractmethod
    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        """Which of `t` and its operands must never be rounded to fp16.

        `is_exact` says whether a reader of `t` asks that of it.
        """


class Anchor(Computed):
    """A primitive with a hand-written kernel. Pointwise neighbours are fused into its loads and stores."""

    @abstractmethod
    def rereads(self, t: Tensor, cores: int) -> int:
        """Roughly how many times the kernel loads each element of an operand, or OFTEN."""

    @abstractmethod
    def grains(self, t: Tensor) -> Sequence[int | None]:
        """For each axis, the multiple at which the result can be split into dispatches; None if it cannot."""

    @property
    @abstractmethod
    def stores_wide(self) -> bool:
        """Whether the tensor that its kernel stores, after any epilogue, must be fp32."""

    @property
    def gives_halves(self) -> bool:
        """Whether its kernel hands the epilogue fp16 values, in place of fp32."""
        return False


class Pointwise(Computed):
    """A primitive that can compute any one element on demand, and so be fused into a kernel's loads."""

    @abstractmethod
    def result_axis(self, t: Tensor, axis: int) -> int | None:
        """The result's axis on which its operands' quads along `axis` stay whole, if there is one."""

    @abstractmethod
    def operand_axis(self, t: Tensor, axis: int) -> int | None:
        """The inverse of `result_axis`."""

    @abstractmethod
    def values(self, t: Tensor) -> Sequence[Tensor]:
        """The operands that it reads in quads. The others are tables of indices or weights."""

    @abstractmethod
    def loads(self, t: Tensor) -> int:
        """How many elements of each operand in `values` it reads for one element of the result."""

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int | None:
        axis = largest_operands_axis(t, known)
        return None if axis is None else self.result_axis(t, axis)


def largest_operands_axis(t: Tensor, known: Mapping[Tensor, int]) -> int | None:
    packed = [x for x in t.inputs if x in known]
    return known[max(packed, key=lambda x: x.size)] if packed else None


class Aligned(Pointwise):
    """A primitive that keeps the axes in place: each axis of the result is that axis of the operands."""

    @abstractmethod
    def keeps_quads(self, t: Tensor, axis: int) -> bool: ...

    def result_axis(self, t: Tensor, axis: int) -> int | None:
        return axis if self.keeps_quads(t, axis) else None

    def operand_axis(self, t: Tensor, axis: int) -> int | None:
        return self.result_axis(t, axis)


class Map(Aligned):
    """A primitive whose elements depend only on the operands' at the same position. It fits an epilogue."""

    def keeps_quads(self, t: Tensor, axis: int) -> bool:
        return True

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs

    def loads(self, t: Tensor) -> int:
        return 1

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [box] * len(t.inputs)


class Remap(Pointwise):
    """A primitive that only copies values, and so can work on float16 as it is."""

    def dtype(self, *dtypes: DType) -> DType:
        return common_dtype(dtypes)

    def flops(self, t: Tensor) -> int:
        return 0

    def loads(self, t: Tensor) -> int:
        return 1

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t.inputs if is_exact else ()


class View(Remap):
    """A remap that only re-indexes one operand, and so costs a reader only arithmetic on coordinates."""

    @abstractmethod
    def index_map(self, source: Shape) -> IndexMap: ...

    def map_of(self, t: Tensor) -> IndexMap:
        known = _index_maps.get(t)
        return known or _index_maps.setdefault(t, self.index_map(t.inputs[0].shape))

    def result_axis(self, t: Tensor, axis: int) -> int | None:
        return self.map_of(t).result_axis(axis)

    def operand_axis(self, t: Tensor, axis: int) -> int | None:
        return self.map_of(t).source_axis(axis)

    def values(self, t: Tensor) -> Sequence[Tensor]:
        return t.inputs

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [self.map_of(t).source_box(box)]
