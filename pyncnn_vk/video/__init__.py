"""Videos through models: a scan, segments and a join. Only this module and `settings` work without PyAV."""

import os
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from ..cluster import Cluster
from ..errors import InputError
from ..extras import require
from ..interpolation.schedule import pace_of
from ..net import Net
from ..pictures.picture import Numbers, Picture
from ..upscaling.alpha import Alpha
from ..upscaling.output_size import output_size_of
from ..upscaling.upscaler import Progress, Settings
from .settings import Deinterlace, Models, Summary, VideoSettings, seconds_of


def require_pyav() -> None:
    require("av", "video", "working on a video")


def process_video(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    upscale: Net | Sequence[Net] = (),
    interpolate: Net | None = None,
    times: int | None = None,
    fps: float | Fraction | str | None = None,
    start: float | str | None = None,
    end: float | str | None = None,
    scale: float | None = None,
    width: int | None = None,
    height: int | None = None,
    codec: str | None = None,
    quality: int | None = None,
    deinterlace: Deinterlace = "frames",
    tile: int | None = None,
    tta: bool = False,
    alpha: Alpha = "model",
    mean: Numbers | None = None,
    norm: Numbers | None = None,
    swap_rb: bool = False,
    blob: str | None = None,
    add_input: bool | None = None,
    ray: str | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Summary:
    """Does to a video what the commands `upscale` and `interpolate` do. A call that was cut short resumes.

    `interpolate` makes frames first: `times` as many, which is 2 by default, or `fps` a second. Each model of
    `upscale` then enlarges them in turn. The other keywords are the commands' options; `mean`, `norm`,
    `swap_rb`, `blob` and `add_input` describe the first upscaler. `ray` is "local" or a cluster's address.
    `progress` is called with the frames that are done and their expected count. "-" is a Y4M pipe.
    """
    upscalers = [upscale] if isinstance(upscale, Net) or not isinstance(upscale, Sequence) else list(upscale)
    nets = [*upscalers, *([] if interpolate is None else [interpolate])]
    if not nets or not all(isinstance(net, Net) for net in nets):
        raise InputError("upscale or interpolate must be given a Net, from Net.load.")
    if not all(isinstance(path, str | os.PathLike) for path in (source, output)):
        raise InputError(f"source and output must be paths, not {source!r:.80} and {output!r:.80}.")
    if progress is not None and not callable(progress):
        raise InputError(f"progress must be a function of two numbers, not {progress!r:.80}.")
    if interpolate is None and (times, fps) != (None, None):
        raise InputError("times and fps need a model to interpolate with.")
    if workers is not None and not (ray and isinstance(workers, int) and workers > 0):
        raise InputError("workers must be a whole number above 0, and needs ray.")
    values = Picture(mean=mean, norm=norm, swap_rb=swap_rb)
    models = Models.of(upscalers, Settings(None, tile, values, blob, tta, add_input, alpha), interpolate)
    settings = VideoSettings(
        pace=pace_of(times, fps) if interpolate else None,
        output_size=output_size_of(scale, width, height),
        start=seconds_of(start, "start"),
        end=seconds_of(end, "end"),
        codec=codec,
        quality=quality,
        deinterlace=deinterlace,
    )
    cluster = Cluster(ray, workers, "cpu" if nets[0].device == "cpu" else "vulkan") if ray else None
    require_pyav()
    from .job import run_job

    return run_job(Path(source), Path(output), models, settings, progress or (lambda *_: None), cluster)
