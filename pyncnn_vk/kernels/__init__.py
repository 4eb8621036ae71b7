"""The kernels. Each module registers its candidates with the chooser, and the launch of its shader."""

import importlib
import pkgutil
from collections.abc import Container, Sequence

from ..compiler import Dump, Program, Target, build_program
from ..ir import Tensor
from .chooser import choose_all, optional_kernels
from .codegen.builder import Binding, History, Launch, Reuse
from .launching import launch_for

__all__ = ["Binding", "History", "Launch", "Reuse", "compile_graph", "launch_for", "optional_kernels"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)


def compile_graph(
    outputs: Sequence[Tensor], target: Target, dump: Dump | None = None, resident: Container[int] = ()
) -> Program:
    dump = dump or Dump()
    dump.graph("lowered", outputs)
    return build_program(choose_all(outputs, target), target, dump, resident)
