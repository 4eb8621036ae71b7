"""The upscaling benchmark, at a size that measures nothing. Its jobs check their own results."""

from pathlib import Path

import pytest


@pytest.mark.vulkan
@pytest.mark.parametrize(("job", "figure"), [("call", "upscale(), ms"), ("video", "the whole, frames/s")])
def test_a_job_gives_its_figures(job, figure, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    from benchmarks import upscaling

    sizes = upscaling.Sizes(64, 48, frames=6, channels=8, layers=3, seconds=0.01)
    assert next(getattr(upscaling, job)(tmp_path, sizes))[figure] > 0
