"""Timing the tiles on the device."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pyncnn_vk import InputError, RuntimeNotice
from pyncnn_vk.autotune.tuning import stopwatch, tuner
from pyncnn_vk.autotune.tuning.search import Search
from pyncnn_vk.autotune.tuning.store import add_tunings
from pyncnn_vk.backends import vulkan
from pyncnn_vk.cli import main
from pyncnn_vk.compiler.kernels.gemm import launch, tiles
from pyncnn_vk.compiler.kernels.launching import LAUNCHERS
from pyncnn_vk.compiler.precision import PRECISIONS, Rung
from pyncnn_vk.compiler.tunings import UNTUNED, Choice, Task
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.net import planner_of
from support.gpus import H100, NVIDIA_FRAGMENTS
from support.graphs import written_graph
from support.harness import assert_close, half, load, random_array
from support.kernels import launches_of

PARAM = written_graph("Convolution 1 1 x y 0=8 1=1 6=256")
MODEL = PARAM, random_weights(PARAM)
X = random_array(np.random.default_rng(0), (32, 6, 7))


def test_the_search_finds_good_tiles_from_a_wrong_model():
    shapes = [
        (3136, 4, 12, 3, 3, 1, 56),
        (196, 16, 48, 3, 3, 1, 14),
        (784, 32, 8, 1, 1, 1, 1),
        (49, 32, 128, 1, 1, 1, 1),
    ]
    true = {
        Task("", shape): tiles.space_of(tiles.Problem(NVIDIA_FRAGMENTS, *shape[:2], 1, *shape[2:]), H100)
        for shape in shapes
    }
    factors = 8.0 ** np.random.default_rng(4).uniform(-1, 1, len(tiles.Costs._fields))
    wrong = {task: s._replace(costs=tiles.Costs(*np.multiply(s.costs, factors))) for task, s in true.items()}

    def slowdown(choices):
        chosen = [space._replace(tiles=np.array([choices[task]])).best()[0] for task, space in true.items()]
        return sum(chosen) / sum(space.best()[0] for space in true.values())

    assert slowdown({task: space.best()[1] for task, space in wrong.items()}) > 1.2
    layers = dict(zip(true, (1, 28, 3, 200), strict=True))
    search = Search({task: {"gemm": space} for task, space in wrong.items()}, layers)
    for _ in range(4):
        for task, choice in [item for choices in search.next_rounds(6) for item in choices.items()]:
            assert choice not in search.seconds[task]
            cycles = true[task]._replace(tiles=np.array([choice.tile])).best()[0]
            search.note(task, choice, layers[task] * cycles / 1.3e9)
    assert slowdown({task: search.fastest(task)[0].tile for task in true}) < 1.03
    for (timed, cycles), space in zip(search.timings(1.3e9), true.values(), strict=True):
        np.testing.assert_allclose(cycles, timed.cycles(space.costs))  # of one layer, as the fit needs


@pytest.fixture
def quick_tuning(monkeypatch, tmp_path):
    """With a cache of its own, and a clock by which any tile beats the cost model's."""
    seconds = stopwatch.TimedRun.seconds

    def rigged(timed_run):
        is_tuned = any(x and x.target.tunings.get(x.task, UNTUNED) != UNTUNED for x in timed_run.tunables)
        return dict.fromkeys(seconds(timed_run), 1e-5 if is_tuned else 2e-5)

    monkeypatch.setenv("PYNCNN_VK_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(stopwatch.TimedRun, "seconds", rigged)
    monkeypatch.setattr(stopwatch, "_WAKE_SECONDS", 0)
    monkeypatch.setattr(tuner, "_BATCH", 2)
    monkeypatch.setattr(tuner, "_MOST_ROUNDS", 4)


def tuned_tiles(net, x=X, precision="fp32"):
    assert_close(net.extract("y", x), load(*MODEL, device="cpu").extract("y", x), precision)
    return [tile for x in launches_of(net) if (tile := getattr(x.piece.group.domain.op, "tuned", ()))]


@pytest.mark.vulkan
def test_winners_are_remembered_and_used_unasked(quick_tuning, monkeypatch, tmp_path):
    net = load(*MODEL, precision="fp32", tune=True)
    (tile,) = tuned_tiles(net)
    monkeypatch.setattr(Search, "next_rounds", None)
    assert (
        tuned_tiles(load(*MODEL, precision="fp32")) == tuned_tiles(pickle.loads(pickle.dumps(net))) == [tile]
    )

    ranged = load(*MODEL, precision="fp32")
    assert not tuned_tiles(ranged, X[:, 1:, 2:]) + tuned_tiles(ranged, X[:, 2:, 1:])
    np.testing.assert_array_equal(ranged.extract("y", X), net.extract("y", X))
    assert tuned_tiles(ranged) == [tile]

    (file,) = Path(tmp_path, "tunings").iterdir()
    file.write_bytes(file.read_bytes()[:-3])
    assert not tuned_tiles(load(*MODEL, precision="fp32"))


@pytest.mark.vulkan
def test_the_net_that_tunes_uses_the_winners_after_checking_its_precision(quick_tuning, monkeypatch):
    # On a GPU "auto" starts from fp16, and its check compiles a plan before any tile has been timed.
    monkeypatch.setattr(vulkan, "explicit_precision", lambda *_: PRECISIONS[half()])
    net = load(*MODEL, precision="auto", tune=True)
    assert tuned_tiles(net, precision=half())
    assert planner_of(net).backend.rungs() == [Rung(PRECISIONS[half()])]


@pytest.mark.vulkan
@pytest.mark.parametrize(
    "stale", [Choice("gemm", (1, 2, 3)), Choice("gemm", (99,) * 8), Choice("gone", (1,) * 8)]
)
def test_a_stale_choice_is_ignored(quick_tuning, stale):
    net = load(*MODEL, precision="fp32", tune=True)
    net.run(X)
    backend = planner_of(net).backend
    add_tunings(backend.device.info, dict.fromkeys(backend.tunings, stale))
    assert not tuned_tiles(load(*MODEL, precision="fp32"))


@pytest.mark.vulkan
def test_a_wrong_winner_is_dropped(quick_tuning, monkeypatch):
    def spoiling(shader, accessors):
        if shader.piece.group.domain.op.tuned:
            shader.code.append("#define finish_with 1.1 * finish_with")
        return launch.contract(shader, accessors)

    monkeypatch.setitem(LAUNCHERS, launch.Contract, spoiling)
    net = load(*MODEL, precision="fp32", tune=True)
    with pytest.warns(RuntimeNotice, match="drops the fastest tile of 'gemm' for layer 'layer1'"):
        assert not tuned_tiles(net)
    assert set(planner_of(net).backend.tunings.values()) == {UNTUNED}


@pytest.mark.vulkan
def test_the_command_tunes_for_later_programs(quick_tuning, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, content in zip(("m.param", "m.bin"), MODEL, strict=True):
        Path(name).write_bytes(content)
    np.save("x.npy", X)
    with pytest.raises(SystemExit, match="0"):
        main(
            ["run", "m.param", "x.npy", "-o", "y.npy", "--device", "vulkan", "--precision", "fp32", "--tune"]
        )
    assert tuned_tiles(load(*MODEL, precision="fp32"))


@pytest.mark.vulkan
def test_with_no_time_nothing_is_settled(quick_tuning):
    net = load(*MODEL, precision="fp32", tune=1e-9)
    with pytest.warns(RuntimeNotice, match="no time to try a single tile"):
        assert not tuned_tiles(net)
    assert not planner_of(net).backend.tunings


@pytest.mark.vulkan
@pytest.mark.parametrize("run_seconds", [0.1, 1, 2, 5])
def test_a_slow_device_gets_its_winners_within_the_budget(quick_tuning, monkeypatch, run_seconds):
    clock, quick = SimpleNamespace(now=0), stopwatch.TimedRun.seconds
    clock.monotonic = lambda: clock.now

    def slow(timed_run):
        times = quick(timed_run)
        seconds = {task: x / 2e-5 * run_seconds / len(times) for task, x in times.items()}
        clock.now += 2 * sum(seconds.values())
        return seconds

    monkeypatch.setattr(stopwatch.TimedRun, "seconds", slow)
    monkeypatch.setattr(tuner, "time", clock)
    assert tuned_tiles(load(*MODEL, precision="fp32", tune=60))
    assert 0 < clock.now <= 54  # the model is still to be compiled


@pytest.mark.parametrize("tune", ["yes", -1, float("nan"), None])
def test_a_budget_is_a_number_of_seconds(tune):
    with pytest.raises(InputError, match="tune must be"):
        load(*MODEL, device="cpu", tune=tune)
