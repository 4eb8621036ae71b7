"""Opens video files through PyAV, and reads their packets."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from ..errors import InputError
from .transport import PidChanges, View, pid_changes

# These formats have no list of their tracks, so one may first appear anywhere in the file.
_WITHOUT_A_HEADER = {"mpegts": {"scan_all_pmts": "1"}, "mpeg": {}, "flv": {}}
_WHOLE_FILE = {"probesize": str(1 << 62), "analyzeduration": str(1 << 62), "fflags": "+nobuffer"}

_log_lock = threading.RLock()  # FFmpeg has one log for the whole process


def url_of(path: Path) -> str:
    """Without the prefix, FFmpeg would take a name such as `a:b.mp4` for a protocol."""
    return f"file:{path.absolute()}"


def fraction(rational: Any) -> Fraction:
    """Turns PyAV's rational into Python's. One that is not known gives 0."""
    return Fraction(rational.numerator, rational.denominator) if rational else Fraction(0)


def open_file(
    path: Path, file_format: str | None = None, changes: PidChanges | None = None, **options: str
) -> Any:
    """A very short file needs its format named, as FFmpeg may not recognise it."""
    # A playlist under a video's name must not reach the network.
    options = {"protocol_whitelist": "file", **options}

    def opened(**keywords: Any) -> Any:
        file = View(path, changes) if changes else url_of(path)
        return av.open(file, "r", format=file_format, options=options, **keywords)

    try:
        return opened()
    except UnicodeDecodeError:  # a tag is not UTF-8
        return opened(metadata_errors="replace")


@dataclass(frozen=True)
class Source:
    """A video file, opened in the same way for every pass over it, so that each sees the same packets."""

    path: Path
    name: str  # for messages
    probing: tuple[tuple[str, str], ...] = ()  # options that make FFmpeg look at the whole file first
    changes: PidChanges | None = None

    @classmethod
    def at(cls, path: Path, name: str) -> "Source":
        """FFmpeg looks for tracks in a file's first seconds, which is enough unless one appears later."""
        plain = cls(path.absolute(), name)
        with plain.open() as container:
            demuxer, tracks = container.format.name, _descriptions(container)
        if demuxer not in _WITHOUT_A_HEADER:
            return plain
        thorough = replace(plain, probing=tuple((_WITHOUT_A_HEADER[demuxer] | _WHOLE_FILE).items()))
        if demuxer == "mpegts" and (changes := pid_changes(path, name)):
            return replace(thorough, changes=changes)
        with thorough.open() as container:
            return plain if _descriptions(container) == tracks else thorough

    def open(self) -> Any:
        try:
            container = open_file(self.path, None, self.changes, **dict(self.probing))
            # FFmpeg would guess a missing time from later packets, which may be of the next clip's clock.
            container.flags &= ~av.container.Flags.gen_pts.value
            if self.probing:  # the search kept none of the packets that it read
                container.seek(0, unsupported_byte_offset=True)
        except av.FFmpegError as error:
            raise InputError(f"cannot read {self.name} as a video: {error.strerror}") from error
        return container


def _descriptions(container: Any) -> list[tuple[str, bool]]:
    """Each stream's type, and whether its format is known."""
    return [(x.type, bool(getattr(x.codec_context, "format", None))) for x in container.streams]


def packets_of(container: Any, errors: list[str] | None = None) -> Iterator[tuple[int, Any]]:
    """Numbers the packets in the order of the file. Data that cannot be read ends them, as in ffmpeg."""
    try:
        yield from enumerate(packet for packet in container.demux() if packet.size)
    except (OSError, MemoryError):  # the fault is the disk's or the machine's, and may pass
        raise
    except av.FFmpegError as error:
        if errors is not None:
            errors.append(error.strerror)
    except IndexError:  # PyAV raises this at the end of a file in which a stream appeared
        pass


def codec_of(stream: Any) -> str:
    """FFmpeg's name for a stream's codec, or "" if it has no decoder."""
    return str(stream.codec_context.codec.canonical_name) if stream.codec_context else ""


def has_no_header(container: Any) -> bool:
    return container.format.name in _WITHOUT_A_HEADER


def may_leap(container: Any) -> bool:
    """Whether the format allows its clock to break, as those of broadcasts and DVDs do."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


def is_cover(stream: Any) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


@contextmanager
def logged(level: int) -> Iterator[list[tuple[int, str, str]]]:
    """Collects FFmpeg's messages, each with its level and the name of its origin."""
    with _log_lock:
        before, skips = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(level)
        av.logging.set_skip_repeated(False)
        try:
            with av.logging.Capture(local=False) as messages:
                yield messages
        finally:
            av.logging.set_level(before)
            av.logging.set_skip_repeated(skips)
