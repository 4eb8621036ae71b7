"""MultiHeadAttention: attention with stored projections of its queries, keys, values and output."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import ir
from ..ir import ShapeError, Tensor
from .base import LayerError, param, register
from .common.matrices import as_matrix
from .common.quantization import Quantized
from .common.stored_matrices import block_format, read_stored_matrix
from .sdpa import Attending, attend, check_cache, extended, is_all, mask_per_head

if TYPE_CHECKING:
    from ..model import WeightReader

_SWAP_HEADS_AND_TOKENS = (0, 2, 1, 3)


class _Projection:
    """A stored matrix and its bias.

    In int8, either the matrix has a scale per output or the input has a scale per token, never both.
    """

    def __init__(
        self, weights: WeightReader, term: int, role: str, inputs: int, outputs: int, per_token: bool = False
    ) -> None:
        self.role, self.per_token = role, per_token
        self.matrix = read_stored_matrix(weights, term, outputs, inputs)
        self.bias = weights.raw(outputs).reshape(1, 1, outputs)

    def __call__(self, x: Tensor) -> Tensor:
        tokens, features = as_matrix(x, f"the {self.role}"), self.matrix.depth
        if tokens.shape[2] != features:
            raise ShapeError(f"expected {self.role} of shape (tokens, {features}), got {x.shape[1:]}")
        matrix = self.matrix.operand(1)
        if isinstance(matrix, Quantized):
            y = Quantized.by_peak(tokens, [2] if self.per_token else [1, 2]) @ matrix
        else:
            y = ir.matmul(self.matrix.prepare_input(tokens), matrix)
        return y + ir.constant(self.bias)


@register()
class MultiHeadAttention(Attending):
    """Inputs: queries, [keys, [values]], [mask], [key cache, value cache].

    Without values, the keys' blob serves as both; without keys too, the queries' blob serves as all three. A
    cache has the shape (heads, tokens, features per head), and is empty at first.
    """

    takes = (1, 6)
    gives = (1, 3)

    embed_dim: int = param(0, 0)
    num_heads: int = param(1, 1)
    weight_data_size: int = param(2, 0)
    kdim: int = param(3, same_as="embed_dim")
    vdim: int = param(4, same_as="embed_dim")
    attn_mask: bool = param(5, False)
    scale: float | None = param(6)
    kv_cache: bool = param(7, False)
    quantize_term: int = param(18, 0)

    def load(self, weights: WeightReader) -> None:
        term = self.quantize_term
        self.in_int8 = self.needs_fp32 = bool(term) and not block_format(term)
        self._check_sizes()
        self._check_blob_counts()
        self.head_dim = self.embed_dim // self.num_heads
        qdim = self.weight_data_size // self.embed_dim
        self.to_queries = _Projection(weights, term, "queries", qdim, self.embed_dim)
        self.to_keys = _Projection(weights, term, "keys", self.kdim, self.embed_dim)
        self.to_values = _Projection(weights, term, "values", self.vdim, self.embed_dim)
        self.to_output = _Projection(weights, term, "joined heads", self.embed_dim, qdim, per_token=True)
        projections = self.to_queries, self.to_keys, self.to_values, self.to_output
        for projection in projections:
            projection.matrix.read_scales(weights, one_per_output=not projection.per_token)
        for projection in projections:
            projection.matrix.read_input_scales(weights)

    @property
    def cache_inputs(self) -> range:
        return range(self.input_count - 2 * self.kv_cache, self.input_count)

    def _check_sizes(self) -> None:
        for key, name in enumerate(("embed_dim", "num_heads", "weight_data_size", "kdim", "vdim")):
            if getattr(self, name) < 1:
                raise LayerError(f"{name} (key {key}) is {getattr(self, name)}; it must be at least 1")
        if self.embed_dim % self.num_heads:
            raise LayerError(
                f"num_heads (key 1) is {self.num_heads}; it must divide embed_dim, {self.embed_dim}"
            )
        if self.weight_data_size % self.embed_dim:
            raise LayerError(
                f"weight_data_size (key 2) is {self.weight_data_size}; "
                f"it must be a multiple of embed_dim, {self.embed_dim}"
            )

    def _check_blob_counts(self) -> None:
        caches = 2 * self.kv_cache
        extras = self.attn_mask + caches
        self.source_count = self.input_count - extras
        if not 1 <= self.source_count <= 3 or self.output_count != 1 + caches:
            raise LayerError(
                f"it has {self.input_count} inputs and {self.output_count} outputs, but attn_mask (key 5) "
                f"and kv_cache (key 7) call for {1 + extras} to {3 + extras} inputs and {1 + caches} outputs"
            )

    def lower(self, *inputs: Tensor) -> list[Tensor]:
        blobs = self.floats(inputs)
        sources = blobs[: self.source_count]
        key_cache, value_cache = blobs[-2:] if self.kv_cache else (None, None)
        q = self._split_heads(self.to_queries(sources[0]))
        k = self._with_cache(self.to_keys, sources[:2][-1], key_cache)
        v = self._with_cache(self.to_values, sources[-1], value_cache)
        mask = mask_per_head(self._bias(inputs[self.source_count])) if self.attn_mask else None
        scale = self.head_dim**-0.5 if self.scale is None else self.scale
        heads = ir.transpose(attend(q, k, v, scale, mask, self.in_int8), _SWAP_HEADS_AND_TOKENS)
        y = self.to_output(ir.reshape(heads, (*heads.shape[:2], self.embed_dim)))
        return [y, k, v] if self.kv_cache else [y]

    def _bias(self, mask: Tensor) -> Tensor:
        if mask.dtype != "int8":
            return mask
        if not is_all(mask, 0, 1):
            raise LayerError(
                "its mask holds booleans, and the file does not say whether true hides a key or shows it. "
                "Convert the model again with a mask of floats: 0 to show a key, and -inf to hide it."
            )
        return ir.full(mask.shape, 0)

    def _split_heads(self, x: Tensor) -> Tensor:
        split = ir.reshape(x, (*x.shape[:2], self.num_heads, self.head_dim))
        return ir.transpose(split, _SWAP_HEADS_AND_TOKENS)

    def _with_cache(self, project: _Projection, source: Tensor, cache: Tensor | None) -> Tensor:
        """All tokens' keys or values. Self-attention extends its cache; cross-attention fills it once."""
        if cache is None:
            return self._split_heads(project(source))
        if self.source_count == 1 or cache.size == 0:
            return extended(cache, self._split_heads(project(source)), project.role)
        check_cache(cache, project.role, self.num_heads, self.head_dim)
        return cache
