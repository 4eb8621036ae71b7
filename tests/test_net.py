"""The public API."""

import gc
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pyncnn_vk
from pyncnn_vk import DeviceError, Error, InputError, ModelError, Net, RuntimeNotice
from pyncnn_vk.runtime.runner_cache import CAPACITY

CHECKOUT = Path(__file__).resolve().parent.parent
# Small whole numbers, so that every result is exact.
X = np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 4)
Y = X[::-1] * 2


def model(*lines):
    return "\n".join(["7767517", f"{len(lines)} 9", *lines]).encode()


RELU = model("Input in 0 1 x", "ReLU relu 1 1 x y")
BRANCHES = model(
    "Input first 0 1 a 0=4 1=3 2=2",
    "Input second 0 1 b",
    "ReLU relu 1 1 a positive",
    "Split split 1 2 positive left right",
    "BinaryOp double 1 1 left twice 0=2 1=1 2=2.0",
    "Eltwise add 2 1 right b total 0=1",
)


@pytest.fixture(params=["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def load(request):
    return lambda data, **options: Net.load(data, device=request.param, precision="fp32", **options)


def test_the_public_names():
    assert dir(pyncnn_vk) == sorted(pyncnn_vk.__all__)
    assert all(getattr(pyncnn_vk, name) for name in pyncnn_vk.__all__)
    assert not hasattr(pyncnn_vk, "Planner")
    assert all(issubclass(kind, Error) for kind in (DeviceError, InputError, ModelError))


def test_run_gives_the_outputs_or_the_blobs_asked_for(load):
    net = load(BRANCHES)
    assert (net.input_names, net.output_names) == (["a", "b"], ["twice", "total"])
    results = net.run({"b": Y, "a": X})
    assert list(results) == ["twice", "total"]
    assert_array_equal(results["twice"], 2 * X.clip(0), strict=True)
    assert_array_equal(results["total"], X.clip(0) + Y, strict=True)
    results = net.run({"a": X}, ["left", "a", "right", "left"])
    assert list(results) == ["left", "a", "right"]
    assert_array_equal(results["a"], X)
    assert_array_equal(results["right"], X.clip(0))
    assert not np.shares_memory(results["left"], results["right"])
    assert not np.shares_memory(results["a"], X)


def test_any_blob_can_be_fed_and_only_what_is_needed_runs(load):
    net = load(BRANCHES)
    assert_array_equal(net.extract("twice", {"positive": X}), 2 * X)
    assert_array_equal(net.extract("twice", {"a": X, "b": np.zeros(7)}), 2 * X.clip(0))
    results = net.run({"a": X, "left": Y, "b": Y})
    assert_array_equal(results["twice"], 2 * Y)
    assert_array_equal(results["total"], X.clip(0) + Y)


def test_one_net_takes_every_rank(load):
    net = load(RELU)
    for shape in [(24,), (6, 4), (2, 3, 4), (2, 1, 3, 4), (24,)]:
        assert_array_equal(net.extract("y", X.reshape(shape)), X.reshape(shape).clip(0), strict=True)


def test_batches(load):
    net = load(BRANCHES)
    many = np.stack([X, Y, -X])
    results = net.run({"a": many, "b": many[::-1]}, batch=True)
    assert_array_equal(results["total"], many.clip(0) + many[::-1], strict=True)
    shared = net.run({"a": X[None], "b": many}, batch=True)
    assert_array_equal(shared["total"], X.clip(0) + many, strict=True)
    assert_array_equal(shared["twice"], np.stack([2 * X.clip(0)] * 3), strict=True)
    assert net.extract("twice", {"a": X[None]}, batch=True).shape == (1, *X.shape)


@pytest.mark.parametrize("shape", [(2, 3, 4), (3, 512, 512)])
def test_a_returned_array_is_the_callers_for_ever(load, shape):
    net = load(RELU)
    kept = {}
    for value in range(1, 13):
        result = net.extract("y", np.full(shape, value))
        if value % 3:  # the memory of the others is free to be used again
            kept[value] = result if value % 2 else result[1:]
    net.extract("y", np.ones(shape))[...] = -1
    assert (net.extract("y", np.ones(shape)) == 1).all()
    net.close()
    del net
    gc.collect()
    assert all((result == value).all() for value, result in kept.items())


def test_threads_can_share_a_net(load):
    net = load(RELU)
    inputs = [np.full((3, 8, 8 + index % 2), index, np.float32) for index in range(64)]
    with ThreadPoolExecutor(4) as pool:
        for array, result in zip(inputs, pool.map(lambda x: net.extract("y", x), inputs), strict=True):
            assert_array_equal(result, array)


def test_a_shape_still_runs_after_its_plan_was_evicted():
    net = Net.load(RELU, device="cpu")
    for length in [*range(1, CAPACITY + 3), 1]:
        assert net.extract("y", np.ones(length)).tolist() == [1] * length


@pytest.mark.parametrize(
    ("output", "inputs", "batch", "cause"),
    [
        ("twise", {"a": X}, False, "no blob 'twise'. Did you mean 'twice'"),
        ("double", {"a": X}, False, "That is a layer, which produces 'twice'"),
        (0, {"a": X}, False, "Blob names are strings"),
        (["twice"], {"a": X}, False, "Blob names are strings"),
        ("twice", {"data": X}, False, "no blob 'data'.*inputs are 'a', 'b'"),
        ("total", {"a": X}, False, "also feed 'b'"),
        ("twice", X, False, "pass a dict"),
        ("twice", {"a": None}, False, "real numbers"),
        ("twice", {"a": "cat.png"}, False, "real numbers"),
        ("twice", {"a": X * 1j}, False, "real numbers"),
        ("twice", {"a": [[1], [2, 3]]}, False, "cannot be made an array"),
        ("twice", {"a": 1.0}, False, "1 to 4 axes"),
        ("twice", {"a": X[None, None]}, False, "pass batch=True"),
        ("twice", {"a": np.ones(3)}, True, "one more axis"),
        ("twice", {"a": X}, "yes", "True or False"),
        ("twice", {"a": X[:0]}, True, "at least 1"),
        ("total", {"a": X, "b": np.ones((3, 3, 4))}, True, "2 in 'a', 3 in 'b'"),
        ("total", {"a": X.T, "b": X}, False, r"line 8, Eltwise 'add'.*\(4, 3, 2\).*declares \(2, 3, 4\)"),
    ],
)
def test_a_bad_call_names_its_cause_and_does_no_harm(output, inputs, batch, cause):
    net = Net.load(BRANCHES, device="cpu")
    with pytest.raises(InputError, match=cause):
        net.extract(output, inputs, batch=batch)
    assert_array_equal(net.extract("twice", {"a": X}), 2 * X.clip(0))


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("device", None),
        ("device", True),
        ("precision", "fp64"),
        ("max_elempack", 3),
        ("storage", "disk"),
        ("fuse", "no"),
        ("layers", [abs]),
        ("layers", {"Square": dict}),
        ("layers", {"Square": "abs"}),
    ],
)
def test_a_bad_keyword_is_named(keyword, value):
    with pytest.raises(InputError, match=f"^{keyword} must"):
        Net.load(RELU, **{"device": "cpu", keyword: value})


