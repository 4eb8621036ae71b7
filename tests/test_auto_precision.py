"""`precision="auto"` takes the fastest precision that passes its check against fp32."""

from dataclasses import replace

import numpy as np
import pytest

from pyncnn_vk import DeviceError, Net, Picture, RuntimeNotice, gpu
from pyncnn_vk.autotune.precision import ladder
from pyncnn_vk.autotune.precision.card import draw_like, draw_test_card
from pyncnn_vk.autotune.precision.measures import keeps_pictures
from pyncnn_vk.compiler.precision import FP16, FP16_SUMS, FP32, Rung
from pyncnn_vk.gpu import families
from pyncnn_vk.layers.loading.lowering import lower
from pyncnn_vk.model import format_tagged
from pyncnn_vk.net import planner_of
from pyncnn_vk.pictures.picture import as_bytes, with_pictures
from pyncnn_vk.tolerances import relative_errors
from pyncnn_vk.upscaling.ends import Ends
from pyncnn_vk.upscaling.upscaler import Settings, Upscaler
from pyncnn_vk.upscaling.yuv import Yuv420, YuvEnds
from support.graphs import written_graph
from support.harness import load, precisions
from support.interpolators import DOUBLER, param_of
from support.series import plans_on_disk

GPU_FAMILIES = [
    x for x in vars(families).values() if isinstance(x, families.Family) and x != families.SOFTWARE
]
RNG = np.random.default_rng(0)
X = RNG.standard_normal((16, 12, 12)).astype(np.float32)
PIXELS = RNG.integers(0, 256, (20, 24, 3), np.uint8)
BYTES = {"x": Picture(), "y": Picture()}


def weights(*arrays):
    """A tagged buffer for each array of several axes, and a plain one for each bias."""
    return b"".join(format_tagged(x.astype("f4")) if x.ndim > 1 else x.astype("f4").tobytes() for x in arrays)


def mixing(outputs, inputs, taps=1):
    return RNG.standard_normal((outputs, inputs * taps)) / np.sqrt(inputs * taps)


ORDINARY = (
    "Convolution 1 1 x a 0=16 1=3 4=1 6=2304 9=1; Convolution 1 1 a y 0=16 1=1 6=256",
    weights(mixing(16, 16, 9), mixing(16, 16)),
)
# The second layer adds 300 and the third takes it away, so fp16 rounds most digits off between them.
CANCELLING = (
    """Convolution 1 1 x a 0=16 1=3 4=1 6=2304 9=1;
    Convolution 1 1 a b 0=16 1=1 5=1 6=256;
    Convolution 1 1 b c 0=16 1=1 5=1 6=256;
    Convolution 1 1 c y 0=16 1=3 4=1 6=2304""",
    weights(
        mixing(16, 16, 9), mixing(16, 16), np.full(16, 300), np.eye(16), np.full(16, -300), mixing(16, 16, 9)
    ),
)
FILTER = """Convolution 1 1 x a 0=32 1=3 4=1 6=864; Convolution 1 1 a b 0=32 1=3 4=1 6=9216;
    Convolution 1 1 b y 0=3 1=1 6=96"""
BLUR = (
    FILTER,
    weights(*(np.abs(mixing(*n)) / np.sqrt(n[1] * n[2]) for n in ((32, 3, 9), (32, 32, 9), (3, 32, 1)))),
)


@pytest.fixture
def pose_as(monkeypatch):
    """Gives the device the budgets and the fp16 of a family of GPUs, none of which is a software driver."""

    def pose(family=families.GEFORCE):
        if "fp16-arithmetic" not in precisions():
            pytest.skip("the device has no fp16")
        info = gpu.choose_device(None)
        if info.capabilities.software:
            posed = replace(
                info.capabilities,
                software=False,
                cores=family.discrete_cores,
                core_registers=family.core_registers,
                tile_registers=family.tile_registers,
                fp16_doubled=family in families.WITH_DOUBLED_FP16,
            )
            monkeypatch.setattr(gpu, "choose_device", lambda _: replace(info, capabilities=posed))
            # The kernels that a full test card gets would take this driver minutes.
            monkeypatch.setattr(ladder, "_LEAST_SIDE", 0)

    return pose


