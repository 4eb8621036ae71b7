"""Programs and pickles of earlier releases keep working.

Each folder here is named by a release's commit, and holds what that release's own code wrote.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from promises.make_pickles import BIAS, MIXING
from pyncnn_vk import Picture
from support.harness import load
from support.surface import broken_promises, surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/surface.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def unpickled(release, name):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def test_names_arguments_and_flags_stay(release):
    promised = json.loads((release / "surface.json").read_text())
    assert list(broken_promises(promised, surface())) == []


@pytest.mark.parametrize(
    ("now", "is_broken"),
    [
        ({"f": {"a": "keyword-only, optional: 1", "b": "keyword-only, optional: 2"}, "g": {}}, False),
        ({}, True),
        ({"f": {}}, True),
        ({"f": {"a": "keyword-only, optional: 10"}}, True),
        ({"f": {"a": "keyword-only"}}, True),
        ({"f": {"a": "keyword-only, optional: 1", "b": "keyword-only"}}, True),
    ],
)
def test_only_optional_additions_are_allowed(now, is_broken):
    assert RELEASES
    assert any(broken_promises({"f": {"a": "keyword-only, optional: 1"}}, now)) == is_broken


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def test_a_pickled_net_runs(release, device):
    x = np.random.default_rng(0).integers(-9, 9, (3, 2, 4)).astype(np.float32)  # so that all is exact
    with unpickled(release, f"net-{device}") as net:
        assert (net.device == "cpu") == (device == "cpu")
        results = net.run(x, ["y", "sorted"])
        again = pickle.loads(pickle.dumps(net)).extract("y", x)
    expected = (np.tensordot(MIXING, x, 1) + BIAS[:, None, None]).clip(0)
    assert_array_equal(results["y"], expected)
    assert_array_equal(results["sorted"], np.sort(expected))
    assert_array_equal(again, expected)


def test_a_pickled_picture_means_the_same(release):
    picture = unpickled(release, "picture")
    new = Picture(mean=(1, 2, 3), norm=0.5, swap_rb=True, size=(2, 4), letterbox=True, fill=7)
    assert (picture, hash(picture)) == (new, hash(new))

    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    net = load(b"7767517\n2 2\nInput in 0 1 x\nNoop same 1 1 x y", device="cpu")
    result = net.extract("y", pixels, pictures={"x": picture})
    # Shrinking by 4 without antialiasing takes the mean of each block's middle four pixels.
    shrunk = pixels.reshape(2, 4, 2, 4, 3)[:, 1:3, :, 1:3].mean((1, 3))
    boxed = np.pad(shrunk, ((1, 1), (0, 0), (0, 0)), constant_values=7)
    assert_array_equal(result, ((boxed[..., ::-1] - (1, 2, 3)) * 0.5).transpose(2, 0, 1))


@pytest.mark.parametrize("folder", [r for r in RELEASES if r.name != "1699dfa"], ids=lambda r: r.name)
def test_a_pickled_picture_keeps_its_antialiasing(folder):
    """The first release had no such option."""
    new = Picture(size=(2, 4), method="bicubic", antialias=True)
    assert unpickled(folder, "picture-antialiased") == new
