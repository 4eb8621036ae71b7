#!/usr/bin/env python3
"""Convert a Hugging Face image classifier to ncnn with pnnx, and compare its top five with PyTorch's.

Needs the convert extra, torchvision, timm and transformers. The exit status is 1 if the top fives differ.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pnnx
import torch
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from pyncnn_vk import Net


class Logits(torch.nn.Module):
    """pnnx traces tensors, and a transformers model returns a record."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=pixels).logits


def fetch(name: str, picture: Image.Image) -> tuple[torch.nn.Module, torch.Tensor]:
    """The model, and the picture as that model wants it."""
    if name.startswith("timm/"):
        import timm

        model = timm.create_model(f"hf-hub:{name}", pretrained=True)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model.eval(), transform(picture)[None]
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    pixels = AutoImageProcessor.from_pretrained(name)(picture, return_tensors="pt").pixel_values
    return Logits(AutoModelForImageClassification.from_pretrained(name)).eval(), pixels


def top_five(logits: np.ndarray) -> list[int]:
    return np.argsort(-logits.ravel())[:5].tolist()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="such as timm/resnet18.a1_in1k or google/vit-base-patch16-224")
    parser.add_argument("picture", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("build/converted"), help="a folder")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    model, pixels = fetch(arguments.name, Image.open(arguments.picture).convert("RGB"))
    stem = "".join(c if c.isalnum() else "_" for c in arguments.name)
    arguments.output.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        expected = model(pixels).numpy()
        pnnx.export(model, str(arguments.output / f"{stem}.pt"), (pixels,))
    param = arguments.output / f"{stem}.ncnn.param"
    with Net.load(param, device=arguments.device) as net:
        logits = net.extract("out0", pixels[0].numpy())
        print(f"{param} on {net.device}")
    print(f"PyTorch:   {top_five(expected)}\npyncnn_vk: {top_five(logits)}")
    print(f"Largest difference of a logit: {np.abs(logits.ravel() - expected.ravel()).max():.2g}")
    return 0 if top_five(logits) == top_five(expected) else 1


if __name__ == "__main__":
    sys.exit(main())
