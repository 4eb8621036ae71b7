"""`pyncnn-vk interpolate`."""

from pathlib import Path
from typing import Annotated

import click

from pyncnn_vk.cli import options, video_options
from pyncnn_vk.cli.batch.folders import FolderOptions, Overwrite, SkipExisting, options_in_results
from pyncnn_vk.cli.enhancing import enhance
from pyncnn_vk.cli.parameters import Argument, Option
from pyncnn_vk.interpolation.schedule import pace_of
from pyncnn_vk.upscaling.output_size import output_size_of
from pyncnn_vk.video.settings import Models


def interpolate(
    context: click.Context,
    model: options.Model,
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="A video, an animation, a folder, or - for standard input."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="A file, a folder to write into, or -.")],
    times: video_options.Times = None,
    fps: video_options.Fps = None,
    start: video_options.Start = None,
    end: video_options.End = None,
    width: video_options.Width = None,
    height: video_options.Height = None,
    codec: video_options.Codec = None,
    quality: video_options.Quality = None,
    deinterlace: video_options.Deinterlacing = "frames",
    file_format: options.Format = None,
    overwrite: Overwrite = False,
    skip_existing: SkipExisting = False,
    ray: options.Ray = None,
    workers: options.Workers = None,
    weights: options.Weights = None,
    allow_unused_weights: options.AllowUnusedWeights = False,
    tune: options.Tune = False,
    device: options.DeviceName = "auto",
    precision: options.PrecisionName = "auto",
    storage: options.StorageName = "buffer",
) -> None:
    """Give a video or an animation more frames, with a model such as RIFE 4 or IFRNet.

    The source's own frames stay as they are, and so do its length and its sound. No frame blends two scenes.
    If a run is cut short, the same command goes on from where it was.

    \b
    Examples:
      pyncnn-vk interpolate rife-v4.6 film.mkv -o smooth.mkv
      pyncnn-vk interpolate flownet.param film.mp4 -o smooth.mp4 --fps 60
      pyncnn-vk interpolate flownet.param dance.gif -o smooth.webp --times 4
    """
    settings = video_options.settings_from(
        pace_of(times, fps), output_size_of(None, width, height), start, end, codec, quality, deinterlace
    )
    folder = FolderOptions(
        file_format, ray, workers, device, overwrite, skip_existing, options_in_results(context)
    )

    def load(name: str) -> Models:
        net = options.load_net(model, weights, name, precision, storage, allow_unused_weights, tune)
        return Models(interpolator=net)

    enhance(
        options.input_path(source),
        output,
        load,
        options.model_files(model, weights),
        settings,
        folder,
        takes_stills=False,
    )
