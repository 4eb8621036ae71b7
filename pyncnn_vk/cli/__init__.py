"""The `pyncnn-vk` command. Each subcommand has a module of its own."""

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from pyncnn_vk import __version__
from pyncnn_vk.cli.commands.bench import bench
from pyncnn_vk.cli.commands.convert import convert
from pyncnn_vk.cli.commands.devices import devices
from pyncnn_vk.cli.commands.doctor import doctor
from pyncnn_vk.cli.commands.info import info
from pyncnn_vk.cli.commands.install_compiler import install_compiler
from pyncnn_vk.cli.commands.interpolate import interpolate
from pyncnn_vk.cli.commands.models import models
from pyncnn_vk.cli.commands.profile import profile
from pyncnn_vk.cli.commands.run import run
from pyncnn_vk.cli.commands.upscale import upscale
from pyncnn_vk.cli.commands.verify import verify
from pyncnn_vk.cli.options import with_ray_address
from pyncnn_vk.cli.terminal import complain, prepare_streams, say, show_warning
from pyncnn_vk.errors import Advice, Error, reworded

_COMMANDS_TERMS = {Advice.ALLOW_UNUSED_WEIGHTS: "add --allow-unused-weights"}

app = typer.Typer(
    help="""Run ncnn models on Vulkan. A model is a .param with its .bin beside it, or a name from `models`.

    \b
    Examples:
      pyncnn-vk upscale model.param photo.jpg -o large.png
      pyncnn-vk info model.param
      pyncnn-vk run --help
    """,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    run,
    upscale,
    interpolate,
    models,
    convert,
    bench,
    profile,
    verify,
    info,
    devices,
    doctor,
    install_compiler,
):
    # Left to itself, the list of commands cuts each summary off at the terminal's edge.
    app.command(short_help=(command.__doc__ or "").partition("\n")[0])(command)


@app.callback(invoke_without_command=True)
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    if version:
        say(f"pyncnn-vk {__version__}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit. What a user can mend is reported without a traceback."""
    prepare_streams()
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            app(with_ray_address(sys.argv[1:] if arguments is None else arguments), prog_name="pyncnn-vk")
        except (Error, OSError) as error:
            complain("error", reworded(error, _COMMANDS_TERMS))
            sys.exit(1)
        except MemoryError:
            complain("error", "out of memory; try a smaller input")
            sys.exit(1)
