"""SDPA, and the attention that MultiHeadAttention shares with it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import ir
from ..ir import ShapeError, Tensor
from .base import LayerError, param, register
from .common.quantization import Quantizable, Quantized
from .common.windows import as_maps

if TYPE_CHECKING:
    from ..model import WeightReader


class Attending(Quantizable):
    """The base of the attention layers. A mask of floats is added to the scores; one of booleans is int8."""

    reads_int8 = True

    @staticmethod
    def floats(inputs: Sequence[Tensor]) -> list[Tensor]:
        return [ir.cast(x, "float32") for x in inputs]


def attend(q: Tensor, k: Tensor, v: Tensor, scale: float, mask: Tensor | None, in_int8: bool) -> Tensor:
    """Attention on (batch, heads, tokens, features). Several query heads may share a key head."""
    if k.shape[2] != v.shape[2]:
        raise ShapeError(f"there are {k.shape[2]} keys but {v.shape[2]} values, counting cached ones")
    in_floats = ir.attention(q, k, v, scale, mask)  # checks the shapes for both forms
    if mask is not None and is_all(mask, 0):
        return attend(q, k, v, scale, None, in_int8)
    if not in_int8 or in_floats.is_constant:
        return in_floats

    def product(a: Tensor, b: Tensor) -> Tensor:
        """An int8 product, with a scale for each row of `a` and for each head of `b`."""
        rows = ir.reshape(a, (a.shape[0], b.shape[1], -1, a.shape[3]))
        y = Quantized.by_peak(rows, [3]) @ Quantized.by_peak(b, [2, 3])
        return ir.reshape(y, (y.shape[0], *a.shape[1:3], b.shape[3]))

    scores = product(q, ir.transpose(k, (0, 1, 3, 2))) * scale
    return product(ir.softmax(scores if mask is None else scores + mask, 3), v)


def is_all(mask: Tensor, *values: float) -> bool:
    """Whether `mask` is a constant filled with one of `values`. Converters store masks that hide nothing."""
    if not mask.is_constant or ir.Pattern([mask]).dims:
        return False
    (array,) = ir.evaluate([mask], {})
    return any((array == value).all() for value in values)


def mask_per_head(mask: Tensor) -> Tensor:
    """Reshapes a mask to (batch, heads or 1, queries, keys)."""
    if math.prod(mask.shape[1:-3]) != 1:
        raise ShapeError(f"expected a mask of at most 3 axes, got shape {mask.shape[1:]}")
    return ir.reshape(mask, (mask.shape[0], *(1, 1, *mask.shape[1:])[-3:]))


def check_cache(cache: Tensor, role: str, heads: int, features: int) -> None:
    if cache.rank != 4 or cache.shape[1::2] != (heads, features):
        raise ShapeError(
            f"expected cached {role} of shape ({heads}, tokens, {features}), got {cache.shape[1:]}. "
            "Feed what this layer returned"
        )


@register()
class SDPA(Attending):
    """Inputs: queries, keys, values, [mask], [key cache, value cache].

    All but the mask have the shape (heads, tokens, features). A cache is empty at first.
    """

    takes = (3, 6)
    gives = (1, 3)

    attn_mask: bool = param(5, False)
    scale: float = param(6, 0.0)
    kv_cache: bool = param(7, False)
    int8_scale_term: int = param(18, 0)

    def load(self, weights: WeightReader) -> None:
        self.in_int8 = self.needs_fp32 = bool(self.int8_scale_term)
        inputs, outputs = 3 + self.attn_mask + 2 * self.kv_cache, 1 + 2 * self.kv_cache
        if (self.input_count, self.output_count) != (inputs, outputs):
            raise LayerError(
                f"it has {self.input_count} inputs and {self.output_count} outputs, but attn_mask (key 5) "
                f"and kv_cache (key 7) call for {inputs} inputs and {outputs} outputs"
            )

    @property
    def cache_inputs(self) -> range:
        return range(self.input_count - 2 * self.kv_cache, self.input_count)

    def lower(self, *inputs: Tensor) -> list[Tensor]:
        blobs = self.floats(inputs)
        q, k, v = [as_maps(x, 2) for x in blobs[:3]]
        if self.kv_cache:
            k, v = extended(blobs[-2], k, "keys"), extended(blobs[-1], v, "values")
        mask = mask_per_head(blobs[3]) if self.attn_mask else None
        if mask is not None and inputs[3].dtype == "int8":  # true where a query may see a key
            mask = ir.elementwise("where", mask, 0.0, -math.inf)
        y = attend(q, k, v, self.scale or max(q.shape[3], 1) ** -0.5, mask, self.in_int8)
        if mask is not None and not is_all(mask, 0):
            # A query that may see no key, such as padding, gives zeros where a softmax gives NaN.
            is_blind = ir.elementwise("equal", ir.reduce(mask, "max", [3]), -math.inf)
            y = ir.elementwise("where", is_blind, 0.0, y)
        return [y, k, v] if self.kv_cache else [y]


def extended(cache: Tensor, new: Tensor, role: str) -> Tensor:
    if cache.size:
        check_cache(cache, role, *new.shape[1::2])
    return ir.append(cache if cache.size else None, new)
