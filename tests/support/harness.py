"""Checks a model twice: NumPy against the ncnn wheel, and Vulkan against NumPy.

Some examples go on through a series of shapes on the same Nets.
"""

import contextlib
import functools
import warnings

import numpy as np
import pytest
from hypothesis import note
from hypothesis import strategies as st

import pyncnn_vk
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.errors import InputError, RuntimeNotice
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import LayerSpec, format_param
from pyncnn_vk.net import planner_of
from pyncnn_vk.tolerances import TINY, TOLERANCES, relative_errors
from pyncnn_vk.verification.rounding import MOST_EXPLAINED, explained_errors
from pyncnn_vk.verification.subgraphs import Subgraph

from .oracle import oracle
from .series import (
    assert_same_bits,
    forget_plans,
    larger_inputs,
    little_room,
    plans_on_disk,
    run_on_nan,
    without_known_results,
)

ELEMPACKS = (8, 4, 1, 16)

covered_types = set()
_stored_types = set()
reference_only = False  # set by the option --reference-only


def covers(*layer_types):
    """Marks a test as the one that checks these layer types."""
    covered_types.update(layer_types)
    return pytest.mark.vulkan


def assert_close(actual, reference, precision="fp32", label="result", explain=lambda: 0):
    """Errors are relative to the reference's own size. `explain()` gives those that cancellation adds."""
    assert actual.shape == reference.shape, f"{label}: shape {actual.shape}, expected {reference.shape}"
    finite = np.isfinite(reference)
    np.testing.assert_array_equal(np.isfinite(actual), finite, f"{label}: non-finite values are misplaced")
    np.testing.assert_array_equal(actual[~finite], reference[~finite], f"{label}: non-finite values differ")
    errors, tolerance = relative_errors(actual, reference), TOLERANCES[precision].layers
    if max(errors) > tolerance:
        allowed = np.minimum(tolerance + explain(), MOST_EXPLAINED)
        assert np.less_equal(errors, allowed).all(), f"{label}: {errors} at {precision}, not {allowed}"


def random_array(rng, shape, value_range=(-2.0, 2.0)):
    """Values that fp16 holds exactly, so that rounding an input cannot carry it over a step."""
    return rng.uniform(*value_range, shape).astype(np.float16).astype(np.float32)


