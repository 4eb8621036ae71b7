"""Upscaling video files, through PyAV. Only this module can be imported without it."""

from dataclasses import dataclass

# FFmpeg's muxer for each suffix that can be written.
CONTAINERS = {
    ".mkv": "matroska",
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".webm": "webm",
    ".avi": "avi",
    ".ts": "mpegts",
}
_READ_ONLY = (
    *(".3gp", ".asf", ".divx", ".dv", ".f4v", ".flv", ".m2ts", ".m2v", ".mpeg", ".mpg", ".mts", ".mxf"),
    *(".ogv", ".rm", ".rmvb", ".vob", ".wmv", ".y4m"),
)
# What each suffix that is read is written as, unless the user says. AVI cannot hold H.264's timestamps.
DEFAULT_SUFFIXES = {suffix: suffix for suffix in CONTAINERS} | dict.fromkeys((*_READ_ONLY, ".avi"), ".mkv")


@dataclass(frozen=True)
class Encoding:
    """What the user asked for."""

    codec: str | None = None
    quality: int | None = None