def test_a_closed_net_refuses_to_run(load):
    with load(RELU) as net:
        net.run(X)
    net.close()
    with pytest.raises(InputError, match="closed"):
        net.run(X)


@pytest.mark.vulkan
def test_devices_go_by_index_or_name():
    first = pyncnn_vk.devices()[0]
    for choice in (first.index, first.name[:6].upper()):
        assert Net.load(RELU, device=choice).device.startswith(first.name[:6])
    for choice in (99, "no such device"):
        with pytest.raises(DeviceError, match="The devices are 0: "):
            Net.load(RELU, device=choice)


@pytest.mark.vulkan
def test_only_a_software_device_that_nobody_chose_is_announced():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeNotice)
        name = Net.load(RELU, device="vulkan").device
        assert Net.load(RELU, device="cpu").device == "cpu"
        assert Net.load(RELU).device == name
    kind = next(device.kind for device in pyncnn_vk.devices() if device.name == name)
    notices = [warning for warning in caught if warning.category is RuntimeNotice]
    assert [notice.filename for notice in notices] == [__file__] * (kind == "software")


def test_without_a_vulkan_loader_it_runs_on_numpy_and_says_why(tmp_path):
    # This is how the `vulkan` package fails on such a machine.
    (tmp_path / "vulkan.py").write_text("raise OSError('Cannot find Vulkan SDK version.')")
    script = f"""if True:
        import pyncnn_vk
        net = pyncnn_vk.Net.load({RELU})
        print(net.device, net.extract("y", [-1, 2]).tolist(), pyncnn_vk.devices())
        pyncnn_vk.Net.load({RELU}, device="vulkan")
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(CHECKOUT), *sys.path])}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert result.stdout == "cpu [0.0, 2.0] []\n"
    warning, *_, error = result.stderr.splitlines()
    assert "RuntimeNotice: Running on NumPy" in warning
    assert "Install libvulkan1" in warning
    assert "DeviceError: The Vulkan loader is not installed" in error
