#!/usr/bin/env python3
"""Check `pyncnn_vk.resize` against PyTorch and OpenCV. Needs: pip install torch opencv-python-headless."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from pyncnn_vk import resize

# In levels of 255. OpenCV works in fixed point on bytes, and its remap places samples to 1/32 of a pixel.
_MOST_FOR_FLOATS, _MOST_FOR_BYTES = 0.01, 1
_SIZES = (((37, 53), (80, 61)), ((64, 48), (19, 23)), ((5, 9), (36, 20)))  # (h, w) and (width, height)


def by_torch(x: np.ndarray, size: tuple[int, int], mode: str, **options: bool) -> np.ndarray:
    planes = torch.from_numpy(x).permute(2, 0, 1)[None].double()
    y = torch.nn.functional.interpolate(planes, size[::-1], mode=mode, **options)[0].permute(1, 2, 0).numpy()
    return y.clip(0, 255).round() if x.dtype == np.uint8 else y


def cases(x: np.ndarray, size: tuple[int, int]) -> Iterator[tuple[str, dict[str, object], np.ndarray]]:
    yield "PyTorch", {"method": "nearest"}, by_torch(x, size, "nearest-exact")
    top_left = {"method": "nearest", "sampling": "top-left"}
    yield "PyTorch", top_left, by_torch(x, size, "nearest")
    yield "OpenCV", top_left, cv2.resize(x, size, interpolation=cv2.INTER_NEAREST)
    for method, flag in (("bilinear", cv2.INTER_LINEAR), ("bicubic", cv2.INTER_CUBIC)):
        for align in (False, True):
            yield (
                "PyTorch",
                {"method": method, "align_corners": align},
                by_torch(x, size, method, align_corners=align),
            )
        yield "OpenCV", {"method": method}, cv2.resize(x, size, interpolation=flag)
        if size[0] % x.shape[1] == size[1] % x.shape[0] == 0:
            grid = [
                np.arange(new, dtype="f") * old / new for new, old in zip(size, x.shape[1::-1], strict=True)
            ]
            remapped = cv2.remap(x, *np.meshgrid(*grid), flag, borderMode=cv2.BORDER_REPLICATE)
            yield "OpenCV", {"method": method, "sampling": "top-left"}, remapped


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="vulkan")
    device, rng, verdicts = parser.parse_args().device, np.random.default_rng(0), []
    for shape, size in _SIZES:
        for dtype, most in ((np.float32, _MOST_FOR_FLOATS), (np.uint8, _MOST_FOR_BYTES)):
            x = rng.integers(0, 256, (*shape, 3)).astype(dtype)
            for peer, options, expected in cases(x, size):
                difference = np.abs(np.float64(resize(x, size, device=device, **options)) - expected).max()
                verdicts.append(difference <= most)
                if not verdicts[-1]:
                    print(f"{x.dtype} {shape} to {size}, {options}: {difference:.3g} from {peer}")
    print(f"{sum(verdicts)} of {len(verdicts)} cases agree.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
