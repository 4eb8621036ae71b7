"""Print the five likeliest classes of a picture, by an ImageNet classifier that gives logits.

python examples/classify.py resnet18.ncnn.param cat.jpg [labels.txt]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pyncnn_vk import Net, Picture

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("picture")
parser.add_argument("labels", nargs="?", type=Path, help="a text file with one name a line")
arguments = parser.parse_args()

# The picture goes up as bytes; the device resizes and normalises it.
imagenet = Picture(size=(224, 224), mean=(123.675, 116.28, 103.53), norm=(1 / 58.395, 1 / 57.12, 1 / 57.375))
photo = ImageOps.exif_transpose(Image.open(arguments.picture)).convert("RGB")
with Net.load(arguments.model) as net:
    logits = net.extract(net.output_names[0], photo, pictures={net.input_names[0]: imagenet}).ravel()

odds = np.exp(logits - logits.max())
names = arguments.labels.read_text("utf-8-sig").splitlines() if arguments.labels else range(len(logits))
for index in np.argsort(-logits)[:5]:
    print(f"{odds[index] / odds.sum():6.1%}  {names[index]}")
