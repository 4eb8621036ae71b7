#!/usr/bin/env python3
"""Draw models/sample.png: a landscape with the edges, thin lines and lettering that upscalers blur."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIZE = (320, 240)
OVERSAMPLING = 4  # Pillow draws without antialiasing, so draw large and shrink
WIDTH, HEIGHT = (extent * OVERSAMPLING for extent in SIZE)


def sky() -> Image.Image:
    rows = np.linspace((40, 90, 170), (255, 205, 150), HEIGHT).astype(np.uint8)
    return Image.fromarray(np.repeat(rows[:, None], WIDTH, axis=1))


def draw_sun(pen: ImageDraw.ImageDraw, x: int, y: int) -> None:
    colour = (255, 228, 130)
    pen.ellipse((x - 80, y - 80, x + 80, y + 80), fill=colour)
    for angle in np.linspace(0, 2 * np.pi, 20, endpoint=False):
        pen.line([(x + r * np.cos(angle), y + r * np.sin(angle)) for r in (105, 170)], colour, width=8)


def draw_hills(pen: ImageDraw.ImageDraw, rng: np.random.Generator) -> None:
    for level, colour in ((520, (105, 110, 150)), (650, (65, 105, 115)), (790, (70, 130, 75))):
        ridge = [(x, level + int(rng.integers(-70, 70))) for x in range(0, WIDTH + 1, WIDTH // 10)]
        pen.polygon([*ridge, (WIDTH, HEIGHT), (0, HEIGHT)], fill=colour)


def draw_tree(pen: ImageDraw.ImageDraw, x: int, y: int) -> None:
    pen.rectangle((x - 7, y - 30, x + 7, y), fill=(80, 50, 30))
    for tier in range(3):
        base, spread = y - 30 - 42 * tier, 52 - 12 * tier
        pen.polygon([(x - spread, base), (x + spread, base), (x, base - 75)], fill=(20, 70 + 10 * tier, 45))


def draw_house(pen: ImageDraw.ImageDraw, x: int, y: int) -> None:
    pen.rectangle((x, y - 150, x + 260, y), fill=(245, 235, 215), outline=(60, 40, 30), width=6)
    pen.polygon([(x - 30, y - 150), (x + 290, y - 150), (x + 130, y - 270)], fill=(180, 60, 45))
    pen.rectangle((x + 175, y - 105, x + 230, y), fill=(90, 55, 35))
    for left in (x + 35, x + 80):
        for top in (y - 115, y - 72):
            pen.rectangle((left, top, left + 35, top + 33), fill=(60, 110, 170))


def main() -> None:
    rng = np.random.default_rng(3)
    picture = sky()
    pen = ImageDraw.Draw(picture)
    draw_sun(pen, 1030, 240)
    draw_hills(pen, rng)
    for x in range(70, 720, 105):
        draw_tree(pen, x, int(rng.integers(850, 940)))
    draw_house(pen, 860, 910)
    pen.text((70, 80), "pyncnn_vk", fill="white", font=ImageFont.load_default(140))
    pen.text((76, 260), "ncnn models on Vulkan", fill="white", font=ImageFont.load_default(64))
    path = Path(__file__).resolve().parents[2] / "models" / "sample.png"
    picture.resize(SIZE, Image.Resampling.LANCZOS).save(path, optimize=True)


if __name__ == "__main__":
    main()
