"""One row times stored weights, with the normalisation in front of it.

It reads the weights as the kernels for many rows arrange them, so the device holds them once.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .... import ir
from ....capabilities import Capabilities
from ....integers import ceil_div
from ....ir import Array, Box, DType, Shape, Tensor
from ....ir.symbolic import is_symbolic
from ...codegen.accessors import Accessors
from ...codegen.builder import Launch, ParameterKind, ShaderBuilder
from ...codegen.index_space import BUSY_THREADS_PER_CORE, Space, bucket
from ...fragments import PLAIN_FLOAT, Fragments, split_by_thread
from ...passes.siblings import constant_operand
from ...target import Target
from ..bounds import LONGEST_LOOP, PORTABLE_THREADS
from ..chooser import candidate, written_as
from ..gemm.candidates import with_matrix_units, without_matrix_units
from ..gemm.op import Contract
from ..gemm.quantized import QuantizedWeights, define_weights
from ..launching import launcher

_COST = 0.05
# Unless it is a token's, a product with fewer weights is left to a kernel that a chain can hold.
_FEWEST_WEIGHTS = 1 << 19
_FARTHEST_MEAN = 16  # how many nodes before a product are searched for a mean
_LONGEST_NORM = 1 << 14
_THREADS, _MOST_THREADS = 256, 1024
_FEWEST_CHANNELS, _MOST_CHANNELS = 16, 64  # per workgroup, each of which computes the whole input again
_WORKGROUPS_PER_CORE = 8  # if there would be more, each takes more channels instead
_MOST_WORDS = 8  # the most loads of 16 bytes that an invocation has in flight


@dataclass(frozen=True)
class VectorProduct(ir.Anchor):
    """One row times weights. The operands are x, the arranged weights, and perhaps a gain and an offset.

    With `norm`, the row that it multiplies is norm(x) * gain + offset.
    """

    channels: int
    fragments: Fragments
    norm: ir.Normalize | None
    stores_wide = False

    def shape(self, *shapes: Shape) -> Shape:
        return (*shapes[0][:-1], self.channels)

    def dtype(self, *dtypes: DType) -> DType:
        return "float32"

    def evaluate(self, *arrays: Array) -> Array:
        raise TypeError("only a device reads arranged weights; evaluate the MatMul")

    def flops(self, t: Tensor) -> int:
        return 2 * t.size * t.inputs[0].size

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return t.rank - 1

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        x, weights, *affine = (ir.whole_box(operand.shape) for operand in t.inputs)
        first, last = (channel // self.fragments.n for channel in box[-1])
        return [x, ir.with_span(weights, 0, (first, last)), *affine]

    def grains(self, t: Tensor) -> Sequence[int | None]:
        return [*[None] * (t.rank - 1), self.fragments.n]

    def rereads(self, t: Tensor, cores: int) -> int:
        return 1  # each workgroup reads it all, but does so while it waits for its weights

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return ()


class WeightOwnership(NamedTuple):
    """Says which weights of a fragment each invocation holds.

    An invocation has a first channel, a first input, and a rank among the invocations that hold the same
    channels. Each of the three is a sum of terms, one for each set bit of the invocation's number.
    """

    channel_terms: tuple[int, ...]
    input_terms: tuple[int, ...]
    sharer_terms: tuple[int, ...]
    channels: tuple[int, ...]  # the channels that it holds, counted from its first
    weights: tuple[tuple[int, int], ...]  # each weight's index in `channels`, and its input's offset

    @property
    def sharers(self) -> int:
        return sum(self.sharer_terms) + 1

    @property
    def starts_at_quads(self) -> bool:
        return not any(term % 4 for term in self.input_terms)


@lru_cache(maxsize=16)
def ownership_of(fragments: Fragments) -> WeightOwnership | None:
    order = fragments.weight_order
    if len(order) != fragments.n * fragments.k or order[0] or fragments.threads > PORTABLE_THREADS:
        return None
    (channels, channel_terms), (inputs, input_terms) = map(
        split_by_thread, np.divmod(order.reshape(fragments.threads, -1), fragments.k)
    )
    if channel_terms is None or input_terms is None or np.dot(channel_terms, input_terms):
        return None
    sharer_terms = [
        0 if term else 1 << channel_terms[:bit].count(0) for bit, term in enumerate(channel_terms)
    ]
    distinct = sorted(set(channels))
    weights = tuple(zip(map(distinct.index, channels), inputs, strict=True))
    return WeightOwnership(channel_terms, input_terms, tuple(sharer_terms), tuple(distinct), weights)


def _takes_matrix_layout(product: Tensor, target: Target) -> bool:
    """A token reads the weights in the layout that its prompt has put on the device."""
    return bool(target.matrix) and product.rank > 2


def _follows_a_mean(x: Tensor) -> bool:
    """Whether the row is a map's mean, as in a squeeze-and-excite block, and so is no token."""
    for _ in range(_FARTHEST_MEAN):
        if isinstance(x.op, ir.Reduce) and len(x.op.axes) > 1:
            return True
        x = next((operand for operand in x.inputs if not operand.is_constant), x)
    return False


def _one_row(product: Tensor, target: Target) -> float | None:
    x, weights = product.inputs
    if product.dtype != "float32" or not weights.is_constant or is_symbolic(*weights.shape):
        return None
    if math.prod(product.shape[:-1]) != 1 or min(weights.shape[-2:]) < 4 or x.size > 4 * LONGEST_LOOP:
        return None
    if weights.size < _FEWEST_WEIGHTS and (x.rank == 2 or _follows_a_mean(x)):
        return None
    fragments = target.matrix if _takes_matrix_layout(product, target) else PLAIN_FLOAT
    return _COST if fragments and ownership_of(fragments) else None


