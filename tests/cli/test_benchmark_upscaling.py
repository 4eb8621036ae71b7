"""The upscaling benchmark, at a size that measures nothing. Its jobs check their own results."""

from pathlib import Path

import pytest

from support.interpolators import write_blender


@pytest.fixture(autouse=True)
def _tools_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")


@pytest.mark.vulkan
def test_a_call_gives_its_figures(tmp_path):
    from benchmarks import upscaling

    sizes = upscaling.Sizes(64, 48, channels=8, layers=3, seconds=0.01)
    assert next(upscaling.call(tmp_path, sizes))["upscale(), ms"] > 0


@pytest.mark.vulkan
def test_an_interpolated_video_gives_its_figures(tmp_path):
    from benchmarks import upscaling, video

    sizes = upscaling.Sizes(64, 48, frames=6, channels=8, layers=3)
    *notes, figures = video.whole(tmp_path, sizes, write_blender(tmp_path))
    assert notes and all(figures[f"{what}, frames/s"] > 0 for what in ("the whole", *video.STAGES))
