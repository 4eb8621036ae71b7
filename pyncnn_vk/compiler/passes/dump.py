"""PYNCNN_VK_DUMP=FOLDER writes what each pass made, and each dispatch's GLSL, into a folder for each plan."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ... import ir
from ...ir import Tensor
from ...ir.symbolic import unobserved
from .fusion import Group


class Dump:
    """Writes one plan's files, in which a tensor keeps its number. Without the variable it makes no text."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._numbers: dict[Tensor, int] = {}
        self._files = 0
        if root := os.environ.get("PYNCNN_VK_DUMP"):
            Path(root).mkdir(parents=True, exist_ok=True)
            self._folder = Path(tempfile.mkdtemp(prefix=time.strftime("plan-%H%M%S-"), dir=root))

    def write(self, name: str, lines: Callable[[], Iterable[str]]) -> None:
        if self._folder:
            self._files += 1
            with unobserved():
                text = "".join(f"{line}\n" for line in lines())
            (self._folder / f"{self._files:04}-{name}").write_text(text, encoding="utf-8")

    def graph(self, name: str, outputs: Sequence[Tensor]) -> None:
        self.write(f"{name}.txt", lambda: map(self._node, ir.topological(outputs)))

    def table(self, name: str, values: Callable[[], Mapping[Tensor, object]]) -> None:
        self.write(f"{name}.txt", lambda: (f"{self.name(t)}: {value}" for t, value in values().items()))

    def name(self, t: Tensor) -> str:
        return f"%{self._numbers.setdefault(t, len(self._numbers))}"

    def group(self, group: Group) -> str:
        members = " ".join(map(self.name, ir.topological([group.root], group.members.__contains__)))
        return f"{self.name(group.root)} computes {members} from {' '.join(map(self.name, group.reads))}"

    def _node(self, t: Tensor) -> str:
        op = type(t.op).__name__ if isinstance(t.op, ir.Constant | ir.Table) else repr(t.op)
        layer = f"  # {t.origin.name!r}" if t.origin else ""
        return f"{self.name(t)}: {t.dtype}{list(t.shape)} = {op} {' '.join(map(self.name, t.inputs))}{layer}"
