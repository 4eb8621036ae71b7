"""Many pictures through one upscaler: they overlap on the device, and mixed sizes share plans."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyncnn_vk import Net, OutOfMemoryError, RuntimeNotice, upscale
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.planning import request
from pyncnn_vk.planning.planner import Planner
from pyncnn_vk.upscaling import resizing
from pyncnn_vk.upscaling.upscaler import Settings, Upscaler

PLAIN = "Convolution 0=12 1=3 4=1 6=324", "PixelShuffle 0=2"
# It eats a border, and takes only even sizes.
FUSSY = "Convolution 0=3 1=3 6=81", "Reorg 0=2", "Convolution 0=48 1=1 6=576", "PixelShuffle 0=4"


def chain(layers, device="cpu"):
    lines = ["Input in 0 1 b0"]
    lines += [layer.replace(" ", f" layer{n} 1 1 b{n} b{n + 1} ", 1) for n, layer in enumerate(layers)]
    param = "\n".join(["7767517", f"{len(lines)} {len(lines)}", *lines, ""]).encode()
    return Net.load(param, random_weights(param), device=device)


def mixed(count, channels=3):
    random = np.random.default_rng(0)
    sizes = random.integers((20, 40), (40, 60), (count, 2))
    return [random.integers(0, 256, (*size, channels), np.uint8) for size in sizes]


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(1) or real(*given, **named))
    return calls


@pytest.mark.parametrize(
    ("layers", "channels", "settings", "device", "most"),
    [
        (PLAIN, 3, {}, "cpu", 3),
        (PLAIN, 4, {"scale": 1.5, "add_input": True}, "cpu", 8),
        (FUSSY, 1, {}, "cpu", 8),
        (PLAIN, 3, {"tile": 16}, "cpu", 3),
        pytest.param(PLAIN, 3, {}, "vulkan", 5, marks=pytest.mark.vulkan),
    ],
)
def test_mixed_sizes_share_a_stream_and_a_few_plans(layers, channels, settings, device, most, monkeypatch):
    upscaler, pictures = Upscaler(chain(layers, device), Settings(**settings)), mixed(40, channels)
    lowerings, streams = counting(monkeypatch, request, "lower"), counting(monkeypatch, Net, "stream")
    results = list(upscaler.stream(pictures))
    assert len(lowerings) <= most
    assert len(streams) == 1
    for picture, result in zip(pictures[-2:], results[-2:], strict=True):
        assert_array_equal(result, upscale(chain(layers, device), picture, **settings))


def test_the_resizing_of_tiled_pictures_shares_plans_between_calls(monkeypatch):
    net, builds = chain(PLAIN), counting(monkeypatch, resizing, "_build")
    for picture in mixed(20):
        upscale(net, picture / np.float32(255), tile=16, scale=1.5)
    assert len(builds) <= 10


def test_a_stream_goes_on_with_smaller_tiles_when_memory_runs_out(monkeypatch):
    net, pictures, find = chain(["Interp 0=1 1=2.0 2=2.0"]), mixed(9), Planner.find

    def short_of_memory(planner, inputs, wishes):
        if inputs["b0"].shape[1] > 50:
            raise OutOfMemoryError("no room")
        return find(planner, inputs, wishes)

    monkeypatch.setattr(Planner, "find", short_of_memory)
    with pytest.warns(RuntimeNotice, match="Memory ran out"):
        results = list(Upscaler(net, Settings()).stream(pictures))
    for picture, result in zip(pictures, results, strict=True):
        assert_array_equal(result, picture.repeat(2, 0).repeat(2, 1))
