"""Seeded weights for a graph that has none, for tests and benchmarks."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from ... import limits
from ...errors import reporting_memory_errors
from ...ir import Array
from ...model import LayerSpec, Source, WeightError, WeightReader, format_tagged, read_graph
from ...model.weights import Fill
from .loader import load_layers
from .user_defined import CustomLayers
from .value_ranges import blob_fills

_SMALL = (-0.1, 0.1)
_INT8_SPREAD = 32  # the root mean square of random int8 values; values four times as large saturate


class RandomWeights(WeightReader):
    """Invents each buffer that a layer asks for, and records the .bin that would hold it."""

    def __init__(self, seed: int, blob_fills: Mapping[str, Fill] | None = None, half: bool = False) -> None:
        self._dtype = np.dtype("<f2" if half else "<f4")
        self._generator = np.random.default_rng(seed)
        self._buffers: list[bytes] = []
        self._total = 0
        self._blob_fills = blob_fills or {}
        self._usual_fill: Fill = _SMALL

    def start_layer(self, spec: LayerSpec) -> None:
        is_constant = spec.type == "MemoryData"
        self._usual_fill = self._blob_fills.get(spec.outputs[0], _SMALL) if is_constant else _SMALL

    def tagged(self, count: int, *, fan_in: int | None = None, fill: Fill | None = None) -> Array:
        self._buffers.append(format_tagged(self._draw(count, fan_in, fill).astype(self._dtype, copy=False)))
        return np.frombuffer(self._buffers[-1], self._dtype, count, offset=4)

    def raw(self, count: int, *, fill: Fill | None = None) -> Array:
        self._buffers.append(self._draw(count, None, fill).astype("<f4").tobytes())
        return np.frombuffer(self._buffers[-1], "<f4")

    def quantized(self, count: int) -> Array:
        values: Array = np.rint(self._draw(count, 1, None) * _INT8_SPREAD).clip(-127, 127).astype(np.int8)
        self._buffers.append(format_tagged(values))
        return values

    def scales(self, count: int, *, spread: float = 1.0) -> Array:
        typical = _INT8_SPREAD / spread
        return self.raw(count, fill=(0.8 * typical, 1.2 * typical))

    def packed(self, count: int) -> Array:
        self._count(count)
        self._buffers.append(self._generator.bytes(count + -count % 4))
        return np.frombuffer(self._buffers[-1], np.uint8, count)

    def flags(self, count: int) -> Array:
        """All ones, so that an attention mask made of them hides nothing."""
        self._count(count)
        self._buffers.append(b"\1" * count + bytes(-count % 4))
        return np.frombuffer(self._buffers[-1], np.int8, count)

    def contents(self) -> bytes:
        return b"".join(self._buffers)

    def _count(self, count: int) -> None:
        self._total += count
        if count < 0 or self._total > limits.RANDOM_WEIGHTS:
            raise WeightError(f"its parameters ask for {count} random weights. Correct its sizes.")

    def _draw(self, count: int, fan_in: int | None, fill: Fill | None) -> Array:
        self._count(count)
        if fan_in and not fill:
            values = self._generator.standard_normal(count, np.float32)
            values /= math.sqrt(fan_in)
            return values
        low, high = fill or self._usual_fill
        return self._generator.random(count, np.float32) * np.float32(high - low) + np.float32(low)


def random_weights(
    param: Source, seed: int = 0, *, layers: CustomLayers | None = None, half: bool = False
) -> bytes:
    """The contents of a .bin that fits `param`. With `half`, it has fp16 where a converter would."""
    graph = read_graph(param)
    weights = RandomWeights(seed, blob_fills(graph), half)
    load_layers(graph, weights, layers)
    with reporting_memory_errors("Making random weights"):
        return weights.contents()
