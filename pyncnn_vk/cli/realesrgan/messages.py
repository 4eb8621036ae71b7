"""What the command writes to standard error, where programs read it.

They take a line such as `12.50%` for progress, and certain words for a failure, wherever those stand.
"""

import re
import sys

from pyncnn_vk.cli.terminal import complain, plain

# Upscayl stops the command, or shows a failure, on any of these.
_ALARMING = re.compile("Error|failed|[Ii]nvalid|read|write|tile size|uncaughtException")


def tell(line: str) -> None:
    sys.stderr.write(plain(line) + "\n")
    sys.stderr.flush()


def harmless(text: str) -> str:
    """Spells the alarming words in capitals, which the programs that read us do not look for."""
    return _ALARMING.sub(lambda found: found[0].upper(), text)


def show_warning(message: Warning | str, *_where: object, **_options: object) -> None:
    complain("warning", harmless(str(message)))


def tell_progress(done: int, count: int) -> None:
    """The last line waits until the file is written."""
    if done < count:
        tell(f"{100 * done / count:.2f}%")
