#!/usr/bin/env python3
"""Train the bundled 2x super-resolution model and export it with pnnx.

Needs the convert extra and scikit-image. A few minutes on one core.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pnnx
import skimage.data
import torch
from PIL import Image
from torch import nn

MODELS = Path(__file__).resolve().parents[2] / "models"
# Public-domain and CC0 pictures inside the scikit-image wheel; models/README.md credits them.
TRAINING_PICTURES = ("astronaut", "brick", "camera", "coffee", "horse", "rocket", "text")
UNSEEN_PICTURE = "chelsea"
SCALE = 2
WIDTH = 24
HIDDEN_LAYERS = 3
PATCH = 32
BATCH = 8

Pair = tuple[torch.Tensor, torch.Tensor]


class Upscaler(nn.Module):
    """Bicubic enlargement plus a correction that is computed at the low resolution."""

    def __init__(self) -> None:
        super().__init__()
        layers = [nn.Conv2d(3, WIDTH, 3, padding=1), nn.PReLU(WIDTH)]
        for _ in range(HIDDEN_LAYERS):
            layers += [nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.PReLU(WIDTH)]
        last = nn.Conv2d(WIDTH, 3 * SCALE**2, 3, padding=1)
        # Training starts from plain bicubic, so that a short run is spent on improving it.
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.correction = nn.Sequential(*layers, last, nn.PixelShuffle(SCALE))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.correction(x - 0.5) + nn.functional.interpolate(x, scale_factor=SCALE, mode="bicubic")


def load_picture(name: str) -> Image.Image:
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def to_tensor(picture: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 255


def make_pair(picture: Image.Image, zoom: float = 1.0) -> Pair:
    """A picture at low and at high resolution. Zooming out sharpens it and hides JPEG blocks."""
    width, height = (int(extent * zoom) // SCALE for extent in picture.size)
    high = picture.resize((width * SCALE, height * SCALE), Image.Resampling.LANCZOS)
    return to_tensor(high.resize((width, height), Image.Resampling.BICUBIC)), to_tensor(high)


def draw_patch(pairs: list[Pair], rng: np.random.Generator) -> Pair:
    """A random patch, turned, mirrored and recoloured to make the most of so few pictures."""
    low, high = pairs[rng.integers(len(pairs))]
    top, left = (rng.integers(extent - PATCH + 1) for extent in low.shape[1:])
    channels, turns = rng.permutation(3).tolist(), int(rng.integers(4))
    mirror, invert = rng.random(2) < 0.5

    def cut(picture: torch.Tensor, scale: int) -> torch.Tensor:
        patch = picture[:, top * scale : (top + PATCH) * scale, left * scale : (left + PATCH) * scale]
        patch = patch[channels].rot90(turns, (1, 2))
        patch = patch.flip(2) if mirror else patch
        return 1 - patch if invert else patch

    return cut(low, 1), cut(high, SCALE)


def train(steps: int) -> Upscaler:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    pairs = [make_pair(load_picture(name), zoom) for name in TRAINING_PICTURES for zoom in (1.0, 0.75, 0.5)]
    model = Upscaler()
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        low, high = map(torch.stack, zip(*(draw_patch(pairs, rng) for _ in range(BATCH)), strict=True))
        loss = nn.functional.smooth_l1_loss(model(low), high, beta=0.02)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.5f}", flush=True)
    return model.eval()


def report(model: Upscaler) -> None:
    low, high = make_pair(load_picture(UNSEEN_PICTURE))
    bicubic = nn.functional.interpolate(low[None], scale_factor=SCALE, mode="bicubic")
    for name, result in (("bicubic", bicubic), ("model", model(low[None]).detach())):
        psnr = -10 * torch.log10(((result[0].clamp(0, 1) - high) ** 2).mean())
        print(f"{name} on {UNSEEN_PICTURE}: {psnr:.2f} dB")


def export(model: Upscaler, stem: Path) -> None:
    # pnnx leaves half a dozen other files beside the two that we want.
    with tempfile.TemporaryDirectory() as scratch:
        pnnx.export(model, f"{scratch}/model.pt", torch.rand(1, 3, PATCH, PATCH))
        for suffix in (".param", ".bin"):
            shutil.copyfile(f"{scratch}/model.ncnn{suffix}", stem.with_suffix(suffix))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--output", type=Path, default=MODELS / "upscale2x", help="path without a suffix")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = train(arguments.steps)
    report(model)
    export(model, arguments.output)


if __name__ == "__main__":
    main()
