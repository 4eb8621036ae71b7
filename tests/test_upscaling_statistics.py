"""A model that takes means over the picture gives each tile those of the whole."""

import warnings

import numpy as np
import pytest

from pyncnn_vk import RuntimeNotice, upscale
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.upscaling.tile_grid import TileGrid
from pyncnn_vk.upscaling.upscaler import Settings, Upscaler
from support import harness

SAME = ["Convolution 0=3 1=3 4=1 5=1 6=81"]
VALID = ["Convolution 0=3 1=3 5=1 6=81"]
DOUBLE = ["Interp 0=1 1=2.0 2=2.0"]
GATE = ["InnerProduct 0=3 1=1 2=9 9=4", "Reshape 0=1 1=1 2=3"]


def scaled_by(*branch):
    """Squeeze and excitation: the blob times what the branch makes of it."""
    return [list(branch)]


def model(layers, device="cpu", **options):
    lines, blobs = ["Input in 0 1 b0"], iter(range(1, 999))

    def add(layer, *inputs):
        (kind, _, params), blob = layer.partition(" "), f"b{next(blobs)}"
        lines.append(f"{kind} layer_{blob} {len(inputs)} 1 {' '.join(inputs)} {blob} {params}")
        return blob

    last = "b0"
    for layer in layers:
        if isinstance(layer, str):
            last = add(layer, last)
            continue
        branch = last
        for step in layer:
            branch = add(step, branch)
        last = add("BinaryOp 0=2", last, branch)
    param = "\n".join(["7767517", f"{len(lines)} {len(lines)}", *lines, ""]).encode()
    return harness.load(param, random_weights(param), device=device, **options)


def uneven(channels=3):
    """No tile has the mean of the whole. The values lie beyond 0..1, so that the result is not clipped."""
    ramp = np.linspace(-2, 3, 61)[:, None, None] * np.linspace(0.2, 1, 75)[:, None]
    return (ramp + np.random.default_rng(0).random((61, 75, channels))).astype(np.float32)


COLUMN_MEANS = "Reduction 0=3 1=0 -23303=1,0 5=1"
MEAN = scaled_by("Pooling 0=1 4=1", *GATE)
MODELS = {
    "one mean": SAME + MEAN + DOUBLE,
    "unpadded and strided, as Real-CUGAN": [
        *VALID, "Convolution 0=3 1=2 3=2 6=36", *VALID, *MEAN, "Deconvolution 0=3 1=2 3=2 6=36",
        *VALID, *MEAN, *MEAN, "Deconvolution 0=3 1=4 3=2 4=3 6=144",
    ],
    "adaptive pooling": SAME + scaled_by("Pooling 0=1 7=1 8=1 18=1") + DOUBLE,
    "maximum": SAME + scaled_by("Pooling 0=0 4=1", *GATE) + DOUBLE,
    "sum of squares": [*SAME, "Normalize 0=1 1=1 3=1 4=0", *DOUBLE],
    "axis by axis": DOUBLE + scaled_by(*(f"Reduction 0=3 1=0 -23303=1,{n} 4=1 5=1" for n in (2, 1))),
    "flattened": SAME + scaled_by("Reshape 0=-1 1=3", "Permute 0=1", COLUMN_MEANS, *GATE),
    "instance norms": [*SAME, "InstanceNorm 0=3", "ReLU", *SAME, "InstanceNorm 0=3", *DOUBLE],
    "group norm": [*SAME, "GroupNorm 0=1 1=3", *SAME, "GroupNorm 0=3 1=3", *DOUBLE],
    "mean and variance": [*VALID, "MVN 0=1 1=1", *DOUBLE],
}  # fmt: skip


def enlarged(net, pixels, **settings):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return Upscaler(net, Settings(add_input=False, **settings))(pixels)


@pytest.mark.parametrize("name", MODELS)
def test_tiles_act_as_one_run_on_the_whole(name):
    net, pixels = model(MODELS[name]), uneven()
    whole = enlarged(net, pixels)
    for tile in (14, 62):
        assert np.abs(enlarged(net, pixels, tile=tile) - whole).max() < 1e-4 * np.abs(whole).max()


@pytest.mark.vulkan
def test_tiles_share_statistics_on_a_device_with_alpha_and_in_a_stream(precision):
    layers = [*VALID, "InstanceNorm 0=3", *MEAN, "GroupNorm 0=1 1=3", "Sigmoid", *DOUBLE]
    pixels = (uneven(4) * 40 + 90).astype(np.uint8)
    whole = enlarged(model(layers), pixels)
    upscaler = Upscaler(model(layers, "vulkan", precision=precision), Settings(tile=32, add_input=False))
    for result in upscaler.stream([pixels, pixels]):
        assert np.abs(result.astype(int) - whole).max() <= 1


def test_a_long_chain_of_means_settles_in_a_few_passes(monkeypatch):
    net, passes, cut = (
        model([*scaled_by("Pooling 0=1 4=1", "TanH", "Power 1=0.02 2=1.0", GATE[1]) * 30, *DOUBLE]),
        [],
        TileGrid.cut,
    )
    whole = enlarged(net, uneven())
    monkeypatch.setattr(TileGrid, "cut", lambda *arguments: passes.append(1) or cut(*arguments))
    assert np.abs(enlarged(net, uneven(), tile=32) - whole).max() < 1e-3 * np.abs(whole).max()
    assert len(passes) <= 6


def test_a_mean_along_one_axis_still_gets_the_warning():
    net = model(scaled_by("Reduction 0=3 1=0 -23303=1,2 4=1 5=1") + DOUBLE)
    with pytest.warns(RuntimeNotice, match="tiles may show"):
        upscale(net, np.zeros((40, 150, 3), np.uint8), tile=32)
