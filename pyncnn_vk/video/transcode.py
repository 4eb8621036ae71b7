"""A video through an upscaler. Decoding, converting, the device and encoding all overlap."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from ..errors import InputError, warn
from ..ir import Array
from ..overlap import in_order, usable_cores
from ..pictures.resize import Size
from ..upscaling.target import Target
from ..upscaling.upscaler import Progress, Upscaler
from ..upscaling.yuv import YuvEnds
from . import CONTAINERS, Encoding
from .colours import Converter, is_transparent, is_yuv420
from .encoders import Encoder, choose_encoder
from .matroska import make_room_for_aspect, state_pixel_aspect
from .source import count_frames, decoded, frame_rate, main_stream, open_video, url_of
from .tracks import Tracks, lasting_tags

_MOST_CONVERTERS = 4  # threads, each way
_MOVIE_TICKS = 120_000  # of a second; the usual frame rates have whole numbers of them
_FRAMES_AHEAD = 4  # of the encoder
_FINEST_TICK = 65_535  # of a second, in MPEG-4's own headers
_HDR_SIDE_DATA = ("MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL", "DYNAMIC_HDR_PLUS", "DOVI_METADATA")


@dataclass(frozen=True)
class Summary:
    source_size: Size
    size: Size
    frames: int
    encoder: Encoder


def upscale_video(
    upscaler: Upscaler, source: Path, output: Path, draft: Path, asked: Encoding, progress: Progress
) -> Summary:
    """Writes to `draft` what is meant for `output`. `progress` gets frames."""
    total = count_frames(source)
    try:
        with ExitStack() as stack:
            container, again = (stack.enter_context(open_video(source)) for _ in range(2))
            stream = main_stream(container, source)
            frames = stack.enter_context(closing(decoded(container, stream, source)))
            first = next(frames)
            written = stack.enter_context(
                av.open(url_of(draft), "w", format=CONTAINERS[output.suffix.lower()])
            )
            if is_matroska := written.format.name in ("matroska", "webm"):
                # Sound from an MP4 starts just before zero, for which all timestamps would be shifted.
                written.container_options["avoid_negative_ts"] = "disabled"
            encoder = choose_encoder(asked, written, first.format, is_transparent(first))
            size = encoder.fitted(upscaler.result_size(first.width, first.height))
            converter = Converter(first, encoder.pixel_format, size)
            writer = _Writer(written, stream, first, encoder, converter, size, output)
            tracks = Tracks(again, stream.index, written, output)
            aspect = stream.sample_aspect_ratio or 1
            if states_aspect := is_matroska and aspect != 1:
                make_room_for_aspect(written.streams[0].metadata)
            writer.start()
            _warn_of_losses(first, source, output)

            def write(frame: Any) -> None:
                tracks.copy_until(writer.write(frame))

            progress(0, total)
            enlarged = _enlarged(upscaler, converter, encoder, size, first, frames)
            stack.enter_context(closing(enlarged))
            done = 0
            for done, _ in enumerate(
                stack.enter_context(closing(in_order(write, enlarged, 1, _FRAMES_AHEAD))), 1
            ):
                progress(done, max(total, done))
            writer.write(None)
            tracks.copy_until(math.inf)
            meant = writer.properties | {"chapters": len(again.chapters())}
    except av.FFmpegError as error:
        raise InputError(f"cannot make {output} of {source}: {error.strerror}") from error
    if states_aspect:
        state_pixel_aspect(draft, size, Fraction(aspect))
    _check_what_was_kept(draft, output, meant)
    return Summary((first.width, first.height), size, done, encoder)


def _enlarged(
    upscaler: Upscaler, converter: Converter, encoder: Encoder, size: Size, first: Any, others: Iterable[Any]
) -> Generator[Any, None, None]:
    """Frames for the encoder, with the timing of those that they were made of."""
    timings: deque[tuple[int, int]] = deque()

    def frames() -> Iterator[Any]:
        for frame in itertools.chain([first], others):
            timings.append((frame.pts, frame.duration))
            yield frame

    yuv, is_even = converter.source.on_device(), first.width % 2 == first.height % 2 == 0
    stream: Callable[[Iterable[Array]], Generator[Array, None, None]] | None = None
    if (
        yuv
        and is_even
        and is_yuv420(first.format)
        and is_yuv420(encoder.pixel_format)
        and converter.source == converter.result
    ):
        stream = upscaler.whole_stream((first.width, first.height), YuvEnds(yuv, yuv), Target(size), False)
    with ExitStack() as stack:

        def held(stage: Generator[Any, None, None]) -> Iterator[Any]:
            return stack.enter_context(closing(stage))

        results: Iterator[Any]
        if stream:
            results = map(converter.from_yuv420, held(stream(map(converter.to_yuv420, frames()))))
        else:
            threads = min(usable_cores(), _MOST_CONVERTERS)
            on_threads = partial(in_order, threads=threads, ahead=threads)
            small = held(on_threads(converter.to_rgb, frames()))
            rgb = held(upscaler.stream(small, None, Target(size), converter.bits))
            results = held(on_threads(converter.from_rgb, rgb, nbytes=lambda pixels: pixels.nbytes))
        for result in results:
            result.pts, result.duration = timings.popleft()
            yield result


class _Writer:
    """The video stream of the output."""

    def __init__(
        self,
        output: Any,
        like: Any,
        first: Any,
        encoder: Encoder,
        converter: Converter,
        size: Size,
        name: Path,
    ) -> None:
        self._output, self._time_base, self._durations = output, like.time_base, dict[int, int]()
        self._problem = f"cannot write {encoder.name} of {size[0]}x{size[1]} pixels to {name}"
        rate = frame_rate(like)
        # AVI has a frame for every tick.
        is_coarse = output.format.name == "avi" or encoder.name == "mpeg2video"
        self._tick = 1 / rate if is_coarse else like.time_base
        if encoder.name == "mpeg4" and self._tick.denominator > _FINEST_TICK:
            self._tick = Fraction(1, 60_000)
        try:
            self._stream = stream = encoder.add_to(output, rate, size, self._tick)
        except ValueError:
            raise InputError(
                f"{name} cannot hold {encoder.name}; write a .mkv, or choose another codec"
            ) from None
        stream.metadata.update(lasting_tags(like.metadata))
        stream.disposition = like.disposition
        context = stream.codec_context
        context.colorspace, context.color_range = (
            converter.result.matrix_tag(first, size),
            converter.result.range,
        )
        context.color_primaries, context.color_trc = first.color_primaries, first.color_trc
        if like.sample_aspect_ratio:
            context.sample_aspect_ratio = like.sample_aspect_ratio
        if matrix := _display_matrix(first):
            stream.set_display_matrix(matrix)
        if output.format.name in ("mp4", "mov"):
            # A late start is stored in this unit, by default a millisecond.
            output.container_options["movie_timescale"] = str(_MOVIE_TICKS)
            if context.codec.canonical_name == "hevc":
                context.codec_tag = "hvc1"  # Apple's players take no other
        elif output.format.name == "avi":
            context.max_b_frames = 0  # AVI cannot say that frames were reordered, so they would play late
        self.properties = _properties(like, first, context)
        self._last_pts: int | None = None
        self._is_retimed, self._name = False, name

    def start(self) -> None:
        try:
            self._output.start_encoding()
        except av.FFmpegError as error:
            raise InputError(f"{self._problem}: {error.strerror}. Try a .mkv, or another codec") from error

    def write(self, frame: Any) -> Fraction:
        """None ends the stream. Returns the frame's time."""
        context, seconds = self._stream.codec_context, Fraction(0)
        if frame is not None:
            seconds = frame.pts * self._time_base
            pts = round(seconds / self._tick)
            if self._last_pts is not None:
                pts = max(pts, self._last_pts + 1)
            self._is_retimed |= abs(pts * self._tick - seconds) > Fraction(1, 1000)
            self._durations[pts] = max(round(frame.duration * self._time_base / self._tick), 1)
            frame.pts, frame.duration, frame.time_base = pts, self._durations[pts], self._tick
            frame.colorspace, frame.color_range = context.colorspace, context.color_range
            frame.color_primaries, frame.color_trc = context.color_primaries, context.color_trc
            self._last_pts = pts
        elif self._is_retimed:
            warn(f"{self._name} cannot hold uneven timestamps, so frames were moved; a .mkv or .mp4 can")
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._output.mux(packet)
        return seconds


