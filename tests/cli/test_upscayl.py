"""Replays the command lines that Upscayl builds, and reads standard error as it does."""

import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from pyncnn_vk import RuntimeNotice, gpu
from pyncnn_vk.autotune import verdicts
from pyncnn_vk.cli import realesrgan
from pyncnn_vk.cli.realesrgan import job
from pyncnn_vk.gpu import api

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)
ORIENTATION = ExifTags.Base.Orientation
# Its main process stops the command on the first two, and its window shows a failure on the others.
FAILURE_WORDS = ("Error", "failed", "Invalid GPU", "write", "read", "tile size", "uncaughtException")


@pytest.fixture(autouse=True)
def _model(_in_an_empty_folder, write_model):
    write_model("Input data 0 1 data", "Interp up 1 1 data output 0=1 1=2.0 2=2.0")
    Path("models").mkdir()
    Path("m.param").rename("models/mine-2x.param")


@pytest.fixture
def upscayl(monkeypatch):
    """One pass. The first of a double run has no compression. Each write is one event for Upscayl."""

    def call(source, output, kind, *, compression="0", scale="", width=""):
        words = [
            "-i",
            source,
            "-o",
            output,
            scale and "-s",
            scale,
            "-m",
            "models",
            "-n",
            "mine-2x",
            "-g",
            "-1",
        ]
        words += ["-f", kind, width and "-w", width, compression and "-c", compression]
        events = []
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(sys, "stderr", SimpleNamespace(write=events.append, flush=lambda: None))
            realesrgan.main([word for word in words if word])
        return SimpleNamespace(
            text="".join(events),
            has_failed=any(word in event for event in events for word in FAILURE_WORDS),
            progress=[float(event.strip("%\n")) for event in events if len(event) < 10 and "%" in event],
            files=sum("Successful" in event for event in events),
        )

    return call


@pytest.mark.parametrize(
    ("options", "size"), [({}, (20, 12)), ({"scale": "3"}, (30, 18)), ({"width": "5"}, (5, 3))]
)
@pytest.mark.parametrize("kind", ["png", "jpg", "webp"])
def test_one_picture(upscayl, kind, options, size):
    Image.fromarray(PIXELS).save("in.png")
    seen = upscayl("in.png", f"out.{kind}", kind, **options)
    assert (seen.has_failed, seen.progress, seen.files) == (False, [0, 100], 1)
    assert Image.open(f"out.{kind}").size == size


def test_a_double_run_takes_a_transparent_picture_to_a_jpeg_on_white(upscayl):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save("in.png")
    assert not upscayl("in.png", "out.jpg", "jpg", compression="").has_failed
    assert not upscayl("out.jpg", "out.jpg", "jpg").has_failed
    assert_array_equal(Image.open("out.jpg"), np.full((16, 16, 3), 255))
    assert not Path("out.jpg.png").exists()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_photo_is_upright_whether_or_not_its_tags_are_copied(upscayl, orientation):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    Image.fromarray(PIXELS).save("in.png", exif=exif, dpi=(100, 200))
    upscayl("in.png", "out.png", "png")
    result = Image.open("out.png")
    assert result.getexif()[ORIENTATION] == orientation  # so copying the input's tag changes nothing
    assert result.info["dpi"] == pytest.approx((200, 400), abs=0.1)
    upright = np.asarray(ImageOps.exif_transpose(Image.open("in.png")))
    assert_array_equal(ImageOps.exif_transpose(result), upright.repeat(2, 0).repeat(2, 1))


def test_a_batch_is_counted_and_harmless_warnings_do_not_stop_it(upscayl, monkeypatch):
    Path("in").mkdir()
    Path("out").mkdir()
    text = PngImagePlugin.PngInfo()
    text.add_text("Title", "which a JPEG loses with a warning")
    for name in ("bread", "Error 404", "failed"):
        Image.fromarray(PIXELS).save(f"in/{name}.png", pnginfo=text)
    load = job.Net.load

    def load_with_a_warning(*arguments, **keywords):
        warnings.warn("the driver says: compilation failed", RuntimeNotice, stacklevel=1)
        return load(*arguments, **keywords)

    monkeypatch.setattr(job.Net, "load", load_with_a_warning)
    seen = upscayl("in", "out", "jpg")
    assert (seen.has_failed, seen.files, seen.text.count("warning:")) == (False, 3, 4)


def test_the_warning_of_a_refused_shader_does_not_say_failed():
    refusal = gpu.ShaderFailed("refused")
    refusal.__cause__ = api.CallFailed("vkCreateComputePipelines failed with VK_ERROR_UNKNOWN")
    problem = verdicts.fault_of(refusal).problem
    assert "VK_ERROR_UNKNOWN" in problem and not any(word in problem for word in FAILURE_WORDS)


def test_a_failure_is_seen(upscayl):
    Path("in.png").write_text("no picture")
    assert upscayl("in.png", "out.png", "png").has_failed


@pytest.mark.parametrize(
    ("compression", "quality"), [("0", 100), ("26", 70), ("90", 10), ("96", 90), ("100", 90)]
)
def test_compression_gives_the_quality_of_the_fork(upscayl, compression, quality):
    Image.fromarray(PIXELS).save("in.png")
    Image.fromarray(PIXELS).save("expected.jpg", quality=quality)
    upscayl("in.png", "out.jpg", "jpg", compression=compression)
    assert Image.open("out.jpg").quantization == Image.open("expected.jpg").quantization
