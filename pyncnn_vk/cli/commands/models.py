"""`pyncnn-vk models`."""

from typing import Annotated

from pyncnn_vk.catalogue import catalogue, fetch, is_downloaded, models_folder
from pyncnn_vk.cli.parameters import Argument
from pyncnn_vk.cli.terminal import say, show_table


def models(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Download these, and print their paths.")
    ] = None,
) -> None:
    """List the models that any command takes by name.

    A model is downloaded when it is first named.

    \b
    Examples:
      pyncnn-vk models
      pyncnn-vk models rife-v4.6
      pyncnn-vk upscale realesrgan-x4plus photo.jpg -o large.png
    """
    if names:
        for name in names:
            say(str(fetch(name)))
        return
    rows = [
        (entry.name, entry.purpose, f"{entry.megabytes:4.1f} MB", entry.licence, "yes" * is_downloaded(entry))
        for entry in catalogue().values()
    ]
    show_table(("Name", "For", "Size", "Licence", "Downloaded"), rows)
    say(f"Downloads are kept in {models_folder()}")