def _display_matrix(frame: Any) -> list[int] | None:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    return None if matrix is None else np.frombuffer(bytes(matrix), np.int32).tolist()


def _properties(stream: Any, frame: Any, colours: Any) -> dict[str, object]:
    """Those that differ from what a player assumes, by their names in a warning."""
    found = {
        "rotation": frame.rotation,
        "pixel aspect": stream.sample_aspect_ratio not in (None, 1)
        and round(float(stream.sample_aspect_ratio), 2),
        "colour matrix": colours.colorspace != 2 and colours.colorspace,
        "colour range": colours.color_range == 2,
    }
    return {name: value for name, value in found.items() if value}


def _check_what_was_kept(draft: Path, output: Path, meant: dict[str, object]) -> None:
    """What survives depends on both the codec and the container, so the file itself is asked."""
    with open_video(draft) as container:
        stream = main_stream(container, output)
        frame = next(container.decode(stream), None)
        if frame is None:
            raise InputError(
                f"{output} would not play with this codec; write a .mkv, or choose another codec"
            )
        kept = _properties(stream, frame, frame) | {"chapters": len(container.chapters())}
    if lost := [name for name, value in meant.items() if value and not kept.get(name)]:
        warn(f"{output} cannot hold the video's {' and '.join(lost)}; h264 or hevc in a .mkv can")


def _warn_of_losses(first: Any, source: Path, output: Path) -> None:
    if first.interlaced_frame:
        warn(f"{source} is interlaced, and its fields are enlarged as one picture; deinterlace it first")
    if any(first.side_data.get(kind) is not None for kind in _HDR_SIDE_DATA):
        warn(f"{output} keeps the HDR curve and primaries, but not the mastering or scene metadata")
