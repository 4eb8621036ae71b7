from pathlib import Path

import pytest

import pyncnn_vk

BENCH = "bench m.param --device cpu --seconds 0.01"
CONVOLUTION = "Convolution c 1 1 x y 0=4 1=3 5=1 6=108"


def test_bench_makes_up_weights_and_takes_the_shape_from_the_model(cli, write_model):
    write_model("Input x 0 1 x 0=8 1=6 2=3", CONVOLUTION)
    Path("m.bin").unlink()
    result = cli(BENCH)
    assert result.status == 0
    for expected in ("seeded random", "Input: x 3x6x8", "median"):
        assert expected in result.out


def test_bench_asks_for_a_shape_that_the_model_does_not_give(cli, write_model):
    write_model("Input x 0 1 x", "ReLU r 1 1 x y")
    assert "--shape x=" in cli(BENCH).err
    assert "Input: x 2x5" in cli(BENCH + " --shape x=2,5").out


def test_bench_does_not_replace_damaged_weights(cli, write_model):
    write_model("Input x 0 1 x 0=8 1=6 2=3", CONVOLUTION)
    result = cli(BENCH)
    assert result.status == 1
    assert result.err.startswith("error: ")
    assert "m.bin is too short" in result.err


@pytest.mark.vulkan
def test_devices_lists_each_one(cli):
    result = cli("devices")
    assert result.status == 0
    assert pyncnn_vk.devices()[0].name in result.out


def test_devices_says_when_there_is_none(cli, monkeypatch):
    def no_device():
        raise pyncnn_vk.DeviceError("the reason")

    monkeypatch.setattr(pyncnn_vk.gpu, "list_devices", no_device)
    result = cli("devices")
    assert result.status == 0
    assert "no Vulkan device" in result.out
    assert result.err == "warning: the reason\n"


def test_the_version_and_whole_summaries_are_shown(cli):
    assert cli("--version").out == f"pyncnn-vk {pyncnn_vk.__version__}\n"
    assert "..." not in cli("--help").out.partition("Commands:")[2]
