"""tools/benchmark.py, on a corpus of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "tools" / "benchmark.py"


def write_corpus(write_model, **bins):
    write_model("Input x 0 1 x", "InnerProduct f 1 1 x z 0=8 2=128", "Softmax s 1 1 z y 1=1")
    Path("corpus").mkdir()
    entry = {"param": "../m.param", "inputs": {"x": [16]}, "input_range": [0, 1], "outputs": ["y"]}
    manifest = [entry | {"name": name, "bin": path} for name, path in bins.items()]
    Path("corpus/manifest.json").write_text(json.dumps(manifest))
    Path("speed-set.json").write_text(json.dumps([{"model": e["name"], "shape": [16]} for e in manifest]))


def benchmark(*more):
    options = ["--corpus", "corpus", "--precision", "fp32", "--seconds", "0.01", "--json", "out.json", *more]
    return subprocess.run([sys.executable, SCRIPT, *options], capture_output=True, text=True)


@pytest.mark.vulkan
def test_a_broken_model_is_reported_and_the_rest_are_measured(write_model):
    write_corpus(write_model, short="../m.bin", good=None)

    result = benchmark()

    assert result.returncode == 1, result.stderr
    short, good = json.loads(Path("out.json").read_text())["models"]
    assert "ModelError" in short["failures"]["pyncnn_vk"]
    assert good["failures"] == {}
    assert good["scores"]["pyncnn_vk"]["error"] < 1e-5
    assert "over 1 of 2 models" in result.stdout


@pytest.mark.vulkan
@pytest.mark.parametrize("factor", [1, 2])
def test_a_baseline_is_timed_beside_us_only_if_it_agrees(write_model, factor):
    write_corpus(write_model, good=None)
    Path("old/pyncnn_vk").mkdir(parents=True)
    Path("old/pyncnn_vk/__init__.py").write_text(
        "import pyncnn_vk\n"
        "class Net(pyncnn_vk.Net):\n"
        "    def run(self, *arguments):\n"
        f"        return {{name: x * {factor} for name, x in super().run(*arguments).items()}}\n"
    )

    result = benchmark("--baseline", "old")

    (model,) = json.loads(Path("out.json").read_text())["baseline"]["models"]
    if factor == 1:
        assert model["failures"] == {}
        assert model["scores"]["baseline"]["medians"][0].keys() == {"baseline", "present"}
    else:
        assert result.returncode == 1
        assert "disagree on 'y'" in model["failures"]["baseline"]
