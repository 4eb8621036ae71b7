"""The `pyncnn-vk` command. Each subcommand has a module of its own, which is imported only if it is used."""

import importlib
import sys
import warnings
from collections.abc import Sequence

import click

from pyncnn_vk import __version__
from pyncnn_vk.backends.devices import open_ahead
from pyncnn_vk.cli.parameters import command_of
from pyncnn_vk.cli.terminal import complain, prepare_streams, show_warning
from pyncnn_vk.errors import Advice, Error, reworded

_COMMANDS_TERMS = {Advice.ALLOW_UNUSED_WEIGHTS: "add --allow-unused-weights"}
_RUNNING = ("run", "upscale", "interpolate", "bench", "profile", "verify")  # these open a device
_OTHERS = ("models", "convert", "info", "devices", "doctor", "install-compiler")


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return [*_RUNNING, *_OTHERS]

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        if name not in self.list_commands(context):
            return None
        module = name.replace("-", "_")
        return command_of(name, getattr(importlib.import_module(f"{__name__}.commands.{module}"), module))

    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            context.exit(130)  # as a shell reports Ctrl-C; Click's own status would be 1


@click.group(cls=_Commands)
@click.version_option(__version__, message="pyncnn-vk %(version)s")
def app() -> None:
    """Run ncnn models on Vulkan. A model is a .param with its .bin beside it, or a name from `models`.

    \b
    Examples:
      pyncnn-vk upscale model.param photo.jpg -o large.png
      pyncnn-vk info model.param
      pyncnn-vk run --help
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit. What a user can mend is reported without a traceback."""
    prepare_streams()
    words = list(sys.argv[1:] if arguments is None else arguments)
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            _open_device_ahead(words)
            if "--ray" in words:
                words = importlib.import_module(f"{__name__}.options").with_ray_address(words)
            app(words, prog_name="pyncnn-vk")
        except (Error, OSError) as error:
            complain("error", reworded(error, _COMMANDS_TERMS))
            sys.exit(1)
        except MemoryError:
            complain("error", "out of memory; try a smaller input")
            sys.exit(1)


def _open_device_ahead(words: list[str]) -> None:
    """The driver then works while the command is imported. With these options, `Net.load` starts it."""
    if (
        words[1:]
        and words[0] in _RUNNING
        and not any(x.startswith(("--device", "--ray", "--help")) for x in words)
    ):
        open_ahead("auto")