def nets(model):
    param = written_graph(model[0])
    return load(param, model[1]), load(param, model[1], device="cpu")


def rung_of(net):
    (rung,) = planner_of(net).backend.rungs() or [None]
    return rung


def error_of(net, cpu, x=X, **keywords):
    return relative_errors(net.extract("y", x, **keywords), cpu.extract("y", x, **keywords)).l2


@pytest.mark.vulkan
@pytest.mark.parametrize("family", GPU_FAMILIES, ids=lambda family: family.name)
def test_floats_get_fp16_blobs_and_fp32_sums_in_every_family(pose_as, family):
    pose_as(family)
    net, cpu = nets(ORDINARY)
    assert 1e-5 < error_of(net, cpu) < 2e-3
    assert rung_of(net) == Rung(FP16)


@pytest.mark.vulkan
@pytest.mark.parametrize("family", families.WITH_DOUBLED_FP16, ids=lambda family: family.name)
def test_a_picture_gets_fp16_sums_if_the_test_card_allows(pose_as, family):
    pose_as(family)
    net, cpu = nets(BLUR)
    result, right = (each.extract("y", PIXELS, pictures=BYTES).astype(int) for each in (net, cpu))
    assert np.abs(result - right).max() <= 1 and right.std() > 10
    assert rung_of(net) == Rung(FP16_SUMS)


@pytest.mark.vulkan
@pytest.mark.parametrize("quick_work", [ladder._QUICK_WORK, 0], ids=["by NumPy", "by the device"])
@pytest.mark.parametrize("fails_at_first", [False, True])
def test_the_reference_is_made_while_the_driver_compiles(pose_as, monkeypatch, quick_work, fails_at_first):
    pose_as()
    monkeypatch.setattr(ladder, "_QUICK_WORK", quick_work)
    (net, cpu), real, runs_so_far = nets(CANCELLING), ladder._reference, []

    def reference(*arguments):
        runs_so_far.append(len(planner_of(net).backend._workspace.context.recorded))
        if fails_at_first and len(runs_so_far) == 1:
            raise DeviceError("a passing fault")
        return real(*arguments)

    monkeypatch.setattr(ladder, "_reference", reference)
    assert error_of(net, cpu) < 5e-3
    assert runs_so_far == [0, 1][: 1 + fails_at_first]
    assert rung_of(net) != Rung(FP16)


@pytest.mark.vulkan
def test_a_picture_that_fp16_spoils_climbs_further(pose_as):
    pose_as()
    text = """Convolution 1 1 x a 0=4 1=1 5=1 6=12; Pooling 1 1 a b 0=1 1=1;
        Convolution 1 1 b y 0=3 1=3 4=1 5=1 6=108"""
    middle = np.eye(3, 4)[..., None] * (np.arange(9) == 4)
    net, cpu = nets((text, weights(np.eye(4, 3), np.full(4, 100), middle, np.full(3, -100))))
    result, right = (each.extract("y", PIXELS, pictures=BYTES).astype(int) for each in (net, cpu))
    assert np.abs(result - right).max() <= 1
    assert rung_of(net) not in (Rung(FP16_SUMS), Rung(FP16))


@pytest.mark.vulkan
def test_only_the_layers_at_fault_are_widened(pose_as):
    pose_as()
    net, cpu = nets(CANCELLING)
    assert error_of(load(written_graph(CANCELLING[0]), CANCELLING[1], precision="fp16"), cpu) > 2e-2
    assert error_of(net, cpu) < 5e-3
    assert rung_of(net) == Rung(FP16, (3,))
    assert error_of(net, cpu, X[:, 2:, 1:] * 2) < 5e-3


@pytest.mark.vulkan
def test_fp32_is_the_last_rung(pose_as, monkeypatch):
    pose_as()
    monkeypatch.setattr(ladder, "layers_to_widen", lambda *_: [(1,)])
    monkeypatch.setattr(ladder, "_QUICK_WORK", 0)  # the device gives the reference
    net, cpu = nets(CANCELLING)
    assert error_of(net, cpu) < 1e-4 and rung_of(net) == Rung(FP32)


