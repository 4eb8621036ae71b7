"""`pyncnn-vk upscale`."""

from pathlib import Path
from typing import Annotated, cast

import click

from pyncnn_vk.cli import options, video_options
from pyncnn_vk.cli.batch.folders import FolderOptions, Overwrite, SkipExisting, options_in_results
from pyncnn_vk.cli.enhancing import enhance
from pyncnn_vk.cli.parameters import Argument, Option
from pyncnn_vk.cli.scaling import scaling_from
from pyncnn_vk.errors import InputError
from pyncnn_vk.interpolation.schedule import pace_of
from pyncnn_vk.upscaling.alpha import Alpha
from pyncnn_vk.upscaling.output_size import output_size_of
from pyncnn_vk.upscaling.upscaler import Settings
from pyncnn_vk.video.settings import Models


def upscale(
    context: click.Context,
    model: options.Model,
    source: Annotated[
        Path, Argument(metavar="INPUT", help="A picture, a video, a folder, or - for standard input.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="A file, a folder to write into, or -.")],
    scale: Annotated[
        float | None,
        Option(metavar="S", help="Resize the result to S times the input. Default: the model's own."),
    ] = None,
    width: video_options.Width = None,
    height: video_options.Height = None,
    then: Annotated[
        list[str] | None, Option(metavar="MODEL", help="Then go through this model too; repeatable.")
    ] = None,
    tile: Annotated[
        int | None,
        Option(min=1, metavar="N", help="A tile's side in input pixels. Default: from free memory."),
    ] = None,
    tta: Annotated[bool, Option("--tta", help="Average over eight flips and turns.")] = False,
    add_input: Annotated[
        bool | None, Option(help="The model gives only a correction. Default: flat pictures tell.")
    ] = None,
    alpha: Annotated[
        str, Option(help="What enlarges alpha: model or bicubic; or data, if it is no transparency.")
    ] = "model",
    interpolate: Annotated[
        str | None, Option(metavar="MODEL", help="First give a video more frames, with this model.")
    ] = None,
    times: video_options.Times = None,
    fps: video_options.Fps = None,
    start: video_options.Start = None,
    end: video_options.End = None,
    codec: video_options.Codec = None,
    quality: video_options.Quality = None,
    deinterlace: video_options.Deinterlacing = "frames",
    file_format: options.Format = None,
    overwrite: Overwrite = False,
    skip_existing: SkipExisting = False,
    ray: options.Ray = None,
    workers: options.Workers = None,
    mean: options.Mean = None,
    norm: options.Norm = None,
    bgr: options.Bgr = False,
    blob: Annotated[
        str | None, Option(metavar="NAME", help="The result, if the model has several outputs.")
    ] = None,
    weights: options.Weights = None,
    allow_unused_weights: options.AllowUnusedWeights = False,
    tune: options.Tune = False,
    device: options.DeviceName = "auto",
    precision: options.PrecisionName = "auto",
    storage: options.StorageName = "buffer",
) -> None:
    """Enlarge a picture, a video, or a folder of them, with a super-resolution model.

    The scale comes from the model. Large pictures go through in overlapping tiles. Transparency, animation,
    depth and metadata are kept, and so are a video's sound and subtitles. A rerun on a folder skips the
    files that are done, and one on a video goes on from where it was.

    \b
    Examples:
      pyncnn-vk upscale bundled:upscale2x.param photo.jpg -o large.png
      pyncnn-vk upscale model.param film.mkv -o large.mkv --codec hevc
      pyncnn-vk upscale denoise.param dvd.vob -o hd.mkv --then x4.param --height 1080 --interpolate rife-v4.6
      pyncnn-vk upscale model-x4.param photos -o large --scale 2 --format jpg
      pyncnn-vk upscale model.param - -o - --format webp < photo.jpg > large.webp
    """
    if interpolate is None and (times, fps) != (None, None):
        raise InputError("--times and --fps need --interpolate MODEL")
    pace = None if interpolate is None else pace_of(times, fps)
    output_size = output_size_of(scale, width, height)
    settings = video_options.settings_from(pace, output_size, start, end, codec, quality, deinterlace)
    first = Settings(None, tile, scaling_from(mean, norm, bgr), blob, tta, add_input, cast(Alpha, alpha))
    folder = FolderOptions(
        file_format, ray, workers, device, overwrite, skip_existing, options_in_results(context)
    )
    later = [options.model_path(name) for name in then or ()]
    between = [] if interpolate is None else [options.model_path(interpolate)]
    files = options.model_files(model, weights)
    files += [file for path in later + between for file in options.model_files(path, None)]

    def load(name: str) -> Models:
        nets = [
            options.load_net(path, own_weights, name, precision, storage, allow_unused_weights, tune)
            for path, own_weights in [(model, weights), *((path, None) for path in later + between)]
        ]
        return Models.of(nets[: 1 + len(later)], first, nets[-1] if between else None)

    enhance(options.input_path(source), output, load, files, settings, folder, takes_stills=True)
