"""The kernels. Each module registers its candidates with the chooser, and the launch of its shader."""

import importlib
import pkgutil
from collections.abc import Container, Sequence

from ...ir import Tensor
from ..passes.attention import with_attention
from ..passes.dump import Dump
from ..passes.early_int8 import EARLY_INT8, quantize_early
from ..passes.program import Program, build_program
from ..passes.repeats import without_repeats
from ..passes.siblings import SIBLINGS, join_siblings
from ..passes.side_results import SIDE_RESULTS
from ..target import Target
from .chains.joining import CHAINS, join_waves
from .chooser import choose_all
from .chooser import optional_kernels as optional_candidates
from .gemm.quantized import QUANTIZED

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)


def optional_kernels() -> list[str]:
    """The candidates and the passes that can be switched off."""
    return sorted([*optional_candidates(), CHAINS, EARLY_INT8, QUANTIZED, SIBLINGS, SIDE_RESULTS])


def compile_graph(
    outputs: Sequence[Tensor], target: Target, dump: Dump | None = None, resident: Container[int] = ()
) -> Program:
    dump = dump or Dump()
    dump.graph("lowered", outputs)
    if target.fuse:
        outputs = quantize_early(join_siblings(with_attention(outputs), target), target)
    return build_program(without_repeats(choose_all(outputs, target)), target, dump, resident, join_waves)