@pytest.mark.vulkan
@pytest.mark.parametrize("value", [0.0, 1.0, np.nan])
def test_a_constant_input_settles_nothing(pose_as, value):
    pose_as()
    net, cpu = nets(CANCELLING)
    for _ in range(12):
        net.run(np.full_like(X, value))
    assert rung_of(net) is None
    assert relative_errors(next(net.stream([X]))["y"], cpu.extract("y", X)).l2 < 5e-3


@pytest.mark.vulkan
def test_the_verdict_is_stored_with_the_plan(pose_as, monkeypatch):
    pose_as()
    with plans_on_disk():
        first = nets(CANCELLING)[0].extract("y", X)
        monkeypatch.setattr(ladder, "rung_for_input", None)
        net, _ = nets(CANCELLING)
        np.testing.assert_array_equal(net.extract("y", X), first)
        assert planner_of(net).backend.compilations == 0


@pytest.mark.vulkan
@pytest.mark.parametrize("way", ["DeviceArray", "batch", "batch on the device"])
def test_a_faint_input_is_redone_in_fp32(pose_as, way):
    pose_as()
    net, cpu = nets(ORDINARY)
    batch = way != "DeviceArray"
    x = np.stack([X, X * 1e-8]) if batch else X * 1e-8
    held = load(written_graph("Clip 1 1 x y 0=-9.0 1=9.0"), b"", precision="fp32").extract(
        "y", x, batch=batch, resident=True
    )
    net.run(X)
    with pytest.warns(RuntimeNotice, match="so small"):
        result = net.extract("y", x if way == "batch" else held, batch=batch)
    assert relative_errors(result[-1], cpu.extract("y", x, batch=batch)[-1]).l2 < 1e-4


def test_a_yuv_frames_test_card_has_the_quarters_in_its_luma_and_mild_colours():
    frame = draw_like((300, 240), is_yuv=True)
    np.testing.assert_array_equal(frame[:200], draw_test_card(200, 240, 1)[..., 0])
    assert 116 <= frame[200:].min() < frame[200:].max() <= 140


@pytest.mark.parametrize(("fed", "result"), [(True, False), (False, True)])
def test_the_graph_says_which_of_its_ends_are_yuv(fed, result):
    net, yuv = Net.load(param_of(DOUBLER), b"", device="cpu"), Yuv420(0.299, 0.114, False)
    geometry = Upscaler(net, Settings()).geometry
    yuv_ends = YuvEnds(yuv if fed else None, yuv if result else None)
    ends = Ends(geometry=geometry, channels=3, white=255, yuv=yuv_ends)
    pictures = dict.fromkeys((geometry.input, geometry.output), ends)
    model = with_pictures(planner_of(net).model, pictures, [geometry.input])
    shape = (1, 18, 12) if fed else (1, 12, 12, 3)
    inputs, outputs = lower(model, {as_bytes(geometry.input): shape}, [as_bytes(geometry.output)])
    assert ladder._are_yuv([*inputs, *outputs]) == [fed, result]


def test_the_test_card_has_its_four_quarters():
    card = draw_test_card(200, 240, 3)
    photo, text, bright, dark = card[:99, :119], card[:99, 121:], card[101:, :119], card[101:, 121:]
    assert len(np.unique(photo)) > 200 and (text.min(), text.max()) == (0, 255)
    assert bright.min() > 240 and 5 < dark.max() <= 21


@pytest.mark.parametrize(("off", "share", "passes"), [(1, 0.1, True), (1, 0.11, False), (3, 2e-4, False)])
def test_the_bounds_on_a_picture_hold_for_each_quarter(off, share, passes):
    right = np.full((200, 200), 100, np.uint8)
    result = right.copy()
    result[100:, 100:].flat[: round(share * 10_000)] += off
    assert keeps_pictures([result], [right], False, [False]) == passes
