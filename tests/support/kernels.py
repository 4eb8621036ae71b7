"""Runs a kernel that the cost models would not choose on the device at hand."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

from pyncnn_vk import ir
from pyncnn_vk.autotune import trust
from pyncnn_vk.backends.compiling import Compiler
from pyncnn_vk.compiler.kernels.tile_space import TileSpace
from pyncnn_vk.compiler.pipeline import Call, compile_plan
from pyncnn_vk.net import planner_of


@contextmanager
def preferring(kernel, **changes):
    """Within it, plans give that kernel all that it can take."""
    target_for = trust.target_for

    def patched(*arguments):
        return replace(target_for(*arguments), preferred=kernel, **changes)

    with mock.patch.object(trust, "target_for", patched):
        yield


@contextmanager
def any_tiles(seed):
    """Within it, the cost models rank the tiles at random. What they remember is dropped."""
    from pyncnn_vk.compiler.kernels.attention.candidates import _best_order
    from pyncnn_vk.compiler.kernels.gemm.methods import _cycles
    from pyncnn_vk.compiler.kernels.gemm.tiles import _ranking
    from pyncnn_vk.compiler.kernels.shared_gemm.candidates import _verdict

    def at_random(space, costs=None):
        return np.random.default_rng(seed).uniform(1, 2, len(space.tiles))

    try:
        with mock.patch.object(TileSpace, "cycles", at_random):
            for remembering in (_best_order, _cycles, _ranking, _verdict):
                remembering.cache_clear()
            yield
    finally:
        for remembering in (_best_order, _cycles, _ranking, _verdict):
            remembering.cache_clear()


def compile_alone(outputs, target, history=None):
    """Compiles a graph with no device, and with no tensor kept in fp32 that does not ask for it."""
    inputs = [t for t in ir.topological(outputs) if isinstance(t.op, ir.Input)]
    return compile_plan(inputs, outputs, target, Call(history=history, finds_needs=False))


def keep_compilations(patch):
    """A Net keeps only its plans. With this patch, each plan also carries what the compiler made it from."""
    real = Compiler.compile

    def compile(*arguments):
        compilation = real(*arguments)
        compilation.plan.functions.compilation = compilation._replace(plan=None, weights=None)
        return compilation

    patch.setattr(Compiler, "compile", compile)


def compilation_of(executable):
    return executable.plan.functions.compilation


def compilations_of(net):
    return [compilation_of(executable) for executable in planner_of(net).backend.executables()]


def launches_of(net):
    return [launch for compilation in compilations_of(net) for launch in compilation.launches]


def shaders_of(net):
    return [launch.kernel.split()[0] for launch in launches_of(net)]


def capabilities_of(net):
    return planner_of(net).backend.device.capabilities
