"""More frames for an animated GIF, WebP or PNG."""

import itertools
from contextlib import closing
from dataclasses import replace
from fractions import Fraction

import numpy as np
from PIL import Image

from ..errors import warn
from ..ir import Array
from ..net import Net
from ..overlap import tagged
from ..pictures.files import Unpacked
from ..pictures.images import in_bytes
from .cuts import THUMBNAIL, is_cut
from .interpolator import Interpolator
from .schedule import Pace, Shown, Step, steps_of

_UNTIMED = 100  # viewers show a frame that has no duration for so many milliseconds
_SHORTEST_IN_A_GIF = Fraction(20, 1000)  # viewers treat a shorter frame as untimed


def durations_of(animation: Unpacked) -> list[Fraction]:
    """The seconds for which a viewer shows each frame."""
    milliseconds = animation.timing.milliseconds if animation.timing else [0]
    return [Fraction((n or _UNTIMED) / 1000).limit_denominator(0xFFFF) for n in milliseconds]


def interpolated(animation: Unpacked, net: Net, pace: Pace, is_gif: bool) -> Unpacked:
    """In an animation that loops, the last frame leads on to the first."""
    assert animation.timing
    durations = durations_of(animation)
    pace = pace.suited_to(1 / durations[0] if len(set(durations)) == 1 else None, Fraction(0))
    interpolator = Interpolator(net, pace.step)
    *starts, end = itertools.accumulate(durations, initial=Fraction(0))
    timed = list(zip(starts, durations, animation.frames, strict=True))
    if animation.timing.plays != 1:
        timed.append((end, durations[0], animation.frames[0]))
    frames: list[Shown[Array]] = []
    for time, duration, pixels in timed:
        before = frames[-1].picture if frames else pixels
        is_same = np.array_equal(before, pixels)
        cuts = not is_same and is_cut(_thumbnail(before), _thumbnail(pixels))
        frames.append(Shown(time, duration, before if is_same else pixels, cuts))
    steps = [step for step in steps_of(frames, pace) if step.time < end]
    if is_gif:
        steps = _slow_enough_for_a_gif(steps, pace, end)
    pairs = ((s, None if s.following is None else (s.source.picture, s.following, s.share)) for s in steps)
    with closing(tagged(interpolator.stream, pairs)) as results:
        pictures = [step.source.picture if made is None else made for step, made in results]
    if is_gif and pictures[0].shape[2] == 4:  # a GIF's pixel is clear or opaque
        opaque = pictures[0].dtype.type(np.iinfo(pictures[0].dtype).max)
        pictures = [np.dstack([x[..., :3], (x[..., 3] > opaque // 2) * opaque]) for x in pictures]
    times = [*(step.time for step in steps), end]
    milliseconds = tuple(float(1000 * (b - a)) for a, b in itertools.pairwise(times))
    return replace(animation, frames=pictures, timing=replace(animation.timing, milliseconds=milliseconds))


def _slow_enough_for_a_gif(steps: list[Step[Array]], pace: Pace, end: Fraction) -> list[Step[Array]]:
    """Leaves out the new frames that would make a viewer play the GIF slowly."""
    kept = steps[:1]
    for step in steps[1:]:
        is_original = not pace.fps and step.time == step.source.time
        until = end if pace.fps else step.source.time + step.source.duration
        if is_original or min(step.time - kept[-1].time, until - step.time) >= _SHORTEST_IN_A_GIF:
            kept.append(step)
    if len(kept) < len(steps):
        warn(
            f"a GIF plays at most 50 frames a second, so {len(steps) - len(kept)} frames were left out; "
            "WebP and PNG hold them all"
        )
    return kept


def _thumbnail(pixels: Array) -> Array:
    image = Image.fromarray(in_bytes(pixels))
    if image.mode == "RGBA":  # on grey, a shape of any colour shows, and what is hidden does not
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image)
    return np.asarray(image.convert("RGB").resize(THUMBNAIL, Image.Resampling.BILINEAR))
