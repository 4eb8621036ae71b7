"""Whatever is done to a model's files, the outcome is a result or a typed error.

The tensor limit is lowered here, so that whatever passes it is cheap, and so that an array that is allocated
before its size is checked stands out.
"""

import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk import Error, InputError, limits
from pyncnn_vk.capabilities import Capabilities
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.compiler.target import Target, TooLargeError
from pyncnn_vk.layers import layer_types
from pyncnn_vk.layers.loading.loader import load_layers
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.model import open_weights, read_graph
from support.harness import load
from support.kernels import compile_alone
from support.mutations import declared_keys, mutants, seed_case
from support.seeds import SEEDS

# A warning from NumPy is an untyped error to a caller who makes warnings errors.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::pyncnn_vk.RuntimeNotice")

FEW_VALUES = 1 << 16
MOST_BYTES = 32 << 20
INT32 = range(-(2**31), 2**31)
TARGETS = (Target(Capabilities()), Target(Capabilities(storage_buffers=16), PRECISIONS["fp16"], 8))


@pytest.fixture(scope="module", autouse=True)
def low_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "TENSOR_VALUES", FEW_VALUES)
        patch.setattr(limits, "RANDOM_WEIGHTS", FEW_VALUES)
        yield


def run(case, device="cpu", **options):
    with load(case.param, case.weights, device=device, **options) as net:
        results = net.run(case.inputs())
    assert all(y.dtype == np.float32 and 1 <= y.ndim <= 4 for y in results.values())
    return results


def survives(function, *arguments, refusals=Error):
    try:
        function(*arguments)
    except refusals:
        return False
    return True


def assert_both_occurred(survived):
    """Refusing every mutant would test nothing behind the checks, and refusing none would test no check."""
    assert 0.1 <= np.mean(survived) <= 0.95, f"{sum(survived)} of {len(survived)} mutants ran"


def generate_shaders(case, target, history=None, batch=1):
    """Compiles as for a device, and checks that every number and range suits a shader."""
    model = load_layers(read_graph(case.param), open_weights(case.weights, case.param))
    graph = model.graph
    fed = {name: (batch, *shape) for name, shape in case.shapes.items() if name in graph.blob_names}
    needed, missing = graph.trace(fed, graph.output_names)
    if missing or any(model.layers[index].runs_on_host for index in needed):
        raise InputError("a Net would not lower this in one piece")
    compilation = compile_alone(lower(model, fed, graph.output_names)[1], target, history)
    program = compilation.program
    for launch in compilation.launches:
        literals = map(int, re.findall(r"(?<![.\w])\d{10,}(?![.\w])", launch.source))
        assert all(
            number in INT32 for number in (*launch.constants, *launch.push, *launch.uniform, *literals)
        )
        assert max(launch.groups) <= target.capabilities.workgroup_count
        for binding in launch.bindings:
            assert 0 <= binding.offset < binding.offset + binding.size
            assert binding.offset + binding.size <= program.placements[binding.tensor].storage.nbytes


def test_the_seeds_are_valid_and_hold_every_type():
    assert {seed.type for seed in SEEDS} == layer_types().keys()
    for seed in SEEDS:
        assert run(seed_case(seed)), seed


@pytest.mark.parametrize("value", [0, -1, 2**24, 2**31 - 1])
def test_any_integer_parameter_may_be_extreme(value):
    keys = [(seed, key) for seed in SEEDS for key, kind in declared_keys(seed.type).items() if kind == "int"]
    assert_both_occurred([survives(run, seed_case(seed, {key: value})) for seed, key in keys])


def test_a_mutant_on_numpy():
    survived = []

    @settings(max_examples=settings().max_examples * 80)
    @given(mutants())
    def check(case):
        tracemalloc.start()
        try:
            survived.append(survives(run, case))
            assert tracemalloc.get_traced_memory()[1] < MOST_BYTES, case
        finally:
            tracemalloc.stop()

    check()
    assert_both_occurred(survived)


def test_a_mutant_in_the_compiler():
    survived = []

    @settings(max_examples=settings().max_examples * 60)
    @given(mutants(), st.sampled_from(TARGETS), st.booleans(), st.integers(1, 2))
    def check(case, target, specialise, batch):
        history = None if specialise else {}
        survived.append(
            survives(generate_shaders, case, target, history, batch, refusals=(Error, TooLargeError))
        )

    check()
    assert_both_occurred(survived)


@pytest.mark.vulkan
def test_a_mutant_on_vulkan_ends_as_on_numpy():
    survived = []

    @settings(max_examples=settings().max_examples * 4)
    @given(mutants())
    def check(case):
        try:
            expected = run(case)
        except Error as error:
            survived.append(False)
            with pytest.raises(type(error)):
                run(case, "vulkan")
        else:
            survived.append(True)
            shapes = {name: y.shape[1:] for name, y in run(case, "vulkan").items()}
            assert shapes == {name: y.shape[1:] for name, y in expected.items()}

    check()
    assert_both_occurred(survived)
