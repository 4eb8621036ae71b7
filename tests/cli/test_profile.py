import json
from pathlib import Path

import pytest

from pyncnn_vk.gpu import choose_device

pytestmark = pytest.mark.vulkan


def test_each_dispatch_is_listed_and_traced(cli, write_model, monkeypatch):
    monkeypatch.setenv("PYNCNN_VK_KERNELS_OFF", "chains")
    write_model(
        "Input x 0 1 x 0=9 1=9 2=4", "Pooling pool 1 1 x y 1=3", "ReLU relu 1 1 y z", "Softmax soft 1 1 z s"
    )
    result = cli("profile m.param --device vulkan --trace t.json")
    assert result.status == 0, result.err
    assert "pool, relu" in result.out
    assert "Host:" in result.out
    spans = [e for e in json.loads(Path("t.json").read_text())["traceEvents"] if e["ph"] == "X"]
    upload = [] if choose_device(None).capabilities.direct_inputs else ["copy"]
    assert [span["name"] for span in spans] == ["host", *upload, "pool", "pool, relu", "soft"]
    assert all(span["dur"] > 0 for span in spans[-3:])


def test_the_trace_never_replaces_the_model(cli, write_model):
    write_model("Input x 0 1 x 0=9", "ReLU relu 1 1 x y")
    assert "is an input" in cli("profile m.param --trace m.bin").err
