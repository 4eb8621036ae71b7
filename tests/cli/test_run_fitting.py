"""--pad-to, --letterbox and JSON."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

RUN = "run m.param --device cpu "
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 10, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def _picture(_in_an_empty_folder):
    Image.fromarray(PIXELS).save("in.png")


def test_padding_makes_a_multiple_and_a_picture_is_cut_back(cli, write_model):
    write_model(
        "Input x 0 1 x",
        "Split s 1 2 x a b",
        "Reorg down 1 1 a c 0=4",
        "PixelShuffle up 1 1 c d 0=4",
        "Eltwise most 2 1 b d e 0=2",
        "Interp double 1 1 e y 0=1 1=2.0 2=2.0",
    )
    assert "multiples of 4, such as 8 and 12" in cli(RUN + "in.png -o out.png").err
    assert "Input: x 3x8x12" in cli(RUN + "in.png -o out.png --pad-to 4").out
    assert_array_equal(Image.open("out.png"), PIXELS.repeat(2, 0).repeat(2, 1))
    np.save("in.npy", PIXELS.transpose(2, 0, 1))
    cli(RUN + "in.npy -o out.npy --pad-to 16x4")
    expected = np.pad(PIXELS, [(0, 3), (0, 6), (0, 0)], "edge").transpose(2, 0, 1)
    assert_array_equal(np.load("out.npy")[:, ::2, ::2], expected)
    assert "must be a multiple" in cli(RUN + "in.png -o out.png --pad-to 4 --size 10").err


def test_a_letterbox_keeps_the_proportions_and_says_where_the_picture_lies(cli, write_model):
    write_model("Input x 0 1 x 0=10 1=9 2=3", "ReLU same 1 1 x y")
    assert "Letterbox: x 10x5 at 0,2" in cli(RUN + "in.png -o out.png --letterbox").out
    assert_array_equal(Image.open("out.png"), np.pad(PIXELS, [(2, 2), (0, 0), (0, 0)], constant_values=114))
    write_model("Input x 0 1 x", "ReLU same 1 1 x y")
    assert "needs --size" in cli(RUN + "in.png -o out.png --letterbox").err


def test_json_holds_every_output_and_nothing_else(cli, write_model):
    write_model("Input x 0 1 x", "Split s 1 2 x a b", "ReLU r 1 1 a boxes", "UnaryOp l 1 1 b log 0=8")
    Path("in").mkdir()
    np.save("in/a.npy", [[0.1, -1], [1, 0]])
    expected = {"boxes": [[0.1, 0], [1, 0]], "log": [[pytest.approx(np.log(0.1)), None], [0, None]]}
    assert json.loads(cli(RUN + "in/a.npy --format json").out) == expected
    cli(RUN + "in/a.npy -o one.json")
    cli(RUN + "in -o out --format json")
    assert json.loads(Path("one.json").read_text()) == json.loads(Path("out/a.json").read_text()) == expected
