"""Runs an interpolation model on pairs of pictures."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..errors import InputError, OutOfMemoryError, warn
from ..ir import Array, Shape
from ..net import Net, planner_of
from ..overlap import with_fallback
from ..pictures.picture import Picture
from ..upscaling.depth import FP16_BITS, as_type, white_of
from ..upscaling.yuv import Yuv420
from .ends import Ends, Time
from .signature import Signature, signature_of
from .timing import heeds_time

Pair = tuple[Array, Array, float]  # two pictures, and the time between them

_FINEST_HALVING = 1024
_OVERLAP = 128  # pixels that a tile sees beyond its own part, so that it can follow what moves in
_SMALLEST_TILE = 4 * _OVERLAP


@dataclass
class _Findings:
    signature: Signature
    heeds_time: bool | None = None
    most_pixels: float = math.inf  # a larger frame goes in parts; this falls whenever memory runs out


class Interpolator:
    """Pictures are (h, w, c) of uint8, uint16 or floats: grey or RGB, with or without alpha.

    A method's `bits` is the true depth of pictures that are not bytes.
    """

    def __init__(self, net: Net, step: float | None = 0.5) -> None:
        """Every time that will be asked for is a multiple of `step`. None allows any time."""
        planner = planner_of(net)
        model, remembered, findings = planner.model, planner.remembered, planner.findings
        if "interpolation" not in findings:
            findings["interpolation"] = _Findings(remembered(partial(signature_of, model), "interpolation"))
        self._found: _Findings = findings["interpolation"]
        self._net, self._halves = net, False
        if step not in (0, 0.5, 1):
            if self._found.heeds_time is None:
                self._found.heeds_time = remembered(partial(heeds_time, model, self._found.signature), "time")
            self._halves = not self._found.heeds_time
        if self._halves and (step is None or step * _FINEST_HALVING % 1):
            raise InputError(
                f"{model.graph.source} ignores the time, so it gives only powers of two: 2, 4 or 8 times the "
                "frames, or times such as 0.5, 0.25 and 0.75. RIFE 4 gives any."
            )

    def __call__(self, first: Array, second: Array, time: float) -> Array:
        if (first.shape, first.dtype) != (second.shape, second.dtype):
            raise InputError(
                f"The two pictures must be alike, not {first.dtype}{list(first.shape)} "
                f"and {second.dtype}{list(second.shape)}."
            )
        if not first.size:
            raise InputError(f"The pictures are empty: {first.shape[1]}x{first.shape[0]}.")
        if time in (0, 1):
            return (second if time else first).copy()
        return self._halved({}, partial(self._tiled, bits=16), (first, second, time))

    def stream(self, pairs: Iterable[Pair], bits: int = 16) -> Generator[Array, None, None]:
        """Gives the picture for each pair, while the device works on the next ones."""
        alone = partial(self._halved, {}, partial(self._tiled, bits=bits))

        def streamed(items: Iterable[Pair]) -> Generator[Array, None, None]:
            for (shape, dtype), alike in itertools.groupby(
                items, lambda pair: (pair[0].shape, pair[0].dtype)
            ):
                if shape[0] * shape[1] > self._found.most_pixels:
                    yield from map(alone, alike)
                    continue
                with closing(self._whole(self._ends(shape, dtype, bits), False, alike)) as results:
                    yield from (as_type(result, dtype) for result in results)

        return with_fallback(streamed, alone, pairs, OutOfMemoryError)

    def yuv_stream(
        self, pairs: Iterable[Pair], size: tuple[int, int], yuv: Yuv420, resident: bool
    ) -> Generator[Any, None, None]:
        """Works as `stream` does on frames of that size, but never in tiles. Results may be resident."""
        return self._whole(_ends(self._found.signature, *size, 3, 255, False, yuv), resident, pairs)

    def _ends(self, shape: Shape, dtype: np.dtype[Any], bits: int) -> dict[str, Picture]:
        white = white_of(dtype)
        precision = planner_of(self._net).backend.asked_precision
        needs_fp32 = white != 255 and bits > FP16_BITS and precision == "auto"
        return _ends(self._found.signature, shape[1], shape[0], shape[2], white, needs_fp32, None)

    def _inputs(self, pair: Pair) -> dict[str, Array]:
        signature = self._found.signature
        time = {signature.time: np.array([pair[2]], np.float32)} if signature.time else {}
        return {signature.first: pair[0], signature.second: pair[1], **time}

    def _run(self, ends: dict[str, Picture], pair: Pair) -> Array:
        result = self._net.extract(self._found.signature.output, self._inputs(pair), pictures=ends)
        return as_type(result, pair[0].dtype)

    def _whole(
        self, ends: dict[str, Picture], resident: bool, pairs: Iterable[Pair]
    ) -> Generator[Any, None, None]:
        if self._halves:  # each run needs the result of the one before, so none can overlap
            yield from map(partial(self._halved, {}, partial(self._run, ends)), pairs)
            return
        output = self._found.signature.output
        runs = self._net.stream(map(self._inputs, pairs), [output], pictures=ends, resident=resident)
        with closing(runs):
            yield from (results[output] for results in runs)

    def _halved(self, known: dict[float, Array], run: Callable[[Pair], Array], pair: Pair) -> Array:
        """Runs the model once, or else halves the interval until the time is met.

        `known` keeps the pictures of the latest pair by their times, since its other times need them too.
        """
        first, second, time = pair
        if not self._halves:
            return run(pair)
        if known.get(0) is not first or known.get(1) is not second:
            known.clear()
            known.update({0: first, 1: second})
        before, after = 0.0, 1.0
        while time not in known:
            if (middle := (before + after) / 2) not in known:
                known[middle] = run((known[before], known[after], 0.5))
            before, after = (before, middle) if time < middle else (middle, after)
        return known[time]

    def _tiled(self, pair: Pair, bits: int) -> Array:
        """Runs the model on the whole pictures, or on overlapping halves of them if memory is short."""
        first, second, time = pair
        height, width, _ = first.shape
        if height * width <= self._found.most_pixels or max(height, width) <= _SMALLEST_TILE:
            try:
                return self._run(self._ends(first.shape, first.dtype, bits), pair)
            except OutOfMemoryError:
                if max(height, width) <= _SMALLEST_TILE:
                    raise
            self._found.most_pixels = height * width - 1
            warn(f"Memory ran out at {width}x{height}, so frames go in parts, whose edges may show.")
        axis = int(width > height)
        extent = first.shape[axis]
        length = extent // 2 + _OVERLAP  # both parts have one size, and so one plan
        head, tail = (
            self._tiled((first.take(part, axis), second.take(part, axis), time), bits)
            for part in (np.arange(length), np.arange(extent - length, extent))
        )
        kept = head.take(np.arange(extent // 2), axis), tail.take(np.arange(extent // 2 - extent, 0), axis)
        return np.concatenate(kept, axis)


@lru_cache(maxsize=16)
def _ends(
    signature: Signature,
    width: int,
    height: int,
    channels: int,
    white: int,
    needs_fp32: bool,
    yuv: Yuv420 | None,
) -> dict[str, Picture]:
    ends = Ends(signature=signature, channels=channels, white=white, needs_fp32=needs_fp32, yuv=yuv)
    pictures: dict[str, Picture] = dict.fromkeys((signature.first, signature.second, signature.output), ends)
    if signature.time:
        pictures[signature.time] = Time(size=signature.time_size(width, height), batch=1 + ends.has_alpha)
    return pictures
