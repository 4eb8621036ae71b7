"""All output goes through here, so that names from models and files are only ever plain text."""

import io
import os
import re
import sys
from collections.abc import Iterable, Sequence

_UNLIMITED_WIDTH = 10_000  # a table is never cut to fit: its figures matter more than its looks
# Control characters, the marks that end a line or reverse its direction, and the surrogates that stand for a
# file name's undecodable bytes.
_OBEYED = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Escapes the characters that a terminal would act on. The spaces and joiners of any script stay."""
    return _OBEYED.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed at the start, as by `>&-` or pythonw
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115  (stays open)
    # On Windows, redirected output has a code page that lacks most characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(line: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(plain(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def complain(kind: str, message: str) -> None:
    # Further lines are indented, so that none can pass for a message of its own.
    # One write keeps the messages of threads apart.
    sys.stderr.write(f"{kind}: " + "\n  ".join(map(plain, message.split("\n"))) + "\n")


def show_warning(message: Warning | str, *_where: object, **_options: object) -> None:
    """A `warnings.showwarning` that leaves out the source line."""
    complain("warning", str(message))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich import box  # it is slow to import, and most commands show no table
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    Console(width=_UNLIMITED_WIDTH).print(table)


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def format_bytes(count: int) -> str:
    power = min(max((count.bit_length() - 1) // 10, 1), 3)
    return f"{count / 1024**power:.1f} {'KMG'[power - 1]}iB"


def format_time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.2f} ms"
