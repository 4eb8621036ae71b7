"""What the wheel's clients do with Net and Extractor, and the traps that the wheel sets for them."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ncnn as wheel
import numpy as np
import pytest

import pyncnn_vk
import pyncnn_vk.compat as ncnn
from pyncnn_vk import DeviceError, InputError, ModelError, gpu
from pyncnn_vk.compat.devices import device_for
from pyncnn_vk.compat.options import precision_for
from pyncnn_vk.model import format_param_bin, read_graph

pytestmark = pytest.mark.filterwarnings("ignore:Running on")

WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3) / 8 - 0.6
BIN = bytes(4) + WEIGHTS.tobytes()
GRAPH = """7767517
5 6
Input in 0 1 x
Convolution c 1 1 x mid 0=4 1=1 6=12
Split s 1 2 mid a b
ReLU r 1 1 a relu
AbsVal v 1 1 b abs
"""


def load(graph=GRAPH, weights=BIN, vulkan=False):
    net = ncnn.Net()
    net.opt.use_vulkan_compute = vulkan
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = False
    assert net.load_param_mem(graph) == 0
    if weights:
        net.load_model_mem(weights)
    return net


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def extract(net, mat, *names):
    with net.create_extractor() as ex:
        assert ex.input("x", mat) == 0
        return [ex.extract(name)[1] for name in names]


def assert_right(mat, x, name="mid"):
    mid = np.einsum("oc,...chw->...ohw", WEIGHTS, x)
    expected = {"mid": mid, "relu": mid.clip(0), "abs": abs(mid)}[name]
    assert np.array(mat).shape == expected.shape
    np.testing.assert_allclose(mat, expected, atol=1e-5)


@pytest.fixture
def runs(monkeypatch):
    """The fed blobs, wanted blobs and device of each native run."""
    seen, run = [], pyncnn_vk.Net.run

    def spy(net, inputs, outputs, **keywords):
        seen.append((list(inputs), list(outputs), net.device))
        return run(net, inputs, outputs, **keywords)

    monkeypatch.setattr(pyncnn_vk.Net, "run", spy)
    return seen


def test_several_outputs_take_one_run(runs):
    x, names = values(3, 4, 5), ["relu", "abs", "relu"]
    for name, mat in zip(names, extract(load(), ncnn.Mat(x), *names), strict=True):
        assert_right(mat, x, name)
    assert len(runs) == 1


def test_inner_blobs_continue_the_run_at_first_and_join_it_later(runs):
    net, names = load(), ["mid", "abs"]
    for seed in range(3):
        x = values(3, 4, 5, seed=seed)
        for name, mat in zip(names, extract(net, ncnn.Mat(x), *names), strict=True):
            assert_right(mat, x, name)
    steady = (["x"], ["abs", "mid"])
    assert [run[:2] for run in runs] == [(["x"], ["mid"]), (["mid"], ["abs", "relu"]), steady, steady]


def test_an_output_that_cannot_be_computed_does_not_stop_another():
    net, x = load(GRAPH.replace("AbsVal v 1 1 b abs", "Reshape v 1 1 b abs 0=7")), values(3, 4, 5)
    assert_right(*extract(net, ncnn.Mat(x), "relu"), x, "relu")
    with pytest.raises(InputError, match="Reshape"):
        extract(net, ncnn.Mat(x), "relu", "abs")


@pytest.mark.parametrize("shape", [(3, 4, 5), (3, 701, 503)], ids=["small", "copied on threads"])
def test_writing_a_result_changes_no_other(shape):
    ex, x = load().create_extractor(), values(*shape)
    ex.input("x", ncnn.Mat(x))
    np.array(ex.extract("mid")[1])[...] = 6
    ex.extract("mid")[1].numpy()[...] = 7
    ex.extract("mid")[1].fill(8)
    assert_right(ex.extract("mid")[1], x)
    assert_right(ex.extract("abs")[1], x, "abs")


def test_a_reused_extractor_answers_for_the_new_input():
    ex, out = load().create_extractor(), ncnn.Mat()
    for seed in range(2):
        x = values(3, 4, 5, seed=seed)
        ex.input("x", ncnn.Mat(x))
        assert ex.extract("relu", out) == 0
        assert_right(out, x, "relu")


def test_a_mat_keeps_a_temporary_array_alive():
    ex = load().create_extractor()
    ex.input("x", ncnn.Mat(values(3, 4, 5)))
    gc.collect()
    others = [np.full((3, 4, 5), 99, np.float32) for _ in range(50)]
    assert_right(ex.extract("mid")[1], values(3, 4, 5))
    assert len(others) == 50


@pytest.mark.vulkan
@pytest.mark.parametrize("side", [5, 33, 227])
def test_channels_of_odd_size_need_no_clone_on_vulkan(side, runs):
    x = values(3, side, side)
    assert_right(*extract(load(vulkan=True), ncnn.Mat(x), "mid"), x)
    assert runs[0][2] != "cpu"


@pytest.mark.vulkan
def test_vulkan_may_be_switched_after_loading(runs):
    net, x = load(), values(3, 5, 5)
    for vulkan in (False, True, False):
        earlier = net.create_extractor()
        net.opt.use_vulkan_compute = vulkan
        assert_right(*extract(net, ncnn.Mat(x), "mid"), x)
        assert (runs[-1][2] == "cpu") == (device_for(net.opt, None) == "cpu")
        earlier.input("x", ncnn.Mat(x))
        assert_right(earlier.extract("mid")[1], x)


@pytest.mark.vulkan
@pytest.mark.parametrize("has_a_driver", [True, False])
def test_without_a_gpu_it_says_once_that_numpy_runs(monkeypatch, has_a_driver):
    def choose(real=gpu.choose_device):
        if not has_a_driver:
            raise DeviceError("No Vulkan driver works.")
        return replace(real(), kind="software")

    monkeypatch.setattr(gpu, "choose_device", choose)
    monkeypatch.setattr("pyncnn_vk.compat.devices._has_said_numpy", False)
    with pytest.warns(
        UserWarning, match="Running on NumPy.*" + ("no GPU" if has_a_driver else "No Vulkan")
    ) as seen:
        monkeypatch.setenv("PYNCNN_VK_DEVICE", "cpu")
        device_for(ncnn.Option(), None)
        assert not seen.list
        monkeypatch.delenv("PYNCNN_VK_DEVICE")
        assert [device_for(ncnn.Option(), None) for _ in range(2)] == ["cpu"] * 2
    assert len(seen) == 1


@pytest.mark.vulkan
def test_a_gpu_is_used_unasked_but_in_fp32(monkeypatch):
    monkeypatch.delenv("PYNCNN_VK_DEVICE", raising=False)
    info, unasked, asked = gpu.choose_device(), ncnn.Option(), ncnn.Option(use_vulkan_compute=True)
    for kind, device in [("discrete", "auto"), ("integrated", "auto"), ("software", "cpu")]:
        monkeypatch.setattr(gpu, "choose_device", lambda kind=kind: replace(info, kind=kind))
        assert (device_for(unasked, None), device_for(asked, None)) == (device, "auto")
    without_fp16 = replace(asked, use_fp16_storage=False, use_fp16_packed=False)
    assert list(map(precision_for, (unasked, asked, without_fp16))) == ["fp32", "auto", "fp32"]


@pytest.mark.vulkan
def test_an_upscalers_calls_work_and_lack_of_memory_says_failed(monkeypatch):
    net, x, vkdev = load(vulkan=True), values(3, 5, 5), ncnn.get_gpu_device(0)
    net.set_vulkan_device(0)
    assert ncnn.get_gpu_count() == len(pyncnn_vk.devices())
    assert ncnn.get_gpu_info(0).device_name() == pyncnn_vk.devices()[0].name
    assert (ncnn.get_gpu_info(0).type() == 3) == (pyncnn_vk.devices()[0].kind == "software")
    assert 0 < vkdev.get_heap_budget() <= pyncnn_vk.devices()[0].memory_bytes >> 20
    blob, staging, ex = ncnn.VkBlobAllocator(vkdev), vkdev.acquire_staging_allocator(), net.create_extractor()
    ex.set_blob_vkallocator(blob)
    ex.set_workspace_vkallocator(blob)
    ex.set_staging_vkallocator(staging)
    ex.input("x", ncnn.Mat(x))
    with monkeypatch.context() as patch, pytest.raises(DeviceError, match=r"failed.*out of memory"):
        patch.setattr(gpu.Device, "available_bytes", lambda device: 0)
        ex.extract("mid")
    blob.clear()
    ncnn.destroy_gpu_instance()
    assert_right(ex.extract("mid")[1], x)
    with pytest.raises(DeviceError, match=r"failed.*no Vulkan device 99"):
        net.set_vulkan_device(99)


def test_paths_may_be_objects_and_graphs_binary(tmp_path):
    (tmp_path / "模型.param").write_text(GRAPH)
    (tmp_path / "模型.param.bin").write_bytes(format_param_bin(read_graph(GRAPH.encode()).layers))
    (tmp_path / "模型.bin").write_bytes(BIN)
    net, x = ncnn.Net(), values(3, 4, 5)
    for load_graph, name in [(net.load_param, "模型.param"), (net.load_param_bin, "模型.param.bin")]:
        assert load_graph(tmp_path / name) == net.load_model(tmp_path / "模型.bin") == 0
        ex = net.create_extractor()
        ex.input(0, ncnn.Mat(x))
        assert_right(ex.extract(4)[1], x, "relu")


def test_the_graph_is_described_as_by_the_wheel():
    def describe(net):
        net.load_param_mem(GRAPH)
        return (
            [net.input_names(), net.output_names(), net.input_indexes(), net.output_indexes()],
            [(x.name, x.producer, x.consumer) for x in net.blobs()],
            [(x.type, x.name, x.typeindex, x.bottoms, x.tops) for x in net.layers()],
        )

    assert describe(ncnn.Net()) == describe(wheel.Net())


def test_inputs_of_any_layout_and_type_are_read_by_value():
    net = load()
    for x in [values(5, 4, 3).T, values(3, 4, 5).astype(float), np.full((3, 4, 5), 200, np.uint8)]:
        assert_right(*extract(net, ncnn.Mat(x), "mid"), x)


def test_batches_and_a_spare_first_axis():
    net, x = load(), values(2, 3, 4, 5)
    (out,) = extract(net, ncnn.Mat(x.swapaxes(0, 1), batch_index=1).clone(), "mid")
    assert_right(out.numpy(batch_index=0), x)
    for _ in range(2):
        assert_right(*extract(net, ncnn.Mat(x[:1]), "mid"), x[0])
    with pytest.raises(InputError, match="batch_index=0"):
        extract(net, ncnn.Mat(x), "mid")


def test_integer_inputs():
    table = values(5, 2)
    net = load("7767517\n2 2\nInput in 0 1 x\nEmbed e 1 1 x y 0=2 1=5 3=10\n", bytes(4) + table.tobytes())
    filled = ncnn.Mat(2)
    filled.numpy("i")[:] = [4, 1]
    for mat in [filled, ncnn.Mat(np.int32([4, 1])), ncnn.Mat(np.int64([[4, 1]]), batch_index=0).clone()]:
        np.testing.assert_allclose(*extract(net, mat, "y"), table[[4, 1]])


def test_two_threads_share_a_net():
    def work(seed):
        x = values(3, 4, 5, seed=seed)
        mid, relu = extract(net, ncnn.Mat(x), "mid", "relu")
        assert_right(mid, x)
        assert_right(relu, x, "relu")

    net = load()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(20)))


class Affine(ncnn.Layer):
    def __init__(self):
        super().__init__()
        self.one_blob_only = self.support_inplace = True

    def load_param(self, pd):
        self.scale, self.count = pd.get(0, 1.0), pd.get(1, 2)
        return 0

    def load_model(self, mb):
        self.bias = np.array(mb.load(self.count, 1))
        return 0

    def forward_inplace(self, blob, opt):
        blob.numpy()[:] = blob.numpy() * self.scale + self.bias
        return 0 if self.scale else -100


class Difference(ncnn.Layer):
    def forward(self, bottoms, tops, opt):
        tops[0].clone_from(ncnn.Mat(np.array(bottoms[0]) - np.array(bottoms[1])), opt.blob_allocator)
        return 0


def test_custom_layers_get_their_parameters_and_weights_and_are_destroyed():
    net, destroyed = ncnn.Net(), []
    net.register_custom_layer("Affine", Affine, destroyed.append)
    net.register_custom_layer("Difference", Difference, destroyed.append)
    lines = ["Input in 0 1 x", "Affine a 1 1 x a 0=3.0", "Difference d 2 1 a x y", "Affine z 1 1 y z 0=0.0"]
    net.load_param_mem("\n".join(["7767517", "4 4", *lines]))
    net.load_model_mem(np.float32([10, 20, 0, 0]).tobytes())
    assert list(*extract(net, ncnn.Mat(np.float32([1, 2])), "y")) == [12, 24]
    with pytest.raises(ModelError, match="'z': its forward_inplace returned -100"):
        extract(net, ncnn.Mat(2), "z")
    net.clear()
    assert sorted(layer.name for layer in destroyed) == ["a", "d", "z"]
    alive = weakref.ref(net)
    del net
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: ncnn.Net().load_param("nowhere.param"), ModelError, "nowhere.param"),
        (lambda: ncnn.Net().create_extractor(), InputError, "load_param first"),
        (lambda: load(weights=BIN[:-4]), ModelError, "too short"),
        (lambda: load(weights=None).create_extractor(), ModelError, "Call load_model"),
        (lambda: load(GRAPH.replace("ReLU", "Odd")), ModelError, "register_custom_layer"),
        (lambda: load().create_extractor().input("data", ncnn.Mat(1)), InputError, "no blob 'data'"),
        (lambda: load().create_extractor().input("x", values(3)), InputError, "Expected a Mat"),
        (lambda: load().create_extractor().extract("out"), InputError, "no blob 'out'"),
        (lambda: load().create_extractor().extract(6), InputError, "index 6"),
        (lambda: load().create_extractor().extract("relu"), InputError, "also feed 'x'"),
        (lambda: extract(load(), ncnn.Mat(4, 4, 1), "relu"), InputError, "3 channels"),
    ],
)
def test_failures_raise_and_only_the_devices_say_failed(mistake, error, message):
    with pytest.raises(error, match=message) as caught:
        mistake()
    assert "failed" not in str(caught.value)


def test_the_calls_of_older_wheels_change_nothing():
    net = ncnn.Net()
    net.opt.use_image_storage = net.opt.use_shader_pack8 = net.opt.use_subgroup_vote = True
    net.load_param_mem("7767517\n2 2\nInput x 0 1 x\nReLU r 1 1 x y\n")
    extractor = net.create_extractor()
    extractor.set_num_threads(2)
    extractor.input("x", ncnn.Mat(np.float32([-1, 2])))
    assert list(extractor.extract("y")[1]) == [0, 2]


def test_blobs_and_layers_tell_the_hinted_shapes():
    def sizes(mats):
        return [(mat.dims, mat.w, mat.h, mat.d, mat.c) for mat in mats]

    net = ncnn.Net()
    lines = (
        "Input x 0 1 x -23330=4,3,8,6,3",
        "Slice s 1 2 x a b -23330=10,4,8,6,2,3,1,5,1,1,1",
        "ReLU r 1 1 a y",
    )
    net.load_param_mem("\n".join(["7767517", "3 4", *lines]))
    expected = [(3, 8, 6, 1, 3), (4, 8, 6, 2, 3), (1, 5, 1, 1, 1), (0, 0, 0, 0, 0)]
    assert sizes(blob.shape for blob in net.blobs()) == expected
    assert sizes([*net.layers()[1].bottom_shapes, *net.layers()[1].top_shapes]) == expected[:3]


def test_a_custom_layers_key_of_the_wrong_type_is_unset():
    parameters = ncnn.ParamDict()
    parameters.set(0, ncnn.Mat(2))
    with pytest.warns(UserWarning, match="is ignored"):
        assert parameters.get(0, 7) == 7
