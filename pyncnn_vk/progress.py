"""Progress bars on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich import progress
from rich.console import Console
from rich.text import Text

_bars: list[progress.Progress] = []  # the one that is showing


@contextmanager
def progress_bar(unit: str, rate: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that takes what is done and the total. The bar shows only on a terminal.

    One that is opened inside another is a further line of it.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _done, _total: None
        return
    with ExitStack() as stack:
        if not _bars:
            columns = (
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                _Rate(),
                progress.TimeRemainingColumn(),
            )
            console = Console(stderr=True, soft_wrap=True)
            new = progress.Progress(
                *columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
            )
            _bars.append(stack.enter_context(new))
            stack.callback(_bars.clear)
            task = new.add_task(unit, total=None, rate=rate)
        else:
            task = _bars[0].add_task(unit, total=None, rate=rate)
            stack.callback(_bars[0].remove_task, task)
        yield lambda done, total: _bars[0].update(task, completed=done, total=total)


class _Rate(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        shows_rate = task.speed and task.fields["rate"]
        return Text(task.description + (f", {task.speed:.1f} {task.description}/s" if shows_rate else ""))
