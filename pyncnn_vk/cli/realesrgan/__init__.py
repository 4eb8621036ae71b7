"""`pyncnn-vk-realesrgan`: the command line of realesrgan-ncnn-vulkan, and of Upscayl's fork of it."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from pyncnn_vk.backends.devices import open_ahead
from pyncnn_vk.cli.realesrgan.messages import show_warning
from pyncnn_vk.cli.terminal import complain, prepare_streams
from pyncnn_vk.errors import Error, InputError

_USUAL_MODEL = "realesr-animevideov3"
_REFUSED = 255  # the original's exit status for a bad argument


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise InputError(message)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="pyncnn-vk-realesrgan", description="Takes the place of realesrgan-ncnn-vulkan.")
    add = parser.add_argument
    add("-i", dest="source", type=Path, required=True, help="a picture, or a folder of them")
    add("-o", dest="output", type=Path, required=True, help="a .png, .jpg or .webp, or a folder")
    add(
        "-s",
        dest="scale",
        type=float,
        help="the result's scale; default: the model's, which is 4 if -n has several",
    )
    add("-t", dest="tiles", type=_numbers, help="a tile's side, from 32, or 0 to choose; one for each GPU")
    add("-m", dest="models", type=Path, help="the models' folder; default: models")
    add("-n", dest="name", help=f"the model; default: {_USUAL_MODEL}")
    add("-g", dest="gpus", default="auto", help="the GPUs, such as 0 or 0,1; -1 is the CPU; default: auto")
    add("-j", dest="threads", metavar="LOAD:PROC:SAVE", help="threads to read and write; default: all cores")
    add("-x", dest="tta", action="store_true", help="average over eight flips and turns")
    add("-f", dest="format", help="png, jpg or webp, for a folder; default: png")
    add("-v", dest="verbose", action="store_true", help="name each file that is done")
    add("-z", dest="model_scale", type=int, help="the scale that chooses the model's file, in place of -s")
    add("-r", dest="size", metavar="WxH", help="the result's size")
    add("-w", dest="width", metavar="W", help="the result's width")
    add("-c", dest="compression", type=float, metavar="0..100", help="100 less the quality of JPEG and WebP")
    # Upscayl has an empty word in place of each option that is not set, and `-g -1,0` is no option.
    words = iter(filter(None, arguments))
    given = parser.parse_args([f"-g={next(words, '')}" if word == "-g" else word for word in words])
    given.for_upscayl = _is_for_upscayl(given)
    given.may_download = given.name is not None and given.models is None
    given.models, given.name = given.models or Path("models"), given.name or _USUAL_MODEL
    given.format = given.format or "png"
    return given


def _is_for_upscayl(given: argparse.Namespace) -> bool:
    """Upscayl gives -c, except in the first pass of a double run.

    That pass names a format for a single file, which the original has no use for.
    """
    names_all = None not in (given.models, given.name, given.format)
    return given.compression is not None or (names_all and not given.source.is_dir())


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit."""
    prepare_streams()
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            given = _parse(sys.argv[1:] if arguments is None else arguments)
            if given.gpus == "auto" or given.gpus.isdecimal():
                open_ahead("auto" if given.gpus == "auto" else int(given.gpus))
            from pyncnn_vk.cli.realesrgan.job import run  # the driver works meanwhile

            sys.exit(0 if run(given) else 1)
        except (Error, OSError) as error:
            complain("Error", str(error))
            sys.exit(_REFUSED)
        except KeyboardInterrupt:
            sys.exit(130)
