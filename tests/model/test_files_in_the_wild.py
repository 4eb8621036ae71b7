"""Irregularities that real files have, and the keys that every layer may have."""

import json

import numpy as np
import pytest

from pyncnn_vk import Net
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import format_param_bin, read_graph
from pyncnn_vk.pictures.files import read_picture
from pyncnn_vk.pictures.resize import resize
from support.harness import assert_close, half, load, random_array
from support.oracle import oracle

pytestmark = pytest.mark.filterwarnings("error::pyncnn_vk.RuntimeNotice")


@pytest.mark.parametrize("device", ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
@pytest.mark.parametrize("blob_count", [1, 4, 999])
def test_a_sloppy_file_runs(device, blob_count):
    """The file has no Input layer, Split or final newline, repeats a name, and hints at a wrong shape."""
    lines = (
        "ReLU same 1 1 x a -23330=4,3,9,9,9",
        "BinaryOp same 2 1 a a b 0=2",
        "Eltwise same 3 1 x a b y 0=1",
    )
    net = load("\n".join(["7767517", f"3 {blob_count}", *lines]).encode(), device=device)
    assert net.input_shapes == {"x": None}
    assert net.extract("y", [-2, 3]).tolist() == [-2, 15]


def test_each_output_of_an_input_layer_has_its_own_hint():
    net = Net.load(b"7767517\n1 3\nInput in 0 3 a b c -23330=12,1,5,1,1,0,0,0,0,3,4,3,2", device="cpu")
    assert net.input_shapes == {"a": (5,), "b": None, "c": (2, 3, 4)}


@pytest.mark.vulkan
@pytest.mark.parametrize(("featmask", "is_exact"), [(0, False), (1, True), (2, True), (0b11111100, False)])
def test_a_featmask_keeps_a_layer_out_of_fp16(featmask, is_exact):
    lines = (
        f"BinaryOp up 1 1 x big 0=0 1=1 2=4096.5 31={featmask}",
        "BinaryOp down 1 1 big y 0=1 1=1 2=4096.5",
    )
    precision = half()
    net = load("\n".join(["7767517", "2 3", *lines]).encode(), precision=precision, fuse=False)
    assert net.extract("y", np.ones(4)).tolist() == [1.0 if is_exact else -0.5] * 4


def test_a_binary_param_gives_what_its_text_gives():
    text = b"""7767517
        4 4
        Input in 0 1 x 0=4 1=3 2=2 -23330=4,3,4,3,2
        Convolution c 1 1 x a 0=6 1=3 4=-233 5=1 6=108 9=3 -23310=2,-0.5,0.5 31=3
        Crop k 1 1 a b -23309=1,1 -23310=1,-1 -23311=1,0
        Reshape r 1 1 b y 6="-1,0c"
    """
    weights, x = random_weights(text), random_array(np.random.default_rng(0), (2, 3, 4))
    binary = Net.load(format_param_bin(read_graph(text).layers), weights, device="cpu")
    assert (binary.input_shapes, binary.output_names) == ({"0": (2, 3, 4)}, ["3"])
    assert_close(binary.extract("3", x), oracle.run(text, weights, {"x": x}, ["y"])["y"])


@pytest.mark.corpus
def test_a_trained_binary_model_finds_its_qr_code(corpus):
    entries = json.loads((corpus / "manifest.json").read_text())
    (entry,) = [entry for entry in entries if entry["name"] == "wechat_qrcode_ssd"]
    picture = read_picture(corpus / "images" / "qrcode.png", 1)
    x = resize(picture, (384, 384), antialias=True, device="cpu")[None] / 255
    ((label, score, x0, y0, x1, y1),) = Net.load(corpus / entry["param"], device="cpu").extract("212", x)
    assert (label, score > 0.9) == (1, True)
    dark_rows, dark_columns = np.nonzero(x[0] < 0.1)
    assert x0 < np.median(dark_columns) / 384 < x1
    assert y0 < np.median(dark_rows) / 384 < y1
