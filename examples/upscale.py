"""Enlarge the sample with the bundled model, and save a part of it beside its bicubic enlargement.

python examples/upscale.py before-and-after.png
"""

import argparse
from pathlib import Path

from PIL import Image

from pyncnn_vk import Net, upscale

MODELS = Path(__file__).resolve().parent.parent / "models"
WIDTH, HEIGHT, GAP = 400, 220, 8

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output")
arguments = parser.parse_args()

small = Image.open(MODELS / "sample.png")
with Net.load(MODELS / "upscale2x.param") as net:
    after = upscale(net, small)
before = small.resize(after.size, Image.Resampling.BICUBIC)

sheet = Image.new("RGB", (2 * WIDTH + GAP, HEIGHT), "white")
for left, picture in ((0, before), (WIDTH + GAP, after)):
    sheet.paste(picture.crop((0, 0, WIDTH, HEIGHT)), (left, 0))
sheet.save(arguments.output, optimize=True)
