"""The scripts in examples/, run as their users would, on models whose right answer is known."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from pyncnn_vk.model import format_tagged
from support.processes import run_program

CHECKOUT = Path(__file__).resolve().parent.parent

pytestmark = pytest.mark.vulkan

MEAN_COLOUR = """7767517
2 2
Input in 0 1 in0
Pooling mean 1 1 in0 out0 0=1 4=1
"""
# Each 32x32 cell of a 64x64 picture is an anchor with a fixed box. Its one score is how red the cell is.
RED_CELLS = """7767517
6 6
Input in 0 1 in0
Pooling cells 1 1 in0 cells 0=1 1=32 2=32
Convolution redness 1 1 cells redness 0=1 1=1 6=3
Reshape scores 1 1 redness scores 0=4 1=1
MemoryData boxes 0 1 boxes 0=4 1=4
Concat rows 2 1 boxes scores out0
"""


def run_example(name, *arguments):
    done = run_program(f"examples/{name}.py", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_classify(tmp_path):
    (tmp_path / "m.param").write_text(MEAN_COLOUR)
    (tmp_path / "labels.txt").write_text("red\r\ngreen\r\nblue\r\n", "utf-8-sig")
    Image.new("RGB", (50, 30), (124, 230, 0)).save(tmp_path / "in.png")
    lines = run_example("classify", *(tmp_path / name for name in ("m.param", "in.png", "labels.txt")))
    shares, names = zip(*(line.split("%  ") for line in lines), strict=True)
    odds = np.exp([(230 - 116.28) / 57.12, (124 - 123.675) / 58.395, -103.53 / 57.375])
    assert names == ("green", "red", "blue")
    np.testing.assert_allclose(np.float64(shares), 100 * odds / odds.sum(), atol=0.2)


def test_detect_maps_boxes_back_and_drops_those_that_overlap(tmp_path):
    boxes = np.float32([[16, 32, 20, 10], [48, 32, 20, 10], [17, 32, 20, 10], [48, 40, 20, 10]])
    (tmp_path / "m.param").write_text(RED_CELLS)
    (tmp_path / "m.bin").write_bytes(format_tagged(np.float32([1, -1, 0])) + boxes.T.tobytes())
    picture = Image.new("RGB", (128, 64))
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 0, 63, 31), (204, 0, 0))
    pen.rectangle((0, 32, 63, 63), (153, 0, 0))
    picture.save(tmp_path / "in.png")
    files = (tmp_path / name for name in ("m.param", "in.png", "out.png"))
    assert run_example("detect", *files, "--size", "64") == ["class 0: 0.40 at [12, 22, 52, 42]"]
    with Image.open(tmp_path / "out.png") as drawn:
        assert drawn.getpixel((12, 32)) == (255, 0, 0) and drawn.getpixel((76, 32)) == (0, 0, 0)


def test_upscale_makes_the_picture_in_the_readme(tmp_path):
    run_example("upscale", tmp_path / "out.png")
    with (
        Image.open(tmp_path / "out.png") as made,
        Image.open(CHECKOUT / "docs/before-and-after.png") as shown,
    ):
        assert np.abs(np.int16(made) - np.int16(shown)).max() <= 1


def test_custom_layer():
    x = np.array([-1, 0.5, 1])
    (line,) = run_example("custom_layer")
    np.testing.assert_allclose(np.float64(line.split()), x + np.sin(2 * x) ** 2 / 2, atol=3e-3)
