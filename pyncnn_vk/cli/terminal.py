"""All output goes through here, so that names from models and files are only ever plain text."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_UNLIMITED_WIDTH = 10_000  # a table is never cut to fit: its figures matter more than its looks


def plain(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(line: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(plain(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def complain(kind: str, message: str) -> None:
    # Further lines are indented, so that none can pass for a message of its own.
    print(f"{kind}: " + "\n  ".join(map(plain, message.split("\n"))), file=sys.stderr)


def show_warning(message: Warning | str, *_where: object, **_options: object) -> None:
    """A `warnings.showwarning` that leaves out the source line."""
    complain("warning", str(message))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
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
