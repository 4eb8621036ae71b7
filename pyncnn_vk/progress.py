"""Progress bars on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_bars: list["Progress"] = []  # the one that is showing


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
            new = _new_bar()
            _bars.append(stack.enter_context(new))
            stack.callback(_bars.clear)
            task = new.add_task(unit, total=None, rate=rate)
        else:
            task = _bars[0].add_task(unit, total=None, rate=rate)
            stack.callback(_bars[0].remove_task, task)
        yield lambda done, total: _bars[0].update(task, completed=done, total=total)


def _new_bar() -> "Progress":
    from rich import progress  # it is slow to import, and most commands show no bar
    from rich.console import Console
    from rich.text import Text

    class Rate(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            rate = f", {task.speed:.1f} {task.description}/s" if task.speed and task.fields["rate"] else ""
            return Text(task.description + rate)

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), Rate(), progress.TimeRemainingColumn()
    console = Console(stderr=True, soft_wrap=True)
    return progress.Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
