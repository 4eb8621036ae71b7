"""The sweep, at a size that measures nothing. Its jobs check their own results."""

from pathlib import Path

import pytest

from pyncnn_vk.layers import layer_types


@pytest.fixture
def sweep(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    from benchmarks import sweep

    monkeypatch.setattr(sweep, "WAKE_S", 0.01)
    monkeypatch.setattr(sweep, "_LOOP_S", 0.001)
    return sweep


def test_it_has_every_layer_type_that_computes(sweep):
    for size in sweep.SIZES.values():
        assert layer_types().keys() - {subject.type for subject in sweep.subjects(size)} == {
            "Input",
            "MemoryData",
        }


@pytest.mark.vulkan
def test_a_layer_gets_a_time_and_a_floor(sweep):
    size = sweep.Size(8, 8, 4, 64)
    rates = next(sweep.measure_rates(size))
    chosen = [("tiny", size, x) for x in sweep.subjects(size) if x.name in ("Pooling", "Proposal")]
    _, timings = sweep.layers(chosen, rates)
    assert [timing.gap > 0 for timing in timings] == [True, True]


@pytest.mark.slow
@pytest.mark.vulkan
def test_each_interface_gets_a_time_and_a_floor(sweep, tmp_path):
    timings = next(sweep.interfaces(tmp_path, {"tiny": (48, 48)}, sweep.Rates(1e-6, 1e9, 1e9, 1e-5, 1e9)))
    assert len(timings) == 9 and all(timing.gap > 0 for timing in timings)
