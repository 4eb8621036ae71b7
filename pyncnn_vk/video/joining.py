"""Joins the segments and the other tracks into the result, after rehearsing that before the work."""

import heapq
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from operator import itemgetter
from pathlib import Path
from typing import Any

import av
import numpy as np

from ..errors import InputError, warn
from . import matroska
from .carrying import (
    COPY,
    Way,
    add_carrier,
    carried,
    copy_keeps_time,
    header_takes,
    lasting_tags,
    needs_encoding,
    ways_for,
)
from .colours import Converter
from .encoders import Encoder
from .files import fraction, open_file, url_of
from .hdr import Hdr
from .looks import FULL, RGB, UNSPECIFIED, Look, has_alpha
from .sampling import immersive_kinds
from .scan import Scan
from .segments import Segment, SegmentWriter
from .sound import SoundCodec
from .stamping import Frames, Segments
from .subtitles import TEXT_CODECS, TextEncoder, caption_decoder, caption_lines
from .timeline import Window
from .tracks import Track
from .work_folder import WorkFolder

_MOVIE_TICKS = 120_000  # a second has so many, which the usual frame rates divide
_REHEARSED_PACKETS = 64  # a rehearsal converts only so many, as a converter copes with whatever follows
_STAND_IN = -1  # the number of the segment with which the join is rehearsed