@candidate("vector-product", ir.MatMul, cost=_one_row, optional=True)
def as_vector_product(product: Tensor, target: Target) -> Tensor:
    arrange = with_matrix_units if _takes_matrix_layout(product, target) else without_matrix_units
    contract = arrange(product, target)
    assert isinstance(contract.op, Contract)
    x, norm, affine = _before_norm(product.inputs[0], target)
    op = VectorProduct(product.shape[-1], contract.op.fragments, norm)
    return ir.apply(op, x, contract.inputs[1], *affine)


def _on_one_pixel(conv: Tensor, target: Target) -> float | None:
    op, (x, weights) = conv.op, conv.inputs
    assert isinstance(op, ir.Conv)
    is_pointwise = op.groups == 1 and all(window == ir.Window() for window in op.windows)
    return (
        _COST
        if is_pointwise and weights.is_constant and x.size == x.shape[1] and _follows_a_mean(x)
        else None
    )


@candidate("one-pixel", ir.Conv, cost=_on_one_pixel, optional=True)
def as_a_row_product(conv: Tensor, target: Target) -> Tensor:
    """A 1x1 convolution of a map's mean is an InnerProduct, and as one it can join a chain."""
    x, weights = conv.inputs
    matrix = ir.transpose(ir.reshape(weights, weights.shape[:3]), (0, 2, 1))
    return written_as(ir.reshape(ir.matmul(ir.reshape(x, (1, 1, -1)), matrix), conv.shape), conv, target)


def _before_norm(x: Tensor, target: Target) -> tuple[Tensor, ir.Normalize | None, list[Tensor]]:
    """If `x` is a normalised row, returns the norm's operand, the norm, and its gain and offset."""
    t, affine = x, list[Tensor]()
    for function in ("add", "mul"):
        while isinstance(t.op, ir.Reshape | ir.Slice) and t.inputs[0].size == t.inputs[0].shape[-1] == x.size:
            t = t.inputs[0]
        if found := constant_operand(t, function):
            t, affine = found[0], [ir.reshape(found[1], x.shape), *affine]
        elif affine:
            affine.insert(0, ir.full(x.shape, 1))
    if not isinstance(t.op, ir.Normalize) or t.op.axes != (t.rank - 1,) or (t.origin and t.origin.precise):
        return x, None, []
    if not target.fuse or x.size > _LONGEST_NORM or 2 + len(affine) > target.read_budget:
        return x, None, []
    return ir.reshape(t.inputs[0], x.shape), t.op, affine


class Share(NamedTuple):
    """How a workgroup shares out its weights; the header of shaders/vector_product.comp draws it."""

    rows: int
    splits: int  # the workers that share one sum
    depth: int  # the fragments that a worker takes in one round


def share_for(fragments: Fragments, rows: int, steps: int, words: int, capabilities: Capabilities) -> Share:
    """`rows` and `steps` count the weights' fragments, and `words` an invocation's part of one."""
    worker_threads, cores = fragments.threads, capabilities.cores
    most = min(1 << capabilities.workgroup_threads.bit_length() - 1, _MOST_THREADS)
    most = min(
        most, capabilities.shared_bytes // (16 * max(fragments.n * fragments.k // worker_threads // 4, 2))
    )
    most = 1 << most.bit_length() - 1
    threads = min(_THREADS, most)
    together = max(_FEWEST_CHANNELS // fragments.n, 1)
    while rows > together * cores * _WORKGROUPS_PER_CORE and together * fragments.n < _MOST_CHANNELS:
        together *= 2
    together = min(together, threads // worker_threads)
    while threads < most and rows // together * threads < cores * BUSY_THREADS_PER_CORE:
        threads *= 2
    splits = min(threads // worker_threads // together, bucket(steps))
    # An invocation for each channel adds up the sums, so there must be that many.
    splits = max(splits, ceil_div(fragments.n, worker_threads))
    room = capabilities.shared_bytes // 2 // (4 * fragments.k * splits)
    rounds = ceil_div(steps, splits * max(min(_MOST_WORDS // words, room), 1))
    return Share(together, splits, ceil_div(steps, splits * rounds))


@launcher(VectorProduct)
def vector_product(shader: ShaderBuilder, accessors: Accessors) -> Launch:
    anchor = shader.piece.group.domain
    op, (x, weights, *affine), axis = anchor.op, anchor.inputs, anchor.rank - 1
    assert isinstance(op, VectorProduct)
    fragments = op.fragments
    for name, operand in zip(("load", "load_gain", "load_offset"), (x, *affine), strict=False):
        accessors.define_load(name, operand, axis)
    element, words = define_weights(accessors, weights, fragments)
    if op.norm:
        accessors.define_number("eps", op.norm.eps)
    rows, steps = weights.shape[0], ceil_div(int(x.size), fragments.k)
    share = share_for(fragments, rows, steps, words, shader.target.capabilities)
    first, last = Space(shader, anchor.shape).box[axis]
    shader.parameter(first // fragments.n, "first_row", ParameterKind.FIXED)
    shader.parameter(last + 1, "channel_end", ParameterKind.FIXED)
    return shader.launch(
        "vector_product.comp",
        share.rows * share.splits * fragments.threads,
        ceil_div(last + 1 - first, share.rows * fragments.n),
        note="x".join(map(str, share)),
        rank=anchor.rank,
        length=int(x.size),
        fragments=fragments,
        owned=ownership_of(fragments),
        share=share,
        element=element,
        words=words,
        quantized=isinstance(weights.op, QuantizedWeights),
        norm="" if op.norm is None else "centred" if op.norm.centre else "plain",
        affine=len(affine),
    )
