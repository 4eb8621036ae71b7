"""Tensors: immutable nodes of the computation graph."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from .. import limits
from ..array_types import Array as Array
from ..array_types import Shape as Shape

DType = Literal["float32", "int32", "int8", "uint8"]


class ShapeError(ValueError):
    """The operands of a primitive do not fit together. The caller adds which layer is at fault."""


def check_size(shape: Sequence[int]) -> None:
    """Refuses a shape with too many values.

    Every tensor is checked. Call it also before making a NumPy array whose size a model's parameters decide.
    """
    count = math.prod(filter(None, shape))  # an empty tensor's other extents must fit an index too
    if count > limits.TENSOR_VALUES:
        raise ShapeError(
            f"it needs {count} values at once, in the shape {tuple(shape)}, and the limit is "
            f"{limits.TENSOR_VALUES}, as an index has at most 32 bits"
        )


@dataclass(frozen=True)
class Origin:
    """The layer that a tensor comes from, and the precision that the tensor needs.

    All the origins of one layer compare equal.
    """

    index: int
    name: str
    # The tensor and its operands are never rounded to fp16.
    precise: bool = field(default=False, compare=False)
    # Whether fp32 operands are enough for this layer, as its type declares. That limits the needs which the
    # precision analysis passes from it to earlier layers.
    self_contained: bool = False
    tunable: int | None = field(default=None, compare=False)  # a place in the compiler's `Target.tunables`
    # The fed or returned tensor is a frame of YUV 4:2:0, whose last third of rows is chroma.
    is_yuv: bool = field(default=False, compare=False)


NO_LAYER = Origin(-1, "")


class Op(ABC):
    """A primitive. Subclasses are frozen dataclasses that hold its attributes; see also families.py."""

    @abstractmethod
    def shape(self, *shapes: Shape) -> Shape:
        """The shape of the result, or a ShapeError."""

    @abstractmethod
    def dtype(self, *dtypes: DType) -> DType:
        """The dtype of the result, or a ShapeError."""

    @abstractmethod
    def evaluate(self, *arrays: Array) -> Array:
        """The result in NumPy. It may be a view; the operands are never written."""

    @abstractmethod
    def flops(self, t: Tensor) -> int:
        """The floating-point operations that its result `t` takes, with a multiply-add counted as two."""


def common_dtype(dtypes: Sequence[DType]) -> DType:
    if dtypes.count(dtypes[0]) != len(dtypes):
        raise ShapeError(f"operands must have one dtype, but have {', '.join(dtypes)}")
    return dtypes[0]


class Tensor:
    """The result of a primitive. Axis 0 is the batch; an extent of 1 there is shared by all items."""

    __slots__ = ("__weakref__", "dtype", "inputs", "is_constant", "op", "origin", "shape", "size")
    elementwise: ClassVar[Callable[..., Tensor]]  # the builder behind the operators; build.py sets it

    def __init__(
        self, op: Op, inputs: tuple[Tensor, ...], shape: Shape, dtype: DType, is_constant: bool
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.size = math.prod(shape)
        if not 0 < self.size <= limits.TENSOR_VALUES:
            check_size(shape)
        self.is_constant = is_constant  # whether it depends on no input of the graph
        self.origin: Origin | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_inputs(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """The same node on other operands of the same shapes."""
        if inputs == self.inputs:
            return self
        twin = Tensor(self.op, inputs, self.shape, self.dtype, all(x.is_constant for x in inputs))
        twin.origin = self.origin
        return twin

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.dtype}{list(self.shape)}>"

    def __add__(self, other: Tensor | float) -> Tensor:
        return Tensor.elementwise("add", self, other)

    def __radd__(self, other: float) -> Tensor:
        return Tensor.elementwise("add", other, self)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return Tensor.elementwise("sub", self, other)

    def __rsub__(self, other: float) -> Tensor:
        return Tensor.elementwise("sub", other, self)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return Tensor.elementwise("mul", self, other)

    def __rmul__(self, other: float) -> Tensor:
        return Tensor.elementwise("mul", other, self)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return Tensor.elementwise("div", self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return Tensor.elementwise("div", other, self)

    def __neg__(self) -> Tensor:
        return Tensor.elementwise("neg", self)


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return shape[:axis] + (extent,) + shape[axis + 1 :]


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The common shape of operands of equal rank, whose extents of 1 repeat."""
    common = shapes[0]
    for shape in shapes[1:]:
        if shape == common:
            continue
        pairs = list(zip(common, shape, strict=False))
        if len(shape) != len(common) or any(a != b and a != 1 and b != 1 for a, b in pairs):
            raise ShapeError(f"shapes {common} and {shape} (batch axis first) do not broadcast")
        common = tuple([b if a == 1 else a for a, b in pairs])
    return common


def apply(op: Op, *inputs: Tensor) -> Tensor:
    shape = op.shape(*[x.shape for x in inputs])
    dtype = op.dtype(*[x.dtype for x in inputs])
    return Tensor(op, inputs, shape, dtype, all(x.is_constant for x in inputs))


def topological(roots: Iterable[Tensor], enter: Callable[[Tensor], bool] = lambda _: True) -> list[Tensor]:
    """The tensors that `roots` need, producers first, leaving out those that `enter` refuses."""
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        tensor, finished = stack.pop()
        if finished:
            order.append(tensor)
        elif tensor not in seen and enter(tensor):
            seen.add(tensor)
            stack.append((tensor, True))
            stack.extend([(x, False) for x in reversed(tensor.inputs)])
    return order


def rewrite(
    outputs: Sequence[Tensor], rule: Callable[[Tensor, Tensor], Tensor], given: Container[Tensor] = ()
) -> list[Tensor]:
    """The graph with each computed tensor `t` replaced by `rule(t, twin)`, producers first.

    `twin` is the same node on the operands' replacements. New nodes get the origin of `t`. The walk stops at
    the tensors that are `given`, and keeps them.
    """
    replaced: dict[Tensor, Tensor] = {}
    for t in topological(outputs, lambda t: not t.is_constant and t not in given):
        replaced[t] = rule(t, t.with_inputs(tuple([replaced.get(x, x) for x in t.inputs])))
        stamp([replaced[t]], t.origin)
    return [replaced.get(t, t) for t in outputs]


def stamp(roots: Iterable[Tensor], origin: Origin | None) -> None:
    """Gives `origin` to `roots` and what they depend on, stopping at tensors that already have one."""
    pending = list(roots) if origin else []
    while pending:
        tensor = pending.pop()
        if tensor.origin is None:
            tensor.origin = origin
            pending += tensor.inputs
