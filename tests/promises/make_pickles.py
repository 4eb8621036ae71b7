"""Writes a release's pickles into the folder given as the argument, which is named by the release's commit.

Run it with that release on PYTHONPATH, and never replace the pickles of an earlier release.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from pyncnn_vk import Net, Picture

PARAM = b"""7767517
4 4
Input in 0 1 x
Convolution mix 1 1 x mixed 0=3 1=1 5=1 6=9
ReLU relu 1 1 mixed y
Sort sort 1 1 y sorted
"""
MIXING = np.float32([[1, 2, 0], [0, -1, 3], [0.5, 0, 1]])
BIAS = np.float32([1, -2, 0.25])

if __name__ == "__main__":
    weights = bytes(4) + MIXING.tobytes() + BIAS.tobytes()  # a tag of zero announces float32
    options = {"precision": "fp32", "max_elempack": 4, "storage": "image", "fuse": False}
    objects = {
        "net-cpu": Net.load(PARAM, weights, device="cpu", layers={"Sort": np.sort}),
        "net-vulkan": Net.load(PARAM, weights, device="vulkan", layers={"Sort": np.sort}, **options),
        "picture": Picture(mean=(1, 2, 3), norm=0.5, swap_rb=True, size=(2, 4), letterbox=True, fill=7),
        "picture-antialiased": Picture(size=(2, 4), method="bicubic", antialias=True),
    }
    for name, value in objects.items():
        Path(sys.argv[1], f"{name}.pickle").write_bytes(pickle.dumps(value, 4))
