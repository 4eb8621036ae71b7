"""Takes frames through the models. Converting, the device and the caller's encoding all overlap."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

from ..errors import OutOfMemoryError
from ..interpolation.interpolator import Interpolator, Pair
from ..interpolation.schedule import Pace, Shown, Step, steps_of
from ..ir import Array
from ..overlap import in_order, tagged, usable_cores, with_fallback
from ..upscaling.chain import Chain, Stream
from ..upscaling.output_size import OutputSize
from .canvas import Canvas
from .colours import Converter
from .looks import Look
from .reading import Decoded

_MOST_CONVERTERS = 4  # threads, each way


@dataclass(frozen=True)
class Order:
    """One frame that the result is to have."""

    step: Step[Decoded]
    captioned: tuple[tuple[Fraction, Any], ...]  # the source's frames with captions since the last order
    segment: int = 0


def orders_of(frames: Iterable[Shown[Decoded]], pace: Pace) -> Iterator[Order]:
    captioned: list[tuple[Fraction, Any]] = []

    def noted() -> Iterator[Shown[Decoded]]:
        for frame in frames:
            if frame.tag:
                captioned.append((frame.time, frame.tag))
            yield frame

    for step in steps_of(noted(), pace):
        due = tuple(pair for pair in captioned if pair[0] <= step.source.time)
        del captioned[: len(due)]
        yield Order(step, due)


@dataclass(frozen=True)
class _Path:
    """The stages from a decoded frame to one for the encoder. A stage that is None is left out."""

    to_pixels: Callable[[Any], Array]
    interpolate: Stream | None
    enlarge: Stream | None
    to_frame: Callable[[Array], Any]
    copy: Callable[[Any], Any] | None  # it takes the source's own frames, if they need no change


class Renderer:
    def __init__(
        self,
        interpolator: Interpolator | None,
        chain: Chain | None,
        canvas: Canvas,
        result: Look,
        has_alpha: bool,
    ) -> None:
        self._interpolator, self._chain = interpolator, chain
        self._canvas, self._result, self._has_alpha = canvas, result, has_alpha
        self._too_large: set[Look] = set()  # the device ran out of memory for whole frames of these

    def frames(self, orders: Iterable[Order]) -> Generator[tuple[Order, Any], None, None]:
        """Gives each order with its frame. One frame object may serve several orders in a row."""
        for look, alike in itertools.groupby(orders, lambda order: order.step.source.picture.look):
            part = self._canvas.part_for(look, self._result.size)
            converter = Converter(look, self._result, part, self._has_alpha)
            fixed = look, converter, OutputSize(part)
            yield from with_fallback(
                partial(self._stream, *fixed), partial(self._alone, *fixed), alike, OutOfMemoryError
            )

    def _stream(
        self, look: Look, converter: Converter, output_size: OutputSize, orders: Iterable[Order]
    ) -> Generator[tuple[Order, Any], None, None]:
        path = self._as_yuv(look, converter, output_size) or self._as_rgb(look, converter, output_size)
        return _along(path, orders)

    def _alone(
        self, look: Look, converter: Converter, output_size: OutputSize, order: Order
    ) -> tuple[Order, Any]:
        self._too_large.add(look)
        (made,) = _along(self._as_rgb(look, converter, output_size), [order])
        return made

    def _as_yuv(self, look: Look, converter: Converter, output_size: OutputSize) -> _Path | None:
        """On this quick path, the device converts the colours and keeps frames between the models."""
        fed, result = look.on_device(), self._result.on_device()
        if not (fed and result and output_size.size == self._result.size) or look in self._too_large:
            return None
        enlarge = self._chain.whole_stream(look.size, fed, result, output_size) if self._chain else None
        if not (enlarge if self._chain else look.has_the_bytes_of(self._result)):
            return None
        interpolate = None
        if self._interpolator:
            interpolate = partial(
                self._interpolator.yuv_stream, size=look.size, yuv=fed, resident=bool(enlarge)
            )
        return _Path(converter.to_yuv420, interpolate, enlarge, converter.from_yuv420, None)

    def _as_rgb(self, look: Look, converter: Converter, output_size: OutputSize) -> _Path:
        bits = converter.bits
        interpolate = partial(self._interpolator.stream, bits=bits) if self._interpolator else None
        enlarge = partial(self._chain.stream, output_size=output_size, bits=bits) if self._chain else None
        is_unchanged = (
            not self._chain and output_size.size == look.size and look.has_the_bytes_of(self._result)
        )
        copy = converter.copied if is_unchanged else None
        return _Path(converter.to_rgb, interpolate, enlarge, converter.from_rgb, copy)


def _along(path: _Path, orders: Iterable[Order]) -> Generator[tuple[Order, Any], None, None]:
    """Between the stages, an order goes with its pixels, or with None if it repeats the one before."""
    threads = min(usable_cores(), _MOST_CONVERTERS)

    def with_novelty() -> Iterator[tuple[Order, bool]]:
        before = None
        for order in orders:
            yield order, not order.step.repeats(before)
            before = order.step

    def converted(item: tuple[Order, bool]) -> tuple[tuple[Order, Any], Pair | None]:
        order, is_new = item
        step = order.step
        pixels = step.source.picture.pixels(path.to_pixels) if is_new else None
        if pixels is None or step.following is None:
            return (order, pixels), None
        return (order, None), (pixels, step.following.pixels(path.to_pixels), step.share)

    def framed(item: tuple[Order, Any]) -> tuple[Order, Any]:
        order, pixels = item
        if pixels is not None and path.copy and order.step.following is None:
            return order, path.copy(order.step.source.picture.frame)
        return order, None if pixels is None else path.to_frame(pixels)

    with ExitStack() as stack:

        def held(stage: Generator[Any, None, None]) -> Iterator[Any]:
            return stack.enter_context(closing(stage))

        items = held(in_order(converted, with_novelty(), threads, threads))
        if path.interpolate:
            items = held(tagged(path.interpolate, items))
        items = ((order, own if made is None else made) for (order, own), made in items)
        if path.enlarge:
            items = held(tagged(path.enlarge, items))
        last = None
        for order, frame in held(in_order(framed, items, threads, threads, nbytes=_nbytes, eager=True)):
            last = frame or last
            yield order, last


def _nbytes(item: tuple[Order, Any]) -> int:
    return getattr(item[1], "nbytes", 0)
