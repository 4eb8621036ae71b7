"""`doctor`, on a few of its trials. CI runs all of them on each driver."""

import json
from functools import partial

import numpy as np
import pytest

import pyncnn_vk
from pyncnn_vk import DeviceError, gpu
from pyncnn_vk.autotune import trust, verdicts
from pyncnn_vk.verification import diagnosis, self_test
from support.faulty_trials import crash, hang, serve, wrong_in_fp16

pytestmark = pytest.mark.vulkan


@pytest.fixture
def only(monkeypatch, tmp_path):
    """Cuts the self-test down. Keywords name trials, and give them faults."""
    monkeypatch.setenv("PYNCNN_VK_CACHE_DIR", str(tmp_path / "cache"))

    def only(*names, **faults):
        monkeypatch.setattr(diagnosis, "trial_names", lambda: list(names))
        monkeypatch.setattr(self_test, "_serve", partial(serve, faults))

    return only


def test_every_trial_is_listed_after_the_fast_paths():
    names = self_test.trial_names()
    assert set(names) == {"host-import", *trust.TRIALS} and names.index("depthwise") < names.index("gemm")


def test_a_sound_machine(cli, only):
    only("host-import", "fp16-storage", "pointwise")
    result, device = cli("doctor"), gpu.choose_device(None)
    assert result.status == 0 and result.out.endswith("Nothing failed.\n")
    for fact in (pyncnn_vk.__version__, np.__version__, device.name, device.driver, gpu.compiler().version()):
        assert fact in result.out
    (row,) = [line.split(maxsplit=2) for line in result.out.splitlines() if "pointwise" in line]
    assert row[1] == "passed" and row[2].startswith("fp32, fp16-packed")


def test_failures_come_with_advice_and_a_crash_ends_only_its_own_trial(cli, only):
    only("depthwise", "pointwise", "remaps", depthwise=crash, pointwise=wrong_in_fp16)
    result, device = cli("doctor --json"), gpu.choose_device(None)
    report = json.loads(result.out)
    assert result.status == 1 and report["devices"][report["tested_device"]]["name"] == device.name
    assert report["kernels"]["pointwise"] == {
        "status": "failed",
        "passed_in": ["fp32"],
        "problem": "it is wrong",
    }
    assert report["kernels"]["remaps"]["status"] == "passed"
    crashed, wrong = report["problems"]
    assert "with status 11" in crashed and "switched off" in crashed and "precision='fp32'" in wrong
    assert "crashed" in verdicts.stored_faults(device).get("depthwise").problem

    only("depthwise")
    assert "It is now on again" in cli("doctor").out
    assert verdicts.stored_faults(device).get("depthwise") is None


def test_a_hang_is_given_up(only, monkeypatch):
    only(pointwise=hang)
    monkeypatch.setattr(self_test, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(self_test, "_MOST_CRASHES", 1)
    hung, left = self_test.self_test(gpu.choose_device(None), ["pointwise", "remaps"])
    assert "no result" in hung.fault.problem and left.status == "not run"


@pytest.mark.parametrize("missing", ["compiler", "list_devices"])
def test_what_is_missing_is_a_problem_and_the_rest_is_still_reported(cli, monkeypatch, missing):
    def fail():
        raise DeviceError("Install it.")

    monkeypatch.setattr(gpu, missing, fail)
    result = cli("doctor")
    assert result.status == 1 and result.out.endswith("Problem: Install it.\n")
    assert "Vulkan loader: 1." in result.out


def test_a_device_that_is_not_there_is_named(cli):
    result = cli("doctor --device 99")
    assert result.status == 1 and "There is no Vulkan device '99'" in result.out