class Joiner:
    """Writes the result, which its constructor rehearses. `scan` is None for a pipe."""

    def __init__(
        self, scan: Scan | None, encoder: Encoder, window: Window, folder: WorkFolder, name: Path
    ) -> None:
        self._scan, self._encoder, self._window = scan, encoder, window
        self._folder, self._name = folder, name
        stand_in = self._stand_in()
        if scan is None:
            self._routes: list[tuple[Track, Way]] = []
            self._write(None, lambda: [stand_in], [])
            return
        with scan.source.open() as source:
            tracks = [x for x in scan.tracks if x.packets or x.kind in ("attachment", "subtitle")]
            tracks = [x for x in tracks if not _is_made_again(source.streams[x.streams[0]])]

            def route(track: Track, is_thorough: bool) -> tuple[Track, Way] | None:
                ways = ways_for(track, encoder.muxer, window)
                routes = (
                    (track, way)
                    for way in ways
                    if header_takes(source, track, way, encoder.muxer, window)
                    and (way != COPY or copy_keeps_time(scan, track, encoder.muxer))
                )
                return next((x for x in routes if not is_thorough or self._goes_through(stand_in, [x])), None)

            routes = [route(track, False) for track in tracks]
            if not self._goes_through(stand_in, list(filter(None, routes))):  # so each is tried by itself
                routes = [route(track, True) for track in tracks]
                self._write(None, lambda: [stand_in], list(filter(None, routes)))
        self._routes = list(filter(None, routes))
        for track, found in zip(tracks, routes, strict=True):
            self._announce(track, found and found[1])

    def _stand_in(self) -> Segment:
        """Encodes one black frame, which shows that the encoder works and that its result can be read."""
        look, path = self._encoder.look, self._folder.file_of(_STAND_IN)
        black = Look(look.size, "rgb24", RGB, FULL)
        converter = Converter(black, look, look.size, keeps_alpha=False)
        pixels = np.zeros((*look.size[::-1], 3), np.uint16 if converter.bits > 8 else np.uint8)
        origin, writer = Fraction(self._window.origin), SegmentWriter(self._encoder, path, _STAND_IN)
        writer.write(converter.from_rgb(pixels), origin, origin + 1 / self._encoder.rate)
        segment = writer.finish()
        with suppress(av.InvalidDataError, EOFError), open_file(path, self._encoder.muxer) as container:
            if any(x.codec_context and x.codec_context.format for x in container.streams.video):
                return segment
        raise InputError(
            f"{self._name} would not play with this codec; write a .mkv, or choose another codec"
        )

    def _goes_through(self, stand_in: Segment, routes: Sequence[tuple[Track, Way]]) -> bool:
        try:
            self._write(None, lambda: [stand_in], routes)
        except (OSError, MemoryError):
            raise
        except (av.FFmpegError, ValueError):
            return False
        return True

    def _announce(self, track: Track, way: Way | None) -> None:
        what = f"{track.kind} track {track.streams[0]} ({track.codec or 'of an unknown kind'})"
        codec = way.name if isinstance(way, SoundCodec) else way
        if way is None:
            warn(f"{self._name} cannot hold {what}, which is left out")
        elif isinstance(way, SoundCodec) and needs_encoding(track, self._encoder.muxer, self._window):
            if av.Codec(way.name, "w").lossy:
                warn(f"{what} has gaps or changes that rule out a copy, so it was converted to {codec}")
        elif way != COPY:
            warn(f"{self._name} cannot hold {what} as it is, so it was converted to {codec}")
        if isinstance(way, SoundCodec):
            channels = [
                av.AudioLayout(x).nb_channels for x in (way.layout, *(x.layout for x in track.formats))
            ]
            if channels[0] < max(channels):
                warn(f"{what} was mixed down to {way.layout}; a .mkv keeps all its channels")

    def join(self, numbers: Sequence[int]) -> int:
        """Writes the folder's draft, and returns how many frames it has."""
        draft, encoder = self._folder.draft, self._encoder

        def segments() -> Iterator[Segment]:
            return (segment for segment in map(self._folder.record_of, numbers) if segment.times)

        count, chapters = self._write(draft, segments, self._routes)
        if self._needs_restating():
            matroska.state(draft, encoder.look.size, encoder.look.aspect, encoder.tags.hdr)
        _check_what_was_kept(draft, encoder, chapters, self._name)
        return count

    def _needs_restating(self) -> bool:
        encoder = self._encoder
        return encoder.muxer in ("matroska", "webm") and bool(encoder.look.aspect != 1 or encoder.tags.hdr)

    def _write(
        self, path: Path | None, segments: Segments, routes: Sequence[tuple[Track, Way]]
    ) -> tuple[int, int]:
        """Returns the counts of frames and chapters. With no path, it is a rehearsal."""
        scan, muxer, window = self._scan, self._encoder.muxer, self._window
        frames = Frames(
            segments, self._encoder, window, scan.cadence.tick if scan else 1 / self._encoder.rate
        )
        with ExitStack() as stack:
            source = stack.enter_context(scan.source.open()) if scan else None
            output = stack.enter_context(av.open(url_of(path) if path else os.devnull, "w", format=muxer))
            if muxer in ("mp4", "mov"):  # a late start is stored in this unit, by default a millisecond
                output.container_options["movie_timescale"] = str(_MOVIE_TICKS)
            elif (
                muxer != "mpegts"
            ):  # sound starts just before zero, for which all timestamps would be shifted
                output.container_options["avoid_negative_ts"] = "disabled"
            with open_file(self._folder.file_of(frames.first_segment), muxer) as first:
                video = self._add_video(output, first.streams.video[0], frames.tick)
            chapters = []
            if scan and source:
                like = source.streams[scan.streams[0]]
                video.metadata.update(lasting_tags(like.metadata))
                video.disposition = like.disposition
                output.metadata.update(lasting_tags(source.metadata))
                chapters = _moved_chapters(
                    source.chapters(), scan.cadence.eras[0].offset - window.origin, window.length
                )
                output.set_chapters(chapters)
            if self._needs_restating():
                matroska.make_room(video.metadata)
            # Matroska's muxer wants the attachments after all tracks.
            routes = sorted(routes, key=lambda route: route[0].kind == "attachment" or route[0].is_cover)
            feeds = [self._captions(output, segments, frames.end)] if frames.has_captions else []
            added = [(track, add_carrier(output, source, track, way, window)) for track, way in routes]
            carriers = [(track, carrier) for track, carrier in added if carrier]
            output.start_encoding()
            feeds.append(stack.enter_context(closing(frames.packets(video, self._folder, self._name))))
            if scan:
                feeds.append(carried(scan, carriers, window, math.inf if path else _REHEARSED_PACKETS, stack))
            for _, packet in heapq.merge(*feeds, key=itemgetter(0)):
                output.mux(packet)
        for track, carrier in carriers:
            if path and isinstance(carrier, TextEncoder) and carrier.lost:
                warn(f"{carrier.lost} line(s) of subtitle track {track.streams[0]} are damaged, and left out")
        return len(frames.times), len(chapters)

    def _add_video(self, output: Any, template: Any, tick: Fraction) -> Any:
        encoder = self._encoder
        stream = output.add_stream_from_template(template, opaque=True)
        stream.time_base, context = tick, stream.codec_context
        context.framerate, context.sample_aspect_ratio = encoder.rate, encoder.look.aspect
        encoder.tag(context)
        if encoder.muxer in ("mp4", "mov", "avi"):  # the tag tells one kind of ProRes or HEVC from another
            context.codec_tag = template.codec_context.codec_tag
        if encoder.tags.display_matrix:
            stream.set_display_matrix(encoder.tags.display_matrix)
        if encoder.name.startswith("libvpx") and has_alpha(encoder.look.format):
            stream.metadata["alpha_mode"] = "1"
        return stream

    def _captions(self, output: Any, segments: Segments, end: float) -> Iterator[tuple[float, Any]]:
        """Closed captions that the codec cannot hold become subtitles. Many streams carry only empty ones."""
        origin = self._window.origin

        def lines(decoder: Any) -> Iterator[tuple[Any, float, float]]:
            captions = ((time - origin, data) for segment in segments() for time, data in segment.captions)
            return caption_lines(decoder, captions, end)

        if not next(lines(caption_decoder()), None):
            return iter(())
        if self._encoder.muxer not in TEXT_CODECS:
            warn(f"{self._name} cannot hold the closed captions with this codec; h264 or hevc can")
            return iter(())
        warn(f"{self._encoder.name} cannot hold the closed captions here, so they became subtitles")
        text = TextEncoder(output, decoder := caption_decoder(), TEXT_CODECS[self._encoder.muxer], end)
        text.stream.metadata["title"] = "Closed captions"

        def packets() -> Iterator[tuple[float, Any]]:
            made = (packet for line in lines(decoder) for packet in text.encoded(*line))
            for packet in itertools.chain(made, text.finish()):
                packet.stream = text.stream
                yield float(packet.pts * packet.time_base), packet

        return packets()


