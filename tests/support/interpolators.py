"""Tiny interpolation models with RIFE's blob names, whose results are known exactly."""

from pathlib import Path

DOUBLER = ["Input x 0 1 x", "Interp double 1 1 x y 0=1 1=2.0 2=2.0"]  # an upscaler, to go with them
_PICTURES = ["Input in0 0 1 in0", "Input in1 0 1 in1", "Input in2 0 1 in2"]
# first + (second - first) * time
BLENDER = [
    *_PICTURES,
    "Split both 1 2 in0 a b",
    "BinaryOp change 2 1 in1 a d 0=1",
    "BinaryOp share 2 1 d in2 s 0=2",
    "BinaryOp sum 2 1 b s out0",
]
# The mean of the two, whatever the time.
AVERAGER = [*_PICTURES, "Eltwise mean 2 1 in0 in1 out0 0=1 -23301=2,0.5,0.5"]


def param_of(layers):
    blobs = sum(int(layer.split()[3]) for layer in layers)
    return "\n".join(["7767517", f"{len(layers)} {blobs}", *layers, ""]).encode()


def write_blender(folder=".", name="blend", layers=BLENDER):
    path = Path(folder, f"{name}.param")
    path.write_bytes(param_of(layers))
    path.with_suffix(".bin").write_bytes(b"")
    return path
