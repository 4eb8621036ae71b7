"""The options that `upscale` and `interpolate` share."""

from typing import Annotated, cast

from pyncnn_vk.cli.parameters import Option
from pyncnn_vk.interpolation.schedule import Pace
from pyncnn_vk.upscaling.output_size import OutputSize
from pyncnn_vk.video.settings import Deinterlace, VideoSettings, seconds_of

Times = Annotated[int | None, Option(metavar="N", help="Interpolate to N times the frames. Default: 2.")]
Fps = Annotated[
    str | None, Option(metavar="R", help="Interpolate to R frames a second, such as 60 or 60000/1001.")
]
Start = Annotated[str | None, Option(metavar="T", help="For video: begin here, in seconds or H:MM:SS.")]
End = Annotated[str | None, Option(metavar="T", help="For video: stop here.")]
Width = Annotated[int | None, Option(metavar="N", help="The result's width. By itself, it keeps the shape.")]
Height = Annotated[int | None, Option(metavar="N", help="The result's height, likewise.")]
Codec = Annotated[
    str | None,
    Option(metavar="NAME", help="For video: h264, hevc, av1, vp9, ffv1, prores or FFmpeg's name."),
]
Quality = Annotated[
    int | None, Option(metavar="CRF", help="For video: lower is better and larger. h264 has 18.")
]
Deinterlacing = Annotated[str, Option(help="For interlaced video: frames, fields (twice the rate) or off.")]


def settings_from(
    pace: Pace | None,
    output_size: OutputSize | None,
    start: str | None,
    end: str | None,
    codec: str | None,
    quality: int | None,
    deinterlace: str,
) -> VideoSettings:
    first, last = seconds_of(start, "--start"), seconds_of(end, "--end")
    return VideoSettings(pace, output_size, first, last, codec, quality, cast(Deinterlace, deinterlace))
