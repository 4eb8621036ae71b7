"""tools/benchmark.py, on a corpus of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "tools" / "benchmark.py"


@pytest.mark.vulkan
def test_a_broken_model_is_reported_and_the_rest_are_measured(write_model):
    write_model("Input x 0 1 x", "InnerProduct f 1 1 x z 0=8 2=128", "Softmax s 1 1 z y 1=1")
    Path("corpus").mkdir()
    entry = {"param": "../m.param", "inputs": {"x": [16]}, "input_range": [0, 1], "outputs": ["y"]}
    manifest = [entry | {"name": "short", "bin": "../m.bin"}, entry | {"name": "good", "bin": None}]
    Path("corpus/manifest.json").write_text(json.dumps(manifest))
    Path("speed-set.json").write_text(json.dumps([{"model": e["name"], "shape": [16]} for e in manifest]))

    options = ["--corpus", "corpus", "--precision", "fp32", "--seconds", "0.01", "--json", "out.json"]
    result = subprocess.run([sys.executable, SCRIPT, *options], capture_output=True, text=True)

    assert result.returncode == 1, result.stderr
    short, good = json.loads(Path("out.json").read_text())["models"]
    assert "ModelError" in short["failures"]["pyncnn_vk"]
    assert good["failures"] == {}
    assert good["scores"]["pyncnn_vk"]["error"] < 1e-5
    assert "over 1 of 2 models" in result.stdout
