"""The kernels. Each module registers its candidates with the chooser, and the launch of its shader."""

import importlib
import pkgutil
from collections.abc import Container, Sequence

from ...ir import Tensor
from ..passes.attention import with_attention
from ..passes.dump import Dump
from ..passes.program import Program, build_program
from ..passes.repeats import without_repeats
from ..passes.siblings import SIBLINGS, join_siblings
from ..target import Target
from .chains.joining import CHAINS, join_waves
from .chooser import choose_all
from .chooser import optional_kernels as optional_candidates
from .gemm.quantized import QUANTIZED

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)


def optional_kernels() -> list[str]:
    """The candidates and the passes that can be switched off."""
    return sorted([*optional_candidates(), CHAINS, QUANTIZED, SIBLINGS])


def compile_graph(
    outputs: Sequence[Tensor], target: Target, dump: Dump | None = None, resident: Container[int] = ()
) -> Program:
    dump = dump or Dump()
    dump.graph("lowered", outputs)
    if target.fuse:
        outputs = join_siblings(with_attention(outputs), target)
    return build_program(without_repeats(choose_all(outputs, target)), target, dump, resident, join_waves)
