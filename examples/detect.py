"""Draw the boxes that a YOLOv8 or YOLO11 finds, as exported by `yolo export format=ncnn`.

python examples/detect.py yolo11n_ncnn_model/model.ncnn.param street.jpg boxes.png
"""

import argparse

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from pyncnn_vk import Net, Picture

LEAST_SCORE, MOST_OVERLAP = 0.25, 0.45


def overlaps(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Intersection over union. A box is left, top, right, bottom."""
    sides = np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])
    shared = sides.clip(0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (boxes[:, 2:] - boxes[:, :2]).prod(1) - shared)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("picture")
parser.add_argument("output")
parser.add_argument("--size", type=int, default=640, help="the imgsz of the export")
arguments = parser.parse_args()

letterbox = Picture(size=(arguments.size, arguments.size), letterbox=True)
photo = ImageOps.exif_transpose(Image.open(arguments.picture)).convert("RGB")
with Net.load(arguments.model) as net:
    # A row for each anchor: the centre and size of its box, then a score for each class.
    rows = net.extract("out0", photo, pictures={"in0": letterbox}).T

left, top, width, _ = letterbox.placement(*photo.size)
centres, halves = rows[:, :2] - (left, top), rows[:, 2:4] / 2
boxes = np.hstack([centres - halves, centres + halves]) * photo.width / width
scores, classes = rows[:, 4:].max(1), rows[:, 4:].argmax(1)

pen = ImageDraw.Draw(photo)
queue = np.argsort(-scores)[: np.sum(scores >= LEAST_SCORE)]
while len(queue):
    best, rest = queue[0], queue[1:]
    label = f"class {classes[best]}: {scores[best]:.2f}"
    print(label, "at", boxes[best].round().astype(int).tolist())
    pen.rectangle(boxes[best].tolist(), outline="red", width=2)
    pen.text((boxes[best, :2] + 4).tolist(), label, fill="red")
    queue = rest[(classes[rest] != classes[best]) | (overlaps(boxes[best], boxes[rest]) <= MOST_OVERLAP)]
photo.save(arguments.output)
