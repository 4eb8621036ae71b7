"""A Mat stays on the device until it is read."""

import numpy as np
import pytest

import pyncnn_vk.compat as ncnn
from pyncnn_vk import DeviceArray, Net
from pyncnn_vk.compat import extracted
from support.decoders import CACHES, DECODERS, KEPT, decoder, step, tokens
from support.harness import assert_close, load

pytestmark = [pytest.mark.vulkan, pytest.mark.filterwarnings("ignore:Running on")]

DOUBLING = b"7767517\n2 2\nInput in 0 1 x\nBinaryOp twice 1 1 x y 0=2 1=1 2=2.0\n"


def open_net(param, weights=None):
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = False
    net.load_param_mem(param.decode() if isinstance(param, bytes) else param)
    if weights:
        net.load_model_mem(weights)
    return net


def double(net, mat):
    with net.create_extractor() as ex:
        ex.input("x", mat)
        return ex.extract("y")[1]


@pytest.fixture
def trips(monkeypatch):
    """The names of results that a run gave to the host, and "read" for each later download."""
    seen, run, read = [], Net.run, DeviceArray.__array__

    def running(*arguments, **keywords):
        results = run(*arguments, **keywords)
        seen.extend(name for name, x in results.items() if not isinstance(x, DeviceArray))
        return results

    monkeypatch.setattr(Net, "run", running)
    monkeypatch.setattr(DeviceArray, "__array__", lambda *a, **k: seen.append("read") or read(*a, **k))
    return seen


@pytest.mark.parametrize("specs", DECODERS.values(), ids=DECODERS)
def test_caches_that_are_fed_back_never_visit_the_host(specs, trips):
    model, x = decoder(specs), tokens(6)
    expected, _ = step(load(*model, device="cpu"), x, {}, resident=False)
    net, caches = open_net(*model), [ncnn.Mat(), ncnn.Mat()]
    trips.clear()
    for n in range(len(x)):
        with net.create_extractor() as ex:
            ex.input("x", ncnn.Mat(x[n : n + 1]))
            ex.input("mask", ncnn.Mat(np.zeros((1, n + 1), np.float32)))
            for name, cache in zip(CACHES, caches, strict=True):
                ex.input(name, cache)
            caches = [ex.extract(name, type=1)[1].clone() for name in KEPT]
            assert_close(np.array(ex.extract("y")[1]), expected[n : n + 1], "fp32")
        assert [(m.h, m.dims, m.elemsize, m.empty()) for m in caches] == [(n + 1, 3, 4, False)] * 2
    assert trips == ["read"] + ["y"] * 5


def test_the_way_back_follows_what_the_program_does(trips):
    net, other, mat = open_net(DOUBLING), open_net(DOUBLING), ncnn.Mat(np.float32([1, 2]))
    assert list(double(other, double(net, mat))) == [4, 8] and trips == ["read"]
    assert list(double(net, mat)) == list(double(net, mat)) == [2, 4] and trips == ["read", "read", "y"]
    for _ in range(3):
        mat = double(net, mat)
    assert trips == ["read", "read", "y", "y"] and list(mat) == [8, 16]


def test_writing_a_result_leaves_its_clone_and_the_extractor_alone():
    with open_net(DOUBLING).create_extractor() as ex:
        ex.input("x", ncnn.Mat(np.float32([1, 2])))
        mat = ex.extract("y")[1]
        clone, alias = mat.clone(), ncnn.Mat(mat)
        mat[0] = 7
        assert list(mat) == list(alias) == [7, 4] and list(clone) == list(ex.extract("y")[1]) == [2, 4]


def test_collected_mats_do_not_fill_the_device(trips, monkeypatch):
    monkeypatch.setattr(extracted, "_MOST_UNREAD_BYTES", 1)
    net = open_net(DOUBLING)
    mats = [double(net, ncnn.Mat(np.float32([n]))) for n in range(10)]
    assert trips == ["y"] * 6
    net.clear()
    assert [mat[0] for mat in mats] == list(range(0, 20, 2))