def _is_made_again(stream: Any) -> bool:
    """MP4's chapters and timecode are tracks too, which the muxer makes from the chapters and the tags."""
    return bool(stream.type == "data" and (stream.name == "bin_data" or "timecode" in stream.metadata))


def _moved_chapters(chapters: list[dict[str, Any]], offset: float, length: float) -> list[dict[str, Any]]:
    moved = []
    for chapter in chapters:
        unit = float(fraction(chapter["time_base"]))
        start, end = (min(max(chapter[side] * unit + offset, 0), length) for side in ("start", "end"))
        if start < end or (0 < start < length):
            moved.append(chapter | {"start": round(start / unit), "end": round(end / unit)})
    return moved


def _check_what_was_kept(draft: Path, encoder: Encoder, chapters: int, name: Path) -> None:
    """What survives depends on both the codec and the container, so the file itself is asked."""
    look, tags = encoder.look, encoder.tags
    with open_file(draft, encoder.muxer) as container:
        stream = container.streams.video[0]
        frame = next(container.decode(stream))
        hdr = Hdr().completed_by(frame)
        is_lost = {
            "rotation": tags.rotation and not frame.rotation,
            "pixel aspect": look.aspect != 1 and fraction(stream.sample_aspect_ratio) in (0, 1),
            "colour matrix": look.matrix not in (RGB, UNSPECIFIED) and frame.colorspace == UNSPECIFIED,
            "colour range": look.range == FULL and look.matrix != RGB and frame.color_range != FULL,
            "HDR mastering metadata": tags.hdr and not hdr,
            "chapters": chapters and not container.chapters(),
        }
        if kinds := " or ".join(x for x in tags.immersive if x not in immersive_kinds(frame)):
            warn(f"{name} is no longer marked as a {kinds} video, so a player shows its frames flat")
    if lost := [what for what, is_so in is_lost.items() if is_so]:
        warn(f"{name} cannot hold the video's {' and '.join(lost)}; h264 or hevc in a .mkv can")
