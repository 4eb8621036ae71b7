"""The inputs and weights that verify, bench and profile make up suit the model."""

import re
from pathlib import Path

import numpy as np
import pytest

from pyncnn_vk import Net
from pyncnn_vk.cli.random_data import noise_inputs
from pyncnn_vk.layers.loading.random_weights import random_weights

BENCH = "bench m.param --device cpu --seconds 0"


def seeded_net():
    return Net.load("m.param", random_weights("m.param"), device="cpu")


@pytest.mark.parametrize("command", [BENCH, "verify m.param", "info m.param --device cpu"])
@pytest.mark.parametrize(("sizes", "shape"), [("0=3 1=12 2=10", "3x12x10"), ("0=4 1=12 2=3", "3x12x4")])
def test_an_input_line_is_read_in_the_order_that_fits(cli, write_model, command, sizes, shape):
    write_model(f"Input x 0 1 x {sizes}", "ReLU r 1 1 x r", "Convolution c 1 1 r y 0=2 1=3 6=54")
    Path("m.bin").unlink()
    result = cli(command)
    assert result.status == 0
    assert shape in result.out


@pytest.mark.parametrize(
    ("readers", "shape"),
    [
        (["Convolution c 1 1 x y 0=2 1=3 6=54"], "3,224,224"),
        (["ReLU r 1 1 x r", "Convolution c 1 1 r y 0=2 1=3 6=18"], "1,224,224"),
        (["Convolution c 1 1 x y 0=2 1=3 6=108"], "6,64,64"),
        (["ConvolutionDepthWise c 1 1 x y 0=2 1=1 6=12 7=2"], "12,64,64"),
        (["Convolution1D c 1 1 x y 0=2 1=3 6=480"], "80,64"),
        (["Convolution3D c 1 1 x y 0=2 1=2 6=80"], "5,16,64,64"),
        (["Embed e 1 1 x y 0=4 1=50 3=200"], "64"),
        (["InnerProduct p 1 1 x y 0=2 2=20"], "64,10"),
        (["LSTM l 1 1 x y 0=2 1=56"], "64,7"),
        (["Gemm g 1 1 x y 3=1 5=1 6=1 8=2 9=9 10=-1"], "64,9"),
        (["LayerNorm n 1 1 x y 0=24"], "64,24"),
        (["MultiHeadAttention a 1 1 x y 0=8 1=2 2=64"], "64,8"),
    ],
)
def test_the_suggested_shape_fits_the_first_reader(cli, write_model, readers, shape):
    write_model("Input x 0 1 x", *readers)
    Path("m.bin").unlink()
    assert re.findall(r"--shape x=(\S+)", cli(BENCH).err) == [shape]
    assert cli(f"{BENCH} --shape x={shape}").status == 0


def test_ids_come_from_the_whole_table_and_other_inputs_stay_small(write_model):
    write_model(
        "Input ids 0 1 ids 0=400",
        "Input gain 0 1 gain 0=4",
        "Split s 1 2 ids a b",
        "Reshape r 1 1 a flat 0=-1",
        "Embed words 1 1 flat w 0=4 1=20 3=80",
        "Embed few 1 1 b f 0=4 1=2 3=8",
        "BinaryOp scaled 2 1 w gain y 0=2",
    )
    inputs = noise_inputs(seeded_net(), None, ["y", "f"])
    assert set(inputs["ids"]) == set(range(20))
    assert 0 < inputs["gain"].min() < inputs["gain"].max() < 1


def hard_swish(n):
    return [
        f"MemoryData three 0 1 three{n} 0=1",
        f"MemoryData six 0 1 six{n} 0=1",
        f"BinaryOp add 2 1 c{n} three{n} sum{n} 0=0",
        f"Clip clip 1 1 sum{n} gate{n} 0=0.0 1=6.0",
        f"BinaryOp mul 2 1 c{n} gate{n} product{n} 0=2",
        f"BinaryOp div 2 1 product{n} six{n} x{n + 1} 0=3",
    ]


def spelt_out_norm(n):
    return [
        f"MemoryData two 0 1 two{n} 0=1",
        f"MemoryData eps 0 1 eps{n} 0=1",
        f"BinaryOp pow 2 1 c{n} two{n} square{n} 0=6",
        f"BinaryOp add 2 1 square{n} eps{n} sum{n} 0=0",
        f"UnaryOp sqrt 1 1 sum{n} root{n} 0=5",
        f"BinaryOp div 2 1 c{n} root{n} x{n + 1} 0=3",
    ]


@pytest.mark.parametrize("block", [hard_swish, spelt_out_norm])
def test_seeded_constants_keep_a_deep_model_within_fp16(write_model, block):
    blocks = ([f"Convolution c 1 1 x{n} c{n} 0=8 1=1 5=1 6=64", *block(n)] for n in range(20))
    write_model("Input x 0 1 x0", *(line for lines in blocks for line in lines))
    x = np.random.default_rng(0).random((8, 4, 4))
    results = seeded_net().run(x, [f"x{n + 1}" for n in range(20)])
    assert all(1e-4 < np.abs(y).max() < 100 for y in results.values())
