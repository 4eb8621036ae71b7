"""The order of all passes, from a graph of primitives to a compiled plan. None changes what it is given."""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from .. import ir
from ..ir import Tensor
from ..ir.symbolic import Trace
from ..plan.compiled import CacheForm, CompiledPlan, WeightSource
from . import kernels
from .codegen.builder import History, Launch, Reuse
from .kernels.chains.joining import CHAINS, join_waves
from .kernels.chooser import choose_all
from .kernels.chooser import optional_kernels as optional_candidates
from .kernels.gemm.quantized import QUANTIZED
from .kernels.launching import launch_for
from .linking import link
from .passes.attention import with_attention
from .passes.boundary import BYTE_STORES, as_result
from .passes.caches import bind_caches, is_kept
from .passes.dump import Dump
from .passes.early_int8 import EARLY_INT8, quantize_early
from .passes.fusion import fuse
from .passes.needs import Needs, with_layers_in_fp32, with_needs
from .passes.packing import pack
from .passes.program import Program, place_in_memory
from .passes.repeats import without_repeats
from .passes.schedule import schedule
from .passes.shuffles import SHUFFLES, pack_shuffles
from .passes.siblings import SIBLINGS, join_siblings
from .passes.side_results import SIDE_RESULTS, with_side_results
from .target import Target
from .transfers import Boundary, is_computed

for _module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
    importlib.import_module(_module.name)

# Turns a plan's GLSL into SPIR-V. It gets the plan too, so that a driver can start on its pipelines.
Assemble = Callable[[Sequence[str], CompiledPlan], Sequence[bytes]]


class Call(NamedTuple):
    """What a graph is compiled for, beside its target."""

    batched: bool = True  # if not, arrays come and go without their batch axis
    resident: frozenset[int] = frozenset()  # the outputs that stay on the device
    caches: Mapping[int, CacheForm] = {}  # the inputs that are key/value caches on the device
    trace: Trace | None = None  # whose shapes the graph was built on; by default, those of its inputs
    history: History | None = None  # with one, the pipelines are made to serve other shapes as well
    finds_needs: bool = True  # if not, no tensor is kept in fp32 unless its origin asks for that
    fp32_layers: Collection[int] = ()  # the indices of layers that are kept in fp32 whatever they need


class Compilation(NamedTuple):
    """The compiler's result. The runtime takes the plan and weights. Tuning and `info` read the rest."""

    plan: CompiledPlan
    weights: WeightSource
    target: Target
    program: Program
    launches: list[Launch]


def optional_kernels() -> list[str]:
    """The candidates and the passes that can be switched off."""
    passes = BYTE_STORES, CHAINS, EARLY_INT8, QUANTIZED, SHUFFLES, SIBLINGS, SIDE_RESULTS
    return sorted([*optional_candidates(), *passes])


def compile_plan(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    target: Target,
    call: Call = Call(),  # noqa: B008
    assemble: Assemble | None = None,
) -> Compilation:
    """Compiles a graph, with no device. Without `assemble`, the plan holds GLSL and cannot run."""
    dump = Dump()
    trace = call.trace or Trace(tuple([t.shape[not call.batched :] for t in inputs]), ())

    needs = with_needs(outputs, target.precision) if call.finds_needs else Needs(outputs, {})
    forms = {inputs[number]: form for number, form in call.caches.items()}
    bound = bind_caches(with_layers_in_fp32(needs.outputs, call.fp32_layers), forms, call.resident, target)
    numbers = [n for n, (t, _) in enumerate(bound) if is_computed(t, n in call.resident)]
    graph: Sequence[Tensor] = [bound[n][0] for n in numbers]
    dump.graph("lowered", graph)
    if target.fuse:
        graph = join_siblings(with_attention(graph), target)
        graph = pack_shuffles(graph, target)
        graph = quantize_early(graph, target)
    graph = without_repeats(choose_all(graph, target))
    results = [x if is_kept(x) else as_result(x, target) for x in graph]
    dump.graph("chosen", results)

    order = ir.topological(results, lambda t: not t.is_constant)
    fusion = fuse(order, results, target)
    dump.write("fused.txt", lambda: map(dump.group, fusion.groups))
    groups, placements = pack(order, fusion, results, target)
    dump.table("packed", lambda: placements)
    groups = with_side_results(groups, placements, results, target)
    waves = join_waves(schedule(groups, fusion.parts), placements, fusion.parts, target)
    dump.table("scheduled", lambda: {g.root: f"wave {n}" for n, wave in enumerate(waves) for g in wave})
    for_host = [t for n, t in zip(numbers, results, strict=True) if n not in call.resident]
    program = place_in_memory(waves, placements, results, for_host, target, dump)

    reuse = Reuse(call.history, call.history is not None and (call.trace is None or trace.pinned))
    launch_waves = [[launch_for(piece, program, target, reuse) for piece in wave] for wave in program.waves]
    launches = [launch for wave in launch_waves for launch in wave]
    for launch in launches:
        dump.write(f"{launch.kernel.split()[0]}.comp", partial(_listing, launch, dump))

    made = dict(zip(numbers, results, strict=True))
    given = [(made.get(n, t), t.shape, repeats) for n, (t, repeats) in enumerate(bound)]
    boundary = Boundary(inputs, given, call.batched, call.resident, needs.least_peaks)
    plan, sources, weights = link(program, launch_waves, boundary, trace, target)
    shaders = assemble(sources, plan) if assemble else [source.encode() for source in sources]
    return Compilation(plan._replace(shaders=tuple(shaders)), weights, target, program, launches)


def _listing(launch: Launch, dump: Dump) -> list[str]:
    return [
        launch.source,
        f"// {launch.kernel}: {dump.group(launch.piece.group)}, in {launch.groups} workgroups",
        f"// specialisation constants {launch.constants}; pushed {launch.push}; uniform {launch.uniform}",
    ]
