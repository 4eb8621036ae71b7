"""What the user asks for, and which file types there are."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any, Literal, cast, get_args

from ..errors import InputError
from ..interpolation.schedule import Pace
from ..net import Net, loader_of, planner_of
from ..options import check_choice
from ..pictures.resize import Size
from ..upscaling.output_size import OutputSize
from ..upscaling.upscaler import Settings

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
Y4M = ".y4m"  # what a pipe carries
_READ_ONLY = (
    *(".3gp", ".asf", ".divx", ".dv", ".f4v", ".flv", ".m2ts", ".m2v", ".mpeg", ".mpg", ".mts", ".mxf"),
    *(".ogv", ".rm", ".rmvb", ".vob", ".wmv", Y4M),
)
# What each suffix that is read is written as, unless the user says. AVI cannot hold H.264's timestamps.
DEFAULT_SUFFIXES = {suffix: suffix for suffix in CONTAINERS} | dict.fromkeys((*_READ_ONLY, ".avi"), ".mkv")

# An interlaced frame gives one frame, or one for each of its two fields, or stays as it is.
Deinterlace = Literal["frames", "fields", "off"]
_TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,9}(?:\.\d*)?|\.\d+)", re.ASCII)


@dataclass(frozen=True)
class VideoSettings:
    pace: Pace | None = None  # None leaves the frames as many as they are
    output_size: OutputSize | None = None
    start: Fraction | None = None
    end: Fraction | None = None
    codec: str | None = None
    quality: int | None = None
    deinterlace: Deinterlace = "frames"

    def __post_init__(self) -> None:
        check_choice("deinterlace", self.deinterlace, get_args(Deinterlace))
        if not (isinstance(self.codec, str | None) and isinstance(self.quality, int | None)):
            raise InputError("codec must be a name, and quality a whole number.")
        if self.end is not None and self.end <= (self.start or 0):
            raise InputError("The end must come after the start.")


def seconds_of(time: float | Fraction | str | None, name: str) -> Fraction | None:
    """Takes seconds, M:SS or H:MM:SS, each perhaps with a fraction of a second."""
    if time is None:
        return None
    found = _TIME.fullmatch(f"{float(time):f}" if isinstance(time, float | Fraction) else str(time))
    if not found:
        raise InputError(f"{name} must be a time such as 90, 1:30 or 0:01:30.5, not {time!r}.")
    hours, minutes, seconds = (Fraction(part or 0) for part in found.groups())
    return 3600 * hours + 60 * minutes + seconds


@dataclass(frozen=True)
class Models:
    upscalers: tuple[tuple[Net, Settings], ...] = ()
    interpolator: Net | None = None

    @classmethod
    def of(cls, upscalers: Sequence[Net], settings: Settings, interpolator: Net | None) -> "Models":
        """What `settings` say about a model's values and blobs holds only for the first upscaler."""
        later = Settings(tile=settings.tile, tta=settings.tta, alpha=settings.alpha)
        return cls(tuple((net, later if n else settings) for n, net in enumerate(upscalers)), interpolator)

    @property
    def nets(self) -> list[Net]:
        return [*(net for net, _ in self.upscalers), *filter(None, [self.interpolator])]

    @property
    def first(self) -> Net:
        return self.nets[0]

    def close(self) -> None:
        for net in self.nets:
            net.close()

    def loader(self) -> Callable[[int | str | Net], "Models"]:
        """A picklable function that loads them anew: on a device, or beside the first, which is loaded."""
        return partial(_load, list(map(loader_of, self.nets)), [settings for _, settings in self.upscalers])

    def identity(self) -> str | None:
        """All that decides the models' results. Devices and tiles change only their rounding."""
        files = [planner_of(net).lazy_model.digest() for net in self.nets]
        if None in files:  # nobody can tell whether the code of a custom layer is still the same
            return None
        precisions = [_keyword_of(net, "precision") for net in self.nets]
        return repr([files, precisions, [replace(settings, tile=None) for _, settings in self.upscalers]])


def _keyword_of(net: Net, keyword: str) -> Any:
    """Returns the value that `Net.load` was given for a keyword."""
    return cast("partial[Net]", loader_of(net)).keywords[keyword]


def _load(loaders: list[Callable[..., Net]], settings: list[Settings], where: int | str | Net) -> Models:
    first = where if isinstance(where, Net) else loaders[0](device=where)
    nets = [first, *(load(device=_keyword_of(first, "device")) for load in loaders[1:])]
    return Models(tuple(zip(nets, settings, strict=False)), nets[-1] if len(nets) > len(settings) else None)


@dataclass(frozen=True)
class Summary:
    """What `process_video` made."""

    source_size: Size
    size: Size
    frames: int
    resumed: int  # so many of the frames had been made by an earlier run
    codec: str
    pixel_format: str
