"""The speed-ups as a bar chart in SVG."""

from html import escape
from typing import Any

from benchmarks.measure import OURS, PEER

_WIDTH, _LABELS, _BARS, _ROW, _TOP = 760, 160, 400, 22, 40


def draw(results: dict[str, Any]) -> str:
    models = sorted((m for m in results["models"] if m["speed_up"]), key=lambda m: -m["speed_up"])
    if not models:
        raise SystemExit("error: there is no speed-up to draw")
    unit, height = _BARS / models[0]["speed_up"], _TOP + _ROW * len(models) + 24
    title = f"Times as fast as ncnn's Vulkan back end on {models[0]['scores'][OURS]['device']}"
    parts = [
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
        f'<text x="10" y="22" font-weight="bold">{escape(title)}: {results["geometric_mean"]:.1f}x</text>',
    ]
    for number, model in enumerate(models):
        y, length = _TOP + number * _ROW, model["speed_up"] * unit
        ours, peer = (model["scores"][name]["milliseconds"] for name in (OURS, PEER))
        name = escape(model["model"].rpartition("/")[2])
        figures = f"{model['speed_up']:.1f}x ({ours:.2f} ms against {peer:.2f})"
        parts += [
            f'<text x="{_LABELS - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
            f'<rect x="{_LABELS}" y="{y}" width="{length:.0f}" height="{_ROW - 5}" fill="#3b7dd8"/>',
            f'<text x="{_LABELS + length + 6:.0f}" y="{y + 13}">{figures}</text>',
        ]
    parts.append(f'<path d="M{_LABELS + unit:.0f} {_TOP - 4}V{height - 22}" stroke="black"/>')
    parts.append(f'<text x="{_LABELS + unit:.0f}" y="{height - 8}" text-anchor="middle">ncnn</text>')
    size = f'width="{_WIDTH}" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
