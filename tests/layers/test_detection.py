"""PriorBox and the detection heads."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pyncnn_vk import InputError, ModelError, ir
from pyncnn_vk.autotune.precision.measures import worst_error
from pyncnn_vk.layers.common.boxes import best_first, suppress, suppress_by_rivals
from pyncnn_vk.model import LayerSpec
from support.harness import build_model, check_layer, covers, half, load, run_layer, single_layer
from support.kernels import shaders_of
from support.oracle import oracle
from support.strategies import UNSET, eighths, shapes

more = settings(max_examples=3 * settings().max_examples)  # these tests compile no shader, so they are cheap
generators = st.integers(0, 999).map(np.random.default_rng)
overlaps = st.sampled_from((0.45, 0.05, 0.7, 0.0, 1.0))
map_sizes = st.tuples(st.integers(1, 14), st.integers(1, 14))


def some_of(options):
    """Parameters, each of which may be left to its default."""
    return st.fixed_dictionaries({}, optional=options)


def check_head(layer_type, params, arrays, outputs=1):
    arrays = [array.astype(np.float32) for array in arrays]
    spec = single_layer(layer_type, params, len(arrays), outputs)
    inputs = dict(zip(spec.inputs, arrays, strict=True))
    truths = oracle.run(*build_model([spec], spec.inputs), inputs, spec.outputs).values()
    for result, truth in zip(run_layer(layer_type, params, *arrays, outputs=outputs), truths, strict=True):
        # If it finds nothing, ncnn gives no blob at all or, for YOLOv2, what is left of its first input.
        if truth.size == 0 or (layer_type == "YoloDetectionOutput" and truth.ndim == 3):
            truth = np.zeros((0, 6), np.float32)
        assert result.shape == truth.shape
        if result.ndim == 2:  # neighbours whose scores differ only by rounding may change places
            assert_allclose(result[:, 1], truth[:, 1], 1e-5)
            neighbours = [np.roll(truth, shift, 0) for shift in range(-2, 3)]
            assert np.isclose(result, neighbours, 1e-4, 1e-4).all(2).any(0).all()
        else:
            assert_allclose(result, truth, 1e-4, 1e-4)


@covers("PriorBox")
@more
@given(st.data(), shapes(), st.sampled_from(("picture", "parameters", "mxnet")), st.integers(1, 3))
def test_prior_box(data, shape, style, count):
    sizes = st.lists(eighths(0.125, 40), min_size=count, max_size=count)
    ratios, flag = st.lists(eighths(0.25, 4), min_size=1, max_size=3), st.integers(0, 1)
    extent = st.integers(1, 300)
    options = dict.fromkeys((3, 4, 5, 6, 13), eighths(0, 1)) | dict.fromkeys((7, 8, 14, 15), flag)
    params = data.draw(some_of(options | {1: sizes, 2: ratios, 11: eighths(1, 9), 12: eighths(1, 9)}))
    params[0] = data.draw(sizes)
    if style == "mxnet":
        params |= {1: [], 2: data.draw(ratios), 9: UNSET, 10: UNSET}
    else:
        extents = st.just(UNSET) | extent if style == "picture" else extent
        params |= {9: data.draw(extents), 10: data.draw(extents)}
    check_layer(data, "PriorBox", params, [shape, (3, 37, 50)] if style == "picture" else [shape])


@covers("DetectionOutput")
@more
@given(st.data(), generators, st.sampled_from((300, 1, 20, 900)), st.integers(1, 6), st.booleans())
def test_detection_output(data, rng, count, classes, is_mxnet):
    limits = st.sampled_from((7, 1000, 40, 0))
    options = {1: overlaps, 2: limits, 3: limits, 4: st.sampled_from((0.2, 0.01, 0.99))}
    params = data.draw(some_of(options | dict.fromkeys((5, 6, 7, 8), eighths(0, 0.5))))
    centres, halves = rng.random((count, 2)), rng.uniform(0.02, 0.2, (count, 2))
    priors = np.concatenate([centres - halves, centres + halves], 1)
    scores = rng.dirichlet([1.0] * classes, count)
    if is_mxnet:
        blobs = [scores.T, priors]
    else:
        blobs = [scores.ravel(), np.stack([priors.ravel(), rng.uniform(0.1, 0.2, 4 * count)])]
    params[0] = UNSET if is_mxnet else classes
    check_head("DetectionOutput", params, [rng.normal(size=4 * count), *blobs])


@covers("YoloDetectionOutput", "Yolov3DetectionOutput")
@pytest.mark.parametrize("layer_type", ["YoloDetectionOutput", "Yolov3DetectionOutput"])
@more
@given(st.data(), generators, st.lists(map_sizes, min_size=1, max_size=3))
def test_yolo(layer_type, data, rng, sizes):
    options = {0: st.integers(1, 9), 1: st.integers(1, 3), 2: st.sampled_from((0.3, 0.1, 0.99)), 3: overlaps}
    params = data.draw(some_of(options))
    classes, anchors = params.get(0, 20), params.get(1, 5)
    params[4] = rng.uniform(0.5, 3, 12).tolist()
    if layer_type == "Yolov3DetectionOutput":
        mask = rng.integers(0, 6, anchors * len(sizes)).astype(np.float32)
        params[5] = (mask.view(np.int32) if data.draw(st.booleans()) else mask).tolist()
        params[6] = rng.uniform(1, 3, len(sizes)).tolist()
    check_head(layer_type, params, [rng.normal(size=(anchors * (5 + classes), *size)) for size in sizes])


@pytest.mark.vulkan
@pytest.mark.parametrize(
    ("layer_type", "size", "off"),
    [
        ("YoloDetectionOutput", 2.0, ""),
        ("Yolov3DetectionOutput", 4.0, ""),
        ("Yolov3DetectionOutput", 4.0, "rivals"),
        ("Yolov3DetectionOutput", -4.0, ""),
        ("Yolov3DetectionOutput", 60.0, ""),  # most boxes overlap, so their lists of rivals fill up
    ],
)
def test_a_yolo_head_in_the_plan_finds_what_the_host_finds(layer_type, size, off, precision, monkeypatch):
    monkeypatch.setenv("PYNCNN_VK_KERNELS_OFF", off)
    keys = {0: 3, 1: 2, 2: 0.1, 4: [size, abs(size), 2 * size, abs(size)]}
    keys |= {5: [0.0, 1.0, 1.0, 0.0], 6: [2.0, 4.0]} if "v3" in layer_type else {}
    specs = [LayerSpec("AbsVal" if x == "a" else "TanH", f"{x}0", [x], [f"{x}0"]) for x in "ab"]
    model = build_model([*specs, LayerSpec(layer_type, "head", ["a0", "b0"], ["y"], keys)], "ab")
    net, cpu, rng = load(*model, precision=precision), load(*model, device="cpu"), np.random.default_rng(0)
    for side in (9, 11):
        blobs = {"a": rng.normal(size=(16, side, 7)), "b": rng.normal(size=(16, 5, 3))}
        expected = cpu.extract("y", cpu.run(blobs, ["a0", "b0"]))
        assert len(expected) > 3
        assert_allclose(net.extract("y", blobs), expected, 1e-4, 1e-4)
        assert_allclose(cpu.extract("y", blobs), expected, 1e-6)
    assert ("rivals" in shaders_of(net)) == (not off)


def test_a_heads_labels_and_rivals_do_not_count_against_fp16():
    right = [np.arange(6, dtype=np.int32), np.ones(6, np.float32)]
    assert worst_error([right[0][::-1], right[1] * 1.5], right, False) == pytest.approx(0.5)


@covers("Proposal")
@more
@given(st.data(), generators, map_sizes, st.integers(1, 2))
def test_proposal(data, rng, size, outputs):
    lengths, limits = st.integers(4, 20), st.sampled_from((1, 30, 2000))
    # A min_size of 0 lets empty boxes in, and whether 0 / 0 exceeds a threshold is up to the C++ compiler.
    options = {0: lengths, 1: lengths, 2: limits | st.just(0), 3: limits, 4: overlaps, 5: st.integers(1, 9)}
    arrays = [rng.random((18, *size)), rng.normal(0, 0.3, (36, *size)), np.array([200, 310, 1.5])]
    check_head("Proposal", data.draw(some_of(options)), arrays, outputs)


@more
@given(
    generators, st.sampled_from((700, 0, 1, 2, 129)), overlaps | st.just(0.5) | st.just(-1.0), st.booleans()
)
def test_suppression_equals_the_plain_loop(rng, count, threshold, has_labels):
    # Whole numbers give duplicates, empty boxes and overlaps right at the threshold.
    starts = rng.integers(0, 24, (2, count))
    boxes = np.concatenate([starts, starts + rng.integers(0, 7, (2, count))]).astype(np.float32)
    boxes[2, rng.random(count) < 0.02] = rng.choice([np.inf, np.nan, 1e30])
    labels = rng.choice([1, 2, 129, 257], count) if has_labels else np.zeros(count, int)
    with np.errstate(all="ignore"):
        sides = np.minimum(boxes[2:, :, None], boxes[2:, None]) - np.maximum(
            boxes[:2, :, None], boxes[:2, None]
        )
        shared, areas = sides.clip(0).prod(0), (boxes[2:] - boxes[:2]).prod(0)
        beats = (shared / (areas[:, None] + areas - shared) > threshold) & (labels[:, None] == labels)
        expected = []
        for box in range(count):
            if not beats[box, expected].any():
                expected.append(box)
        assert suppress(boxes, threshold, labels=labels if has_labels else None).tolist() == expected
        assert suppress(boxes, threshold, 5, labels).tolist() == expected[:5]
        if count and not has_labels:
            order = rng.permutation(count)
            shuffled, scores = boxes[:, order.argsort()], -order.argsort().astype(np.float32)
            (rivals,) = ir.Rivals(threshold, -np.inf).evaluate(shuffled.T[None], scores[None])
            assert_array_equal(suppress_by_rivals(shuffled, order, rivals, threshold), order[expected])


def test_equal_scores_keep_their_order():
    scores = np.array([1, -2, np.inf, 1, 0, -0.5, 1, -np.inf], np.float32)
    assert best_first(scores).tolist() == [2, 0, 3, 6, 4, 5, 1, 7]


PRIORS = np.array([[0, 0, 1, 1, 2, 2, 3, 3], [0.1] * 8])
SSD_INPUTS = np.zeros(8), np.array([0.1, 0.9, 0.2, 0.8]), PRIORS
RPN_INPUTS = np.zeros((18, 1, 1)), np.zeros((36, 1, 1)), np.array([99, 99, 1])
YOLO = {0: 1, 1: 1, 4: [1.0, 1.0], 5: [0.0], 6: [2.0]}


def test_what_the_wheel_crashes_on_or_leaves_unset():
    expected = [[1, 0.9, 0, 0, 1, 1], [1, 0.8, 2, 2, 3, 3]]
    offsets, scores, priors = SSD_INPUTS
    assert_allclose(run_layer("DetectionOutput", {0: 2, 2: -1, 3: -1}, *SSD_INPUTS)[0], expected)
    assert_allclose(run_layer("DetectionOutput", {0: 2}, offsets, scores, priors[0])[0], expected)
    sure_of_both = np.array([0.9, 0.9, 0.8, 0.8])
    assert_allclose(run_layer("DetectionOutput", {0: 2}, offsets, sure_of_both, priors)[0], expected)
    regions, region_scores = run_layer("Proposal", {5: 500}, *RPN_INPUTS, outputs=2)
    assert (regions.shape, region_scores.shape) == ((0, 1, 4), (0, 1, 1))


@pytest.mark.vulkan
def test_a_small_ssd_keeps_its_prior_boxes_in_fp32():
    prior_box = {0: [5.0], 9: 301, 10: 301, 13: 0.5}
    specs = [
        LayerSpec("PriorBox", "a", ["x"], ["a"], prior_box),
        LayerSpec("PriorBox", "b", ["x"], ["b"], prior_box | {0: [30.0]}),
        LayerSpec("Concat", "priors", ["a", "b"], ["priors"], {0: 1}),
        LayerSpec("Softmax", "scores", ["logits"], ["scores"], {0: 1, 1: 1}),
        LayerSpec("DetectionOutput", "head", ["offsets", "scores", "priors"], ["found"], {0: 3}),
    ]
    rng = np.random.default_rng(0)
    blobs = {"x": np.zeros((1, 3, 3)), "offsets": np.zeros(72), "logits": rng.normal(0, 2, (18, 3))}
    files = build_model(specs, blobs)
    truth = oracle.run(*files, blobs, ["found", "priors"])
    net = load(*files, precision=half())
    for _ in range(2):
        results = net.run(blobs, ["found", "priors"])
        assert_allclose(results["priors"], truth["priors"], 1e-5)
        assert_array_equal(results["found"][:, 0], truth["found"][:, 0])
        assert_allclose(results["found"][:, 2:], truth["found"][:, 2:], 1e-5)
        results["priors"][...] = 0  # the result belongs to the caller, so this must not change a later one


@pytest.mark.parametrize(
    ("layer_type", "params", "arrays", "error", "message"),
    [
        ("PriorBox", {9: 8, 10: 8}, [PRIORS], ModelError, "min_sizes"),
        ("PriorBox", {0: [1.0]}, [PRIORS], ModelError, "picture's size"),
        ("PriorBox", {0: [1.0], 1: [2.0, 3.0]}, [PRIORS], ModelError, "as long as"),
        ("PriorBox", {0: [1.0], 2: [0.0]}, [PRIORS], ModelError, "aspect_ratios"),
        ("PriorBox", {0: [1.0], 9: UNSET, 10: 8}, [PRIORS], ModelError, "second input"),
        ("DetectionOutput", {}, SSD_INPUTS, ModelError, "num_class"),
        ("DetectionOutput", {0: 3}, SSD_INPUTS, InputError, "expected 6 scores"),
        ("DetectionOutput", {0: 2}, [np.zeros(4), *SSD_INPUTS[1:]], InputError, "expected 8 offsets"),
        ("DetectionOutput", {0: 2}, [*SSD_INPUTS[:2], np.zeros(7)], InputError, "4 values each"),
        ("YoloDetectionOutput", {1: 2**31 - 1}, [PRIORS], ModelError, "biases"),
        ("Yolov3DetectionOutput", YOLO | {5: [1.0]}, [PRIORS], ModelError, "mask"),
        ("Yolov3DetectionOutput", YOLO | {6: []}, [PRIORS], ModelError, "anchors_scale"),
        ("Yolov3DetectionOutput", YOLO, [np.zeros((7, 1, 1))], InputError, "6 channels"),
        ("Proposal", {0: 0}, RPN_INPUTS, ModelError, "feat_stride"),
        ("Proposal", {}, [*RPN_INPUTS[:2], np.zeros(2)], InputError, "height, width, scale"),
    ],
)
def test_refusal(layer_type, params, arrays, error, message):
    with pytest.raises(error, match=message):
        run_layer(layer_type, params, *arrays)
