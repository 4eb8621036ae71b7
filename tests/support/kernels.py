"""Runs a kernel that the cost models would not choose on the device at hand."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

from pyncnn_vk.compiler.kernels.tile_space import TileSpace
from pyncnn_vk.net import planner_of
from pyncnn_vk.runtime.vulkan import trust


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
    from pyncnn_vk.compiler.kernels.gemm.tiles import _ranking
    from pyncnn_vk.compiler.kernels.shared_gemm.candidates import _verdict

    def at_random(space, costs=None):
        return np.random.default_rng(seed).uniform(1, 2, len(space.tiles))

    try:
        with mock.patch.object(TileSpace, "cycles", at_random):
            for remembering in (_best_order, _ranking, _verdict):
                remembering.cache_clear()
            yield
    finally:
        for remembering in (_best_order, _ranking, _verdict):
            remembering.cache_clear()


def launches_of(net):
    return [launch for executable in planner_of(net).backend.executables() for launch in executable.launches]


def shaders_of(net):
    return [launch.kernel.split()[0] for launch in launches_of(net)]


def capabilities_of(net):
    return planner_of(net).backend.device.capabilities
