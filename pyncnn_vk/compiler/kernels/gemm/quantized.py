"""Quantised weights stay so on the device. A kernel unpacks them as it loads them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from .... import ir
from ....integers import ceil_div
from ....ir import Array, DType, Shape, Tensor
from ...codegen.accessors import Accessors
from ...codegen.templates import render
from ...fragments import Fragments, split_by_thread
from ...layout import ELEMENT_TYPES
from ...ops import PackedWeights
from ...target import Target
from .weights import Arrangement

QUANTIZED = "quantized-weights"  # the name of its off switch
_JOB_ELEMENTS = 1 << 18  # each thread keeps its temporary arrays' memory, which is many times the job's


@dataclass(frozen=True)
class QuantizedWeights(PackedWeights):
    """Weights that stay quantised. The operands are those of some Dequantizes, joined row after row.

    It has a record of words for each fragment of channels and each block: the channels' steps, and then the
    block's fragments in their usual order. Values of 6 bits take a byte.
    """

    source: ir.Dequantize
    arrangement: Arrangement
    unpacked: str  # the element type that the kernel gets

    @property
    def bits(self) -> int:
        return 4 if self.source.bits <= 4 else 8

    def shape(self, *shapes: Shape) -> Shape:
        f, rows = self.arrangement.fragments, sum(shape[1] for shape in shapes[::2])
        return (
            ceil_div(rows, f.n),
            shapes[1][2],
            f.n + self.source.block // f.k * f.weight_order.size * self.bits // 32,
        )

    def dtype(self, *dtypes: DType) -> DType:
        return "int32"

    def evaluate(self, *arrays: Array) -> Array:
        return np.concatenate([job() for job in self.jobs(*arrays)])

    def jobs(self, *arrays: Array) -> Iterator[Callable[[], Array]]:
        packed, scales = (
            np.concatenate(arrays[n::2], 1)[0] if len(arrays) > 2 else arrays[n][0] for n in (0, 1)
        )
        height = self.arrangement.fragments.n
        rows = ceil_div(_JOB_ELEMENTS, height * self.source.columns) * height
        for first in range(0, len(scales), rows):
            yield partial(self._records, packed[first : first + rows], scales[first : first + rows])

    def _records(self, packed: Array, scales: Array) -> Array:
        height, (rows, blocks), steps = self.arrangement.fragments.n, scales.shape, ir.steps_of(scales)
        values = np.pad(self.source.integers(packed), ((0, 0), (0, -self.source.columns % self.source.block)))
        values = self.arrangement.apply_to_array(values[None, ..., None], values.dtype).view(np.uint8)
        if self.bits == 4:
            values = values[..., 0::2] & 15 | values[..., 1::2] << 4
        steps = np.pad(steps, ((0, -rows % height), (0, 0))).reshape(-1, height, blocks).transpose(0, 2, 1)
        return np.concatenate(
            [steps.view(np.int32), values.reshape(len(steps), blocks, -1).view(np.int32)], 2
        )


@lru_cache(maxsize=16)
def _channels(fragments: Fragments, count: int) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The output channels of the `count` weights in each load of thread 0, and what a thread's bits add."""
    own, terms = split_by_thread(fragments.weight_order.reshape(fragments.threads, -1) // fragments.k)
    repeats = own == own[:count] * (len(own) // count)
    return (tuple(own[:count]), terms) if terms is not None and repeats else None


def _per_word(element: str) -> int:
    return 16 // ELEMENT_TYPES[element].itemsize


def _sources(rows: Tensor) -> list[Tensor] | None:
    """The Dequantizes that `rows` is made of, or None if it has other sources."""
    if isinstance(rows.op, ir.Dequantize):
        return [rows]
    if isinstance(rows.op, ir.Reshape) and rows.inputs[0].shape == rows.shape[:3]:
        return _sources(rows.inputs[0])
    if type(rows.op) is ir.Concat and rows.op.axis == 1 and len({x.op for x in rows.inputs}) == 1:
        return list(rows.inputs) if isinstance(rows.inputs[0].op, ir.Dequantize) else None
    return None


def kept_quantized(weights: Tensor, arrangement: Arrangement, element: str, target: Target) -> Tensor | None:
    """Packs weights of (1, channels, depth, 1), or returns None if they are to be stored as `element`."""
    sources, fragments = _sources(weights), arrangement.fragments
    if not sources or not _channels(fragments, _per_word(element)):
        return None
    source = sources[0].op
    assert isinstance(source, ir.Dequantize)
    if source.block % fragments.k or not target.may_use(QUANTIZED):
        return None
    op = QuantizedWeights("i32", source, arrangement, element)
    return ir.apply(op, *(x for t in sources for x in t.inputs))


def define_weights(accessors: Accessors, weights: Tensor, fragments: Fragments) -> tuple[str, int]:
    """Gives the template `weight_words`, and for quantised ones its two halves, loading and unpacking.

    Returns their element type, and a thread's words of a fragment.
    """
    op = weights.op
    assert isinstance(op, PackedWeights)
    element = op.element
    if isinstance(op, QuantizedWeights):
        element = op.unpacked
        accessors.define_load("record_word", weights, None)
        channels = _channels(fragments, _per_word(element))
        accessors.shader.code.append(render("include/quantized.glsl", op=op, f=fragments, channels=channels))
    else:
        accessors.define_words("weight_words", weights)
    return element, fragments.owned_weights // _per_word(element)
