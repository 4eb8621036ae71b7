"""The kernels of a graph or a model, for a device that is described but cannot run them."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.cases import Case, add_corpus_option, select_cases
from pyncnn_vk import ir
from pyncnn_vk.autotune.targets import target_for
from pyncnn_vk.autotune.trials import TRIALS
from pyncnn_vk.autotune.trust import off_during
from pyncnn_vk.capabilities import Capabilities, MatrixShape
from pyncnn_vk.compiler.codegen.builder import Launch
from pyncnn_vk.compiler.fragments import Fragments, fragments_from_probe
from pyncnn_vk.compiler.pipeline import Call, compile_plan
from pyncnn_vk.compiler.precision import Precision
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.inspection.analysis import load_outline
from pyncnn_vk.ir import Tensor
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.model import read_graph

_ROOT = Path(__file__).resolve().parents[3]

# What the probe would find with RADV on RDNA3, by its lowering of cooperative matrices. A thread holds a
# whole row of the left operand, a whole column of the right one, and every other sum of that column.
_thread, _element = np.ogrid[:32, :16]
RDNA3_FRAGMENTS = fragments_from_probe(
    MatrixShape(16, 16, 16, 32),
    _thread % 16 * 16 + _element,
    _element * 16 + _thread % 16,
    (_element[:, :8] * 2 + _thread // 16) * 16 + _thread % 16,
)

# What the probe finds on an H200. A thread holds pairs of neighbours in the four 8x8 quarters of a matrix.
_thread, _element = np.ogrid[:32, :8]
_row, _column = _thread // 4 + _element // 4 * 8, _thread % 4 * 2 + _element % 2 + _element // 2 % 2 * 8
_by_rows = _row * 16 + _column
_found = fragments_from_probe(
    MatrixShape(16, 16, 16, 32), _by_rows, _column * 16 + _row, _by_rows, half_c=_by_rows
)
assert _found
NVIDIA_FRAGMENTS = _found


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add_corpus_option(parser)
    parser.add_argument(
        "--no-corpus", dest="corpus", action="store_const", const=None, help="do without the speed set"
    )
    parser.add_argument(
        "--models",
        nargs="+",
        default=[],
        metavar="MODEL",
        help="check these alone: a name in the corpus, or FILE.param:C,H,W with a shape for each input",
    )


def graphs(arguments: argparse.Namespace) -> Iterator[tuple[str, list[Tensor]]]:
    """The name and the outputs of each model."""
    if arguments.models:
        cases = [_case(name, arguments.corpus) for name in arguments.models]
    else:
        cases = [_case(f"{_ROOT}/models/upscale2x.param:3,720,1280", None)]
        cases += select_cases(arguments.corpus, [], False) if arguments.corpus else []
    for case in cases:
        shapes = {name: (1, *shape) for name, shape in case.shapes.items()}
        yield case.name, lower(load_outline(case.param)[0], shapes, case.checked_blobs())[1]


def _case(name: str, corpus: Path | None) -> Case:
    stem, is_file, shapes = name.partition(".param:")
    if not is_file:
        if corpus is None:
            raise SystemExit(f"error: {name!r} is not of the form FILE.param:C,H,W, and there is no corpus")
        return select_cases(corpus, [name], False)[0]
    param = Path(f"{stem}.param")
    graph = read_graph(param)
    extents = [[int(extent) for extent in shape.split(",")] for shape in shapes.split(":")]
    inputs = dict(zip(graph.input_names, extents, strict=False))
    return Case(param.stem, param, None, inputs, list(graph.output_names), {})


def launches_of(outputs: Sequence[Tensor], target: Target, specialised: bool = True) -> list[Launch]:
    inputs = [t for t in ir.topological(outputs) if isinstance(t.op, ir.Input)]
    call = Call(history=None if specialised else {}, finds_needs=False)
    return compile_plan(inputs, outputs, target, call).launches


def trial_launches(
    capabilities: Capabilities, precision: Precision, fragments: Fragments | None = None
) -> Iterator[tuple[str, list[Launch]]]:
    """The name of each trial, and what `pyncnn-vk doctor` would launch for it."""
    for name, trial in TRIALS.items():
        target = target_for(capabilities, trial.options, precision, lambda: fragments, off_during(name))
        yield name, launches_of(trial.graph(), replace(target, preferred=name), trial.specialised)


def reaches_every_shader(launches: Iterable[Launch], has_matrices: bool) -> bool:
    """Names those that are missed, so that a new shader cannot escape a check."""
    reached = {"probe", *(launch.kernel.split()[0] for launch in launches)}  # the probe is no layer's kernel
    missed = [
        path.name
        for path in sorted(_ROOT.glob("shaders/*.comp"))
        if path.stem not in reached and (has_matrices or not path.stem.endswith("_matrix"))
    ]
    for name in missed:
        print(f"FAILED: no trial in pyncnn_vk/autotune/trials.py reaches {name} on this device")
    return not missed
