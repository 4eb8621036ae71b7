"""Reading a video: what it holds, whether it is whole, and its frames."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from ..errors import InputError, warn
from ..overlap import in_order

_PACKETS_AHEAD = 4
_MOST_REPEATS = 2
# Later releases of PyAV take tags that are not UTF-8 unasked, and have no such keyword.
_LENIENT_TAGS = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
_USUAL_RATE = Fraction(25)  # FFmpeg's, for a stream that has none


def url_of(path: Path) -> str:
    """FFmpeg would take a name such as `a:b.mp4` for a protocol."""
    return f"file:{path.absolute()}"


def open_video(path: Path) -> Any:
    try:
        # A playlist under a video's name must not reach the network.
        return av.open(url_of(path), options={"protocol_whitelist": "file"}, **_LENIENT_TAGS)
    except av.FFmpegError as error:
        raise InputError(f"cannot read {path} as a video: {error.strerror}") from error


def main_stream(container: Any, path: Path) -> Any:
    """The first moving picture: a cover is a video stream too."""
    for stream in container.streams.video:
        if not stream.disposition & av.stream.Disposition.attached_pic:
            if stream.codec_context is None:
                raise InputError(f"PyAV has no decoder for the video in {path}")
            return stream
    raise InputError(f"{path} holds no video")


def frame_rate(stream: Any) -> Fraction:
    return Fraction(stream.guessed_rate or stream.average_rate or _USUAL_RATE)


def _damaged(path: Path, how: str) -> InputError:
    return InputError(
        f"{path} is damaged: {how.strip().rstrip('.')}. Repair it, or cut out the part that is whole"
    )


@contextmanager
def _logged_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Only while no codec has threads at work, as they would need the interpreter's lock to log."""
    level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture(local=False) as messages:
            yield messages
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips)


def count_frames(path: Path) -> int:
    """Reads the file without decoding, so that one that is cut short is refused before hours are spent."""
    count = end = 0
    with _logged_errors() as messages, open_video(path) as container:
        video, demuxer = main_stream(container, path), container.format.name
        try:
            for packet in container.demux():
                if packet.is_corrupt:
                    raise _damaged(path, f"some of it is missing after frame {count}")
                if packet.stream is video and packet.size and not packet.is_discard:
                    count, end = count + 1, packet.dts or 0
        except av.FFmpegError as error:
            raise _damaged(path, f"after frame {count}, {error.strerror}") from error
        # AVI's timestamps count its frames, and so does its header. The last few may be empty repeats.
        if demuxer == "avi" and (video.frames - end) * video.time_base * frame_rate(video) > _MOST_REPEATS:
            raise _damaged(path, f"it has only {count} of its frames")
    # These two demuxers go on past a hole or an early end, and only log it. MP4's logs trifles too.
    for _, origin, message in messages:
        if origin == demuxer and (demuxer.startswith("matroska") or "partial file" in message):
            raise _damaged(path, message)
    return count


def _decoder_of(stream: Any) -> Any:
    """WebM stores alpha beside the frames, where FFmpeg's own decoders do not look."""
    has_alpha = any((key.lower(), value) == ("alpha_mode", "1") for key, value in stream.metadata.items())
    if has_alpha and stream.name in _ALPHA_DECODERS:
        return av.CodecContext.create(_ALPHA_DECODERS[stream.name], "r")
    return stream.codec_context


def decoded(container: Any, stream: Any, path: Path) -> Generator[Any, None, None]:
    """The frames, each with a duration and a later timestamp than the last."""
    decoder = _decoder_of(stream)
    # With a thread for each frame, errors in the last frames come while draining, and PyAV drops those.
    decoder.thread_type = "SLICE"
    if decoder.name == "libdav1d":  # which has such threads of its own
        decoder.thread_count = 1
    usual = max(round(1 / frame_rate(stream) / stream.time_base), 1)
    count, last, is_retimed = 0, None, False

    def decode(packet: Any) -> Any:
        try:
            return decoder.decode(packet)
        except av.FFmpegError as error:
            return error

    with closing(in_order(decode, container.demux(stream), 1, _PACKETS_AHEAD)) as batches:
        for batch in batches:
            if isinstance(batch, av.FFmpegError):
                if not count and container.format.name == "mpegts":
                    continue  # a broadcast is recorded from between two key frames
                raise _damaged(path, f"frame {count + 1} cannot be decoded")
            for frame in batch:
                count += 1
                if frame.is_corrupt:
                    raise _damaged(path, f"parts of frame {count} are missing")
                # AVI stores only the order of decoding, from which FFmpeg guesses badly.
                pts = frame.dts if container.format.name == "avi" else frame.pts
                if pts is None:
                    pts = last[0] + last[1] if last else 0
                elif last and pts <= last[0]:
                    pts, is_retimed = last[0] + (1 if pts == last[0] else last[1]), True
                frame.pts, frame.duration = last = pts, frame.duration or usual
                yield frame
    if not count:
        raise _damaged(path, "no frame can be decoded")
    if is_retimed:
        warn(f"the timestamps of {path} repeat or run backwards, so some frames were moved later")