def load(param, weights=None, *, device="vulkan", **options):
    """Net.load, without the notice that the driver is a software one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeNotice)
        return pyncnn_vk.Net.load(param, weights, device=device, **options)


@functools.cache
def precisions():
    """Those that the Vulkan devices have. Fails without a device: a skip would pass for success."""
    devices = pyncnn_vk.devices()
    assert devices, "there is no Vulkan device; install a driver such as Mesa's lavapipe"
    halves = all(device.capabilities.fp16_storage for device in devices)
    arithmetic = halves and all(device.capabilities.fp16_arithmetic for device in devices)
    return ("fp32", *["fp16"] * 2 * halves, "fp16-packed", *["fp16-arithmetic"] * arithmetic)


def half():
    """fp16 if the devices have it, and otherwise what stands in for it."""
    return "fp16" if "fp16" in precisions() else "fp16-packed"


def build_model(specs, input_names, seed=0):
    """The bytes of a .param and a random .bin. Inputs that no layer produces get an Input layer."""
    produced = {blob for spec in specs for blob in spec.outputs}
    feeds = [LayerSpec("Input", name, (), (name,), {}) for name in input_names if name not in produced]
    param = format_param([*feeds, *specs]).encode()
    return param, random_weights(param, seed)


def single_layer(layer_type, params, input_count=1, output_count=1):
    inputs = tuple(f"in{i}" for i in range(input_count))
    outputs = tuple(f"out{i}" for i in range(output_count))
    return LayerSpec(layer_type, "layer", inputs, outputs, dict(params))


def run_layer(layer_type, params, *arrays, outputs=1):
    """The outputs of one layer on NumPy, for tests of exact values and of errors."""
    spec = single_layer(layer_type, params, len(arrays), outputs)
    net = load(*build_model([spec], spec.inputs), device="cpu")
    return list(net.run(dict(zip(spec.inputs, arrays, strict=True)), list(spec.outputs)).values())


def check_layer(data, type, params, input_shapes, outputs=1, *, values=None, expected=None, **options):
    """Checks a model of one layer. `values` is a (low, high) range, or the input arrays themselves."""
    if values is None or np.isscalar(values[0]):
        rng = np.random.default_rng(data.draw(st.integers(0, 999), label="input seed"))
        values = [random_array(rng, shape, values or (-2.0, 2.0)) for shape in input_shapes]
    spec = single_layer(type, params, len(values), outputs)
    inputs = dict(zip(spec.inputs, values, strict=True))
    check_model(data, [spec], inputs, spec.outputs, expected=expected, **options)


def check_model(data, specs, inputs, outputs, *, expected=None, vary=True, fuse=None, series_always=False):
    """Checks a model with random weights.

    `expected(*inputs)` stands in for the wheel where that is wrong. `vary=False` keeps to the given
    inputs: no batch, no series of shapes. `fuse` lists the settings to try; by default one is drawn.
    """
    outputs = list(outputs)
    param, weights = build_model(specs, inputs, data.draw(st.integers(0, 999), label="weight seed"))
    note(param.decode() + "".join(f"{name}: {array.shape}\n" for name, array in inputs.items()))
    cpu = load(param, weights, device="cpu")
    reference = cpu.run(inputs, outputs)
    if expected is None:
        truth = oracle.run(param, weights, inputs, outputs)
    else:
        arrays = expected(*inputs.values())
        truth = dict(zip(outputs, arrays if isinstance(arrays, list | tuple) else [arrays], strict=True))
    _compare(reference, truth, "fp32", "NumPy against the oracle", cpu, inputs)

    feeds, batch, series = inputs, False, []
    if vary and inputs:
        feeds, batch, reference = _draw_batch(data, cpu, inputs, reference)
        if series_always or data.draw(st.sampled_from((False, False, False, True)), label="series"):
            series = _series((param, weights), cpu, feeds, outputs, batch)
    if reference_only:
        return
    precision = data.draw(st.sampled_from(precisions()), label="precision")
    max_elempack = data.draw(st.sampled_from(ELEMPACKS), label="max_elempack")
    storage = data.draw(st.sampled_from(("buffer", "buffer", "image")), label="storage")
    # Storing takes time, so without a series only the first example of each layer type does it.
    stores = bool(series) or not _stored_types.issuperset(spec.type for spec in specs)
    for fused in fuse or [data.draw(st.sampled_from((True, False)), label="fuse")]:
        options = {"precision": precision, "max_elempack": max_elempack, "storage": storage, "fuse": fused}
        with plans_on_disk() if stores else contextlib.nullcontext():
            net, label = load(param, weights, **options), f"Vulkan against NumPy (fuse={fused})"
            runs = [(feeds, net.run(feeds, outputs, batch=batch))]
            _compare(runs[0][1], reference, precision, label, cpu, feeds, batch)
            if series:
                forget_plans(net)
                with little_room():
                    for others, wanted in series:
                        where = f"{label} at {[x.shape for x in others.values()]}"
                        runs.append((others, net.run(others, outputs, batch=batch)))
                        _compare(runs[-1][1], wanted, precision, where, cpu, others, batch)
                        run_on_nan(net, others, outputs, batch)
                    assert_same_bits(net.run(feeds, outputs, batch=batch), runs[0][1], "after other shapes")
            if stores:
                _check_stored_plans(load(param, weights, **options), runs, batch)
    _stored_types.update(spec.type for spec in specs)


def _check_stored_plans(net, runs, batch):
    """A second Net compiles nothing, and gives the bits of the first."""
    with without_known_results():
        for feeds, results in runs:
            assert_same_bits(net.run(feeds, list(results), batch=batch), results, "from a stored plan")
    assert planner_of(net).backend.compilations == 0, "a plan was not stored"


def _draw_batch(data, cpu, inputs, reference):
    """The inputs, whether they are a batch, and the right outputs."""
    size, outputs = data.draw(st.sampled_from((0, 0, 0, 1, 2, 3)), label="batch"), list(reference)
    if not size:
        return inputs, False, reference
    items = [_rolled(inputs, shift) for shift in range(size)]
    feeds, wanted = _stack(items), _stack([cpu.run(item, outputs) for item in items])
    _compare(cpu.run(feeds, outputs, batch=True), wanted, "fp32", "a batch on NumPy", cpu, feeds, True)
    return feeds, True, wanted


def _series(model, cpu, inputs, outputs, batch):
    """Inputs of other shapes, each with the outputs of a fresh Net. `cpu`, which is not fresh, must agree."""

    def accepts(feeds):
        try:
            _lowered(cpu, feeds, batch, outputs)
        except InputError:
            return False
        return True

    series = []
    for feeds in larger_inputs(inputs, accepts):
        wanted = load(*model, device="cpu").run(feeds, outputs, batch=batch)
        assert_same_bits(cpu.run(feeds, outputs, batch=batch), wanted, "NumPy after other shapes")
        series.append((feeds, wanted))
    return series


def _rolled(blobs, shift):
    """Other inputs with the same values, which therefore stay within the layer's domain."""
    return {name: np.roll(array, shift) for name, array in blobs.items()}


def _stack(items):
    return {name: np.stack([item[name] for item in items]) for name in items[0]}


def _compare(actual, reference, precision, label, cpu, feeds, batch=False):
    for name, wanted in reference.items():
        explain = functools.partial(_explained, cpu, feeds, batch, name, precision)
        assert_close(actual[name], np.asarray(wanted), precision, f"{label}, blob {name}", explain)


def _explained(cpu, feeds, batch, name, precision):
    """Random values now and then cancel to a result that is small beside the rounding of its terms."""
    graph = _lowered(cpu, feeds, batch, [name])
    return explained_errors(graph, graph.run(), PRECISIONS[precision], TINY, rounds=8)[0]


def _lowered(cpu, feeds, batch, outputs):
    arrays = {blob: np.asarray(x if batch else x[None], np.float32) for blob, x in feeds.items()}
    return Subgraph.lowered(planner_of(cpu).model, arrays, outputs)
