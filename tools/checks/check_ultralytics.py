#!/usr/bin/env python3
"""Check that Ultralytics, unmodified, finds the same boxes over pyncnn_vk.compat as over the ncnn wheel.

Needs: pip install ultralytics pnnx ncnn. It runs offline, on a YOLO11n with random weights, in a temporary
folder.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import pyncnn_vk.compat

_FEWEST_BOXES = 5  # in each picture
_MOST_PIXELS, _MOST_SCORE = 0.1, 1e-3  # between two fp32 runs


def refuse_network(event: str, arguments: tuple[object, ...]) -> None:
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise OSError(f"This check is offline, but something tried {event}{arguments}.")


def import_ultralytics() -> Any:
    """By default it looks up hosts on import, sends analytics, and runs pip."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=os.getcwd())
    sys.addaudithook(refuse_network)
    import ultralytics

    ultralytics.settings.update(sync=False)
    return ultralytics


def sample_pictures(ultralytics: Any) -> list[str]:
    return [str(ultralytics.ASSETS / name) for name in ("bus.jpg", "zidane.jpg")]


def export(ultralytics: Any, size: int) -> str:
    """As initialised, the signal dies out and nothing is detected, so the statistics are fitted first."""
    import cv2
    import torch

    torch.manual_seed(0)
    yolo = ultralytics.YOLO("yolo11n.yaml")
    letterbox = ultralytics.data.augment.LetterBox((size, size))
    pictures = np.stack([letterbox(image=cv2.imread(path)) for path in sample_pictures(ultralytics)])
    x = torch.from_numpy(pictures).flip(3).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        for module in yolo.model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        for branch in yolo.model.model[-1].cv3:
            branch[-1].weight *= 3
            branch[-1].bias.fill_(-4)
        yolo.model.train()(torch.cat([x, x.flip(2), x.flip(3), x.flip(1)]))
    yolo.model.eval()
    return str(yolo.export(format="ncnn", imgsz=size, device="cpu"))


def predict(ultralytics: Any, model: str, size: int, device: str) -> list[np.ndarray]:
    """For each picture, rows of x0, y0, x1, y1, score and class."""
    yolo = ultralytics.YOLO(model, task="detect")
    results = [yolo.predict(path, imgsz=size, device=device)[0] for path in sample_pictures(ultralytics)]
    return [result.boxes.data.numpy() for result in results]


def export_and_predict_over_wheel(size: int) -> tuple[str, list[np.ndarray]]:
    ultralytics = import_ultralytics()
    model = export(ultralytics, size)
    return model, predict(ultralytics, model, size, "cpu")


def predict_over_compat(model: str, size: int, device: str) -> tuple[list[str], list[np.ndarray]]:
    """Also the device of each native run, which shows that the wheel took no part."""
    pyncnn_vk.compat.install()
    with mock.patch.object(pyncnn_vk.Net, "run", autospec=True, side_effect=pyncnn_vk.Net.run) as run:
        boxes = predict(import_ultralytics(), model, size, device)
    return [call.args[0].device for call in run.call_args_list], boxes


def agree(expected: np.ndarray, found: np.ndarray) -> bool:
    print(f"{len(expected)} boxes over the wheel, {len(found)} over pyncnn_vk", end="")
    if len(expected) < _FEWEST_BOXES or len(found) != len(expected):
        print()
        return False
    # Boxes whose scores nearly tie may swap places.
    partners = np.abs(expected[:, None] - found).sum(axis=2).argmin(axis=1)
    gaps = np.abs(expected - found[partners])
    pixels, score = gaps[:, :4].max(), gaps[:, 4].max()
    print(f"; at most {pixels:.1e} pixels and {score:.1e} in score apart")
    same_boxes = len(set(partners)) == len(found) and not gaps[:, 5].any()
    return bool(same_boxes and pixels <= _MOST_PIXELS and score <= _MOST_SCORE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128, help="the side of the model's input")
    parser.add_argument(
        "--device", default="cpu", help="Ultralytics' own; on a GPU, vulkan:0 is fp16 and may miss the bounds"
    )
    options = parser.parse_args()
    start = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            model, expected = pool.submit(export_and_predict_over_wheel, options.size).result()
        devices, found = predict_over_compat(model, options.size, options.device)
        os.chdir(start)
    print(f"{len(devices)} runs on {', '.join(set(devices)) or 'nothing'}")
    verdicts = [agree(*pair) for pair in zip(expected, found, strict=True)]
    depends_on_picture = not np.array_equal(expected[0][:, 4:], expected[1][:, 4:])
    passed = bool(devices) and depends_on_picture and all(verdicts)
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
