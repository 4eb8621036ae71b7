"""Public trained models agree with ncnn on real pictures."""

import functools
import json

import numpy as np
import pytest
from PIL import Image

from pyncnn_vk import Net
from pyncnn_vk.model import read_graph
from pyncnn_vk.pictures.files import read_picture
from pyncnn_vk.tolerances import TOLERANCES, relative_errors
from support.harness import half
from support.oracle import oracle

pytestmark = pytest.mark.corpus

# Each model's picture, and its (width, height) where the manifest's is needlessly slow on a software driver.
PICTURES = {
    "erdnet_portrait_seg": ("astronaut.jpg", None),
    "fastestdet": ("chelsea.png", None),
    "mtcnn_rnet": ("astronaut.jpg", None),
    "pplcnet_textline_orientation": ("text.png", None),
    "ppocrv5_mobile_det": ("text.png", (256, 96)),
    "slanet_plus_head": (None, None),
    "ultraface_rfb320": ("astronaut.jpg", None),
    "waifu2x_upconv7_x2": ("chelsea.png", (45, 30)),
}


def manifest(corpus):
    return {entry["name"]: entry for entry in json.loads((corpus / "manifest.json").read_text())}


def make_inputs(corpus, entry):
    picture, size = PICTURES[entry["name"]]
    if picture is None:
        generator = np.random.default_rng(0)
        ranges = entry.get("input_ranges", {})
        return {
            name: generator.uniform(*ranges.get(name, entry["input_range"]), shape)
            for name, shape in entry["inputs"].items()
        }
    ((name, (channels, height, width)),) = entry["inputs"].items()
    steps = entry["preprocessing"]
    image = read_picture(corpus / "images" / picture, channels)
    pixels = np.atleast_3d(image.resize(size or (width, height), Image.Resampling.BILINEAR)).transpose(
        2, 0, 1
    )
    pixels = pixels[::-1] if steps["channel_order"] == "BGR" else pixels
    return {name: (pixels - np.reshape(steps["mean"], (-1, 1, 1))) * np.reshape(steps["norm"], (-1, 1, 1))}


@functools.cache
def case(corpus, name):
    """The model's files, its inputs and ncnn's results."""
    entry = manifest(corpus)[name]
    files = corpus / entry["param"], corpus / entry["bin"]
    inputs = make_inputs(corpus, entry)
    return files, inputs, oracle.run(*(file.read_bytes() for file in files), inputs, entry["outputs"])


@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "fp32"),
        pytest.param("vulkan", "fp32", marks=pytest.mark.vulkan),
        pytest.param("vulkan", "half", marks=[pytest.mark.vulkan, pytest.mark.slow]),
    ],
)
@pytest.mark.parametrize("name", PICTURES)
def test_a_trained_model_matches_ncnn(corpus, name, device, precision):
    files, inputs, expected = case(corpus, name)
    precision = half() if precision == "half" else precision
    with Net.load(*files, device=device, precision=precision) as net:
        results = net.run(inputs, expected)
    for blob, reference in expected.items():
        assert results[blob].shape == reference.shape, blob
        assert relative_errors(results[blob], reference).l2 <= TOLERANCES[precision].model, blob


def test_every_graph_that_ncnn_loads_is_parsed(corpus):
    for entry in manifest(corpus).values():
        if entry["ncnn_loads"]:
            graph = read_graph(corpus / entry["param"])
            assert graph.blob_names >= {*entry["inputs"], *entry["outputs"]}, entry["name"]
