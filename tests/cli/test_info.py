import json
from pathlib import Path

import numpy as np
import pytest

import pyncnn_vk
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.net import planner_of
from support.harness import half, load
from support.kernels import compilation_of

LAYERS = (
    "Input x 0 1 x 0=10 1=10 2=3",
    "Convolution conv 1 1 x a 0=16 1=3 5=1 6=432",
    "ReLU relu 1 1 a b",
    "Split split 1 2 b c d",
    "InnerProduct fc 1 1 c y 0=5 2=5120",
)
HEAD = (
    "PriorBox priors 1 1 d priors 0=4.0, 9=10 10=10",
    "DetectionOutput head 3 1 offsets scores priors found 0=2",
    "Sigmoid after 1 1 found z",
)


@pytest.fixture
def info(cli, write_model):
    def call(arguments, layers=LAYERS):
        write_model(*layers)
        Path("m.bin").unlink()
        result = cli(f"info m.param --json {arguments}")
        assert result.status == 0, result.err
        report = json.loads(result.out)
        return report | {"layers": {layer["name"]: layer for layer in report["layers"]}, "err": result.err}

    return call


def test_shapes_parameters_and_flops(info):
    report = info("--device cpu")
    assert (report["inputs"], report["outputs"]) == ({"x": [3, 10, 10]}, {"d": [16, 8, 8], "y": [5]})
    assert report["parameters"] == 432 + 16 + 5120
    flops = {"x": 0, "conv": 2 * 432 * 64 + 1024, "relu": 1024, "split": 0, "fc": 2 * 5120}
    assert {name: layer["flops"] for name, layer in report["layers"].items()} == flops
    assert report["flops"] == sum(flops.values())
    assert (report["device"], report["memory_bytes"], report["err"]) == ("cpu", None, "")
    assert info("--device cpu --shape 3,5,7 --blob b")["layers"]["relu"]["shapes"] == [[16, 3, 5]]


@pytest.mark.vulkan
def test_it_predicts_the_devices_plan_without_opening_the_device(info, monkeypatch):
    precision = half()
    with monkeypatch.context() as patch:
        patch.setattr(pyncnn_vk.gpu.Device, "__init__", None)
        patch.setattr(pyncnn_vk.gpu, "open_device", None)
        report = info(f"--precision {precision}")
    conv, relu, split = (report["layers"][name] for name in ("conv", "relu", "split"))
    assert (conv["runs_on"], split["runs_on"]) == ("device", "nowhere")
    assert set(conv["kernels"]) & set(relu["kernels"])
    assert conv["elempack"] >= 4

    net = load("m.param", random_weights("m.param"), precision=precision)
    net.run(np.zeros((3, 10, 10)))
    (executable,) = planner_of(net).backend.executables()
    weights = sum(buffer.size for buffer in {weight.memory.buffer for weight in executable.weights})
    blobs = sum(compilation_of(executable).program.arenas)
    assert report["memory_bytes"] == {"weights": weights, "blobs": blobs, "total": weights + blobs}


@pytest.mark.vulkan
def test_shapes_behind_a_host_layer_are_unknown_unless_given(info, cli):
    arguments = "--shape offsets=256 --shape scores=128"
    layers = info(arguments, LAYERS + HEAD)["layers"]
    assert [(layers[name]["runs_on"], layers[name]["shapes"]) for name in ("priors", "head", "after")] == [
        ("constant", [[2, 256]]),
        ("host", None),
        ("device", None),
    ]
    table = cli(f"info m.param {arguments}").out
    for expected in ("16x8x8", "Output: z ?", "Parameters: 5,568", "Device memory:", "layers marked ?"):
        assert expected in table
    assert info("--shape found=7,6", LAYERS + HEAD)["outputs"]["z"] == [7, 6]


@pytest.mark.parametrize("first", ["Input x 0 1 x", "Input x 0 1 x 0=5 1=10 2=10"])
def test_without_a_usable_shape_it_gives_the_rest(info, first):
    report = info("--device cpu", (first, *LAYERS[1:]))
    assert (report["parameters"], report["flops"], report["outputs"]["y"]) == (5568, None, None)
    assert "--shape" in report["err"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--shape 4,10,10", "expected 3 channels"),
        ("--shape nobody=3", "no blob 'nobody'"),
        ("--blob nobody", "no blob 'nobody'"),
        ("--precision fp8", "precision must"),
    ],
)
def test_a_bad_argument_is_an_error(cli, write_model, arguments, cause):
    write_model(*LAYERS)
    result = cli(f"info m.param --device cpu {arguments}")
    assert (result.status, result.out) == (1, "")
    assert cause in result.err
