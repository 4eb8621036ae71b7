"""The upscaler in models/ is worth shipping, and the README's first command works."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pyncnn_vk import Net
from support.processes import run_program

CHECKOUT = Path(__file__).resolve().parent.parent
MODEL = CHECKOUT / "models" / "upscale2x.param"
SAMPLE = CHECKOUT / "models" / "sample.png"
DEVICES = ["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)]


def to_array(picture):
    return np.asarray(picture, np.float32).transpose(2, 0, 1) / 255


def psnr(result, truth):
    return -10 * np.log10(np.mean((result.clip(0, 1) - truth) ** 2))


def run_script(*arguments, **environment):
    return run_program("tools/run_model.py", *arguments, **environment)


@pytest.mark.parametrize("device", DEVICES)
def test_it_beats_bicubic_on_a_picture_that_it_never_saw(device):
    with Image.open(SAMPLE) as picture:
        truth = picture.convert("RGB")
    small = truth.resize((truth.width // 2, truth.height // 2), Image.Resampling.BICUBIC)
    bicubic = to_array(small.resize(truth.size, Image.Resampling.BICUBIC))
    upscaled = Net.load(MODEL, device=device).extract("out0", {"in0": to_array(small)})
    assert psnr(upscaled, to_array(truth)) > psnr(bicubic, to_array(truth)) + 1


def test_it_is_small():
    assert MODEL.stat().st_size + MODEL.with_suffix(".bin").stat().st_size < 300_000


@pytest.mark.parametrize("device", DEVICES)
def test_the_script_upscales_the_sample(device, tmp_path):
    result = run_script(MODEL, SAMPLE, "-o", tmp_path / "out.png", "--device", device)
    assert result.returncode == 0, result.stderr
    with Image.open(SAMPLE) as sample, Image.open(tmp_path / "out.png") as upscaled:
        assert upscaled.size == (2 * sample.width, 2 * sample.height)
        assert psnr(to_array(upscaled.resize(sample.size)), to_array(sample)) > 35


def test_without_a_driver_it_runs_on_numpy_and_says_why(tmp_path):
    missing = str(tmp_path / "no_driver.json")
    result = run_script(
        MODEL, SAMPLE, "-o", tmp_path / "out.png", VK_DRIVER_FILES=missing, VK_ICD_FILENAMES=missing
    )
    assert result.returncode == 0, result.stderr
    assert "Device: cpu" in result.stdout
    assert "warning: " in result.stderr
    assert "Vulkan" in result.stderr


def test_the_readmes_first_examples_need_only_the_wheel(tmp_path):
    """The package is laid out as pyproject.toml tells the wheel's builder to."""
    settings = (CHECKOUT / "pyproject.toml").read_text("utf-8")
    for folder in json.loads(re.search(r"only-include = (.*)", settings)[1]):
        place = re.search(rf'^{folder} = "(.*)"', settings, re.M)
        shutil.copytree(CHECKOUT / folder, tmp_path / (place[1] if place else folder), dirs_exist_ok=True)
    readme = (CHECKOUT / "README.md").read_text("utf-8")
    command = re.search(r"^pyncnn-vk (.*)", readme, re.M)[1].split()
    script = re.search(r"```python\n(.*?)```", readme, re.S)[1] + "print(bundled('sample.png'))"
    environment = os.environ | {"VK_DRIVER_FILES": "none.json", "VK_ICD_FILENAMES": "none.json"}  # quicker
    for arguments in (["-m", "pyncnn_vk", *command], ["-c", script]):
        line = [sys.executable, *arguments]
        result = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
    assert Path(result.stdout.strip()).is_relative_to(tmp_path.resolve())
    with Image.open(SAMPLE) as sample, Image.open(tmp_path / "large.png") as large:
        assert large.size == (2 * sample.width, 2 * sample.height)
