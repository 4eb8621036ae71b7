"""Specifies the output video: its frames' times, size and colours, which are the same on every worker."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from ..errors import InputError, warn
from ..interpolation.interpolator import Interpolator
from ..interpolation.schedule import Pace
from ..upscaling.chain import Chain
from ..upscaling.output_size import OutputSize
from ..upscaling.upscaler import Upscaler
from .canvas import Canvas
from .looks import UNUSABLE_MATRICES, Look
from .reading import Timed, deinterlaced, shown
from .rendering import Order, Renderer, orders_of
from .sampling import Tags
from .scan import Scan
from .segments import SEGMENT_FRAMES
from .settings import Models, VideoSettings

_HDR_TRANSFERS = {16, 18}  # PQ and HLG, by the numbers of ITU-T H.273
_MOST_OVERHANG = 0.1  # seconds by which the last frame may outlast the end that the user chose
_ROUNDING = Fraction(1, 2000)  # Matroska's times may be this much earlier than the true ones


@dataclass(frozen=True)
class OutputSpec:
    settings: VideoSettings
    looks: Sequence[Look]  # how the source's frames are stored
    tags: Tags
    canvas: Canvas
    pace: Pace
    rate: Fraction
    first: Fraction  # the time of the first frame
    end: Fraction | None  # the source's frames from this time on are left out

    @classmethod
    def of(
        cls,
        settings: VideoSettings,
        looks: Sequence[Look],
        tags: Tags,
        rate: Fraction,
        is_even: bool,
        first: Fraction,
    ) -> "OutputSpec":
        if settings.deinterlace == "fields" and tags.is_interlaced:
            rate, is_even = 2 * rate, False  # not every frame need be interlaced
        pace = (settings.pace or Pace()).suited_to(rate if is_even else None, first)
        if len({x in _HDR_TRANSFERS and x for x in tags.transfers}) > 1:
            warn("the video changes between HDR and SDR midway, and all of it is marked like its start")
        if lost := " and ".join(tags.hdr.dynamic):
            warn(f"the video keeps its HDR curve and mastering metadata, but loses the metadata of {lost}")
        end = settings.end and settings.end - _ROUNDING
        return cls(
            settings, looks, tags, Canvas.around(looks), pace, pace.fps or rate * pace.times, first, end
        )

    @classmethod
    def for_file(cls, scan: Scan, settings: VideoSettings) -> "OutputSpec":
        # A user who names the end knows what is there.
        scan.damage.check(scan.source.name, cadence := scan.cadence, is_accepted=settings.end is not None)
        start = math.ceil(((settings.start or 0) - _ROUNDING) / cadence.tick)
        # The frame that shows at the start is the first, unless another begins within a frame's time.
        index = int(np.searchsorted(cadence.shown, start))
        if start * cadence.tick >= cadence.end or (settings.end and cadence.start >= settings.end):
            span = f"{float(cadence.start):.2f} to {float(cadence.end):.2f}"
            raise InputError(
                f"{scan.source.name} has frames from {span} s, and none between the start and the end"
            )
        is_late = (
            index == len(cadence.shown) or (cadence.shown[index] - start) * cadence.tick > 1 / cadence.rate
        )
        is_late = is_late or (
            settings.end is not None and cadence.shown[index] * cadence.tick >= settings.end
        )
        first = (start if is_late and index else int(cadence.shown[index])) * cadence.tick
        looks = _looks_between(scan, first, settings.end)
        _check_colours(scan.source.name, looks, scan.tags)
        return cls.of(settings, looks, scan.tags, cadence.rate, cadence.is_even, first)

    def result(self, models: Models) -> Look:
        """A look with the result's size and pixel aspect, for an encoder to complete."""
        output_size, chain, size = self.settings.output_size, _chain_of(models), self.canvas.size
        if output_size and self.tags.rotation % 180 == 90:  # the user means the sides as a player shows them
            turned = output_size.size and (output_size.size[1], output_size.size[0])
            output_size = OutputSize(turned, output_size.height, output_size.width, scale=output_size.scale)
        size = (
            chain.result_size(*size, output_size) if chain else output_size.of(*size) if output_size else size
        )
        aspect = self.canvas.aspect_at(size) if output_size and output_size.size else self.canvas.aspect
        return replace(self.looks[0], size=size, aspect=aspect)

    def renderer(self, models: Models, result: Look) -> Renderer:
        interpolator = Interpolator(models.interpolator, self.pace.step) if models.interpolator else None
        return Renderer(interpolator, _chain_of(models), self.canvas, result, self.tags.is_transparent)

    def orders(self, frames: Iterable[Timed]) -> Iterator[Order]:
        frames = map(self._ending_in_time, self._in_range(deinterlaced(frames, self.settings.deinterlace)))
        return orders_of(shown(frames, finds_cuts=self.pace != Pace(origin=self.pace.origin)), self.pace)

    def _in_range(self, frames: Iterable[Timed]) -> Iterator[Timed]:
        """A frame that began before the start and still shows then is moved up to it."""
        held = None
        for timed in frames:
            if timed.time < self.first - _ROUNDING:
                held = timed
                continue
            if held and timed.time > self.first + _ROUNDING:
                yield replace(held, time=self.first, duration=timed.time - self.first)
            held = None
            if self.end and timed.time >= self.end:
                return
            yield timed
        if held:
            yield replace(
                held, time=self.first, duration=max(held.time + held.duration - self.first, _ROUNDING)
            )

    def _ending_in_time(self, timed: Timed) -> Timed:
        """Shortens a frame that outlasts the chosen end. In a screen recording, one may show for minutes."""
        if self.settings.end and timed.time + timed.duration > self.settings.end + _MOST_OVERHANG:
            return replace(timed, duration=max(self.settings.end - timed.time, _ROUNDING))
        return timed

    def segments(self, scan: Scan) -> tuple[list[Fraction], int]:
        """The times at which the second and later segments begin, and how many frames are expected in all."""
        cadence = scan.cadence
        last = min(cadence.end, self.end or math.inf)
        if self.pace.fps:
            count = max(math.ceil((last - self.first) * self.pace.fps), 1)
            return [
                self.first + n / self.pace.fps for n in range(SEGMENT_FRAMES, count, SEGMENT_FRAMES)
            ], count
        ticks = cadence.shown[
            (cadence.shown > int(self.first / cadence.tick))
            & (cadence.shown < math.ceil(last / cadence.tick))
        ]
        each = round(self.rate / cadence.rate)
        step = max(SEGMENT_FRAMES // each, 1)
        return [int(n) * cadence.tick for n in ticks[step - 1 :: step]], each * (len(ticks) + 1)


def _chain_of(models: Models) -> Chain | None:
    return Chain([Upscaler(*each) for each in models.upscalers]) if models.upscalers else None


def _check_colours(name: object, looks: Sequence[Look], tags: Tags) -> None:
    """Refuses colours that cannot be turned into the RGB that a model needs."""
    if tags.hdr.needs_dolby_vision:
        raise InputError(
            f"{name} is Dolby Vision of profile 5, whose colours would come out wrong. "
            "Convert it to HDR10 first, with ffmpeg's libplacebo filter"
        )
    for look in looks:
        if matrix := UNUSABLE_MATRICES.get(look.matrix):
            raise InputError(
                f"the colours of {name} are stored in {matrix}, which cannot be read. "
                "Convert them to BT.709 or BT.2020 first, with ffmpeg's zscale or libplacebo filter"
            )


def _looks_between(scan: Scan, first: Fraction, end: Fraction | None) -> list[Look]:
    cadence = scan.cadence
    reached = np.maximum.accumulate(cadence.times)
    times = [int(reached[number]) * cadence.tick for number, _ in scan.looks]
    within = [look for (_, look), time in zip(scan.looks, times, strict=True) if time < (end or math.inf)]
    ended = sum(time <= first for time in times[1:]) if reached[-1] >= 0 else 0
    return list(dict.fromkeys(within[ended:] or within[-1:] or [scan.looks[0][1]]))
