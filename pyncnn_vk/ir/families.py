"""The families of primitives that kernels compute, and what the compiler asks of each member.

A property is abstract unless it follows from what the family is, so a primitive that leaves one out cannot
be made. In every method, `t` is the primitive's result.
"""

import weakref
from abc import abstractmethod
from collections.abc import Mapping, Sequence

from .index_map import Box, IndexMap
from .tensor import DType, Op, Shape, Tensor, common_dtype

OFTEN = 1000  # of an operand that is read too many times to compute it again for each
_index_maps: weakref.WeakKeyDictionary[Tensor, IndexMap] = weakref.WeakKeyDictionary()


def default_axis(shape: Shape) -> int:
    """The packed axis where nothing else decides: a blob's outermost, unless it cannot fill a quad."""
    return next((a for a in range(1, len(shape)) if shape[a] >= 3), len(shape) - 1)


class Computed(Op):
    """What can be part of a kernel. Any other primitive is rewritten into these when kernels are chosen."""

    @abstractmethod
    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int | None:
        """The axis along which its values arrive in whole quads, given that of the operands that have one."""

    @abstractmethod
    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        """What `box` of the result reads of each operand. It may stick out, as with broadcasting."""

    @abstractmethod
    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        """Which of `t` and its operands never pass through fp16. `is_exact`: a reader asks that of `t`."""


class Anchor(Computed):
    """A primitive with a hand-written kernel. Pointwise neighbours are fused into its loads and stores."""

    @abstractmethod
    def rereads(self, t: Tensor, cores: int) -> int:
        """Roughly how often the kernel loads each element of an operand, or OFTEN."""

    @abstractmethod
    def grains(self, t: Tensor) -> Sequence[int | None]:
        """For each axis, the multiples at which the result can be cut into dispatches; None: nowhere."""

    @property
    @abstractmethod
    def stores_wide(self) -> bool:
        """Whether what its kernel stores, after any epilogue, stays in fp32."""


class Pointwise(Computed):
    """A primitive that computes any one element on demand, and so can be written into a neighbour's loads."""

    @abstractmethod
    def result_axis(self, t: Tensor, axis: int) -> int | None:
        """The axis on which its operands' quads along `axis` come out whole, if any."""

    @abstractmethod
    def operand_axis(self, t: Tensor, axis: int) -> int | None:
        """The inverse of `result_axis`."""

    @abstractmethod
    def values(self, t: Tensor) -> Sequence[Tensor]:
        """The operands that it reads in quads. The others are tables."""

    @abstractmethod
    def loads(self, t: Tensor) -> int:
        """How many elements of each of those make one of its own."""

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int | None:
        axis = largest_operands_axis(t, known)
        return None if axis is None else self.result_axis(t, axis)


def largest_operands_axis(t: Tensor, known: Mapping[Tensor, int]) -> int | None:
    packed = [x for x in t.inputs if x in known]
    return known[max(packed, key=lambda x: x.size)] if packed else None


class Aligned(Pointwise):
    """Each axis of the result is the same axis of the operands."""

    @abstractmethod
    def keeps_quads(self, t: Tensor, axis: int) -> bool: ...

    def result_axis(self, t: Tensor, axis: int) -> int | None:
        return axis if self.keeps_quads(t, axis) else None

    def operand_axis(self, t: Tensor, axis: int) -> int | None:
        return self.result_axis(t, axis)


class Map(Aligned):
    """Each element follows from the operands' elements at its own position, so it can be in an epilogue."""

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
    """It only renumbers one operand, so it costs a reader nothing but arithmetic on coordinates."""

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
