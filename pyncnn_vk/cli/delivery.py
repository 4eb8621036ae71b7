"""Sends the outcome of a command on a single input to its file, or to standard output."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from pyncnn_vk.cli.batch.jobs import Outcome
from pyncnn_vk.cli.outputs import write_atomically
from pyncnn_vk.cli.terminal import say
from pyncnn_vk.pictures.files import PIPE


@contextmanager
def delivering(path: Path | None) -> Iterator[Callable[[Outcome], None]]:
    """Gives what writes a single output. If that is a pipe, all else is printed to standard error."""
    pipe = sys.stdout

    def deliver(outcome: Outcome) -> None:
        for line in outcome.lines:
            say(line)
        if path == PIPE:
            pipe.buffer.write(outcome.contents or b"")
            pipe.buffer.flush()
        elif path:
            write_atomically(path, outcome.contents or b"")
            say(f"Wrote {path}")

    with redirect_stdout(sys.stderr if path == PIPE else pipe):
        yield deliver
