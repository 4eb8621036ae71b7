"""Mat and its functions give the wheel's values, and refuse what the wheel would misread."""

import inspect
import sys

import ncnn as wheel
import numpy as np
import pytest

import pyncnn_vk.compat as compat
from pyncnn_vk import InputError, RuntimeNotice
from pyncnn_vk.compat import Mat

PIXEL = Mat.PixelType
CHANNELS = {1: 3, 2: 3, 3: 1, 4: 4, 5: 4}
PIXEL_TYPES = [name for name in wheel.Mat.PixelType.__members__ if not name.endswith(("MASK", "SHIFT"))]


def picture(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def values(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def assert_like_wheel(program, atol=0.0):
    ours, theirs = program(compat), program(wheel)
    for name in ("dims", "w", "h", "d", "c", "n", "elemsize", "elempack"):
        assert getattr(ours, name) == getattr(theirs, name), name
    np.testing.assert_allclose(np.array(ours), np.array(theirs), rtol=0, atol=atol)


def test_pixel_types_and_options_are_the_wheels():
    assert {x.name: int(x) for x in PIXEL} == {k: int(v) for k, v in wheel.Mat.PixelType.__members__.items()}
    names = [name for name, member in vars(wheel.Option).items() if isinstance(member, property)]
    names.remove("num_threads")
    assert [getattr(compat.Option(), x) for x in names] == [getattr(wheel.Option(), x) for x in names]


@pytest.mark.parametrize("name", PIXEL_TYPES)
def test_every_conversion_is_exact(name):
    kind = int(PIXEL[name])
    channels = CHANNELS[kind & 0xFFFF]
    x = picture(19, 37, channels)
    for method, sizes in [
        ("from_pixels", ()),
        ("from_pixels_resize", (50, 11)),
        ("from_pixels_roi", (3, 0, 20, 9)),
        ("from_pixels_roi_resize", (0, 2, 20, 9, 13, 31)),
    ]:
        for frame in [(37, 19), (30, 17, 37 * channels)]:
            arguments = (x, kind, *frame, *sizes)
            assert_like_wheel(lambda ncnn: getattr(ncnn.Mat, method)(*arguments))  # noqa: B023


def test_pixel_resizes_are_exact_at_any_size():
    sizes = np.random.default_rng(2).integers((2, 2, 1, 1), 90, (150, 4)).tolist()
    for w, h, *target in [*sizes, (1280, 720, 416, 234), (5, 7, 640, 7)]:
        arguments = (picture(h, w, 3), int(PIXEL.PIXEL_RGB), w, h, *target)
        assert_like_wheel(lambda ncnn: ncnn.Mat.from_pixels_resize(*arguments))  # noqa: B023


def test_a_single_pixel_is_resized_to_a_flat_picture():
    mat = Mat.from_pixels_resize(np.uint8([[200]]), PIXEL.PIXEL_GRAY, 1, 1, 3, 2)
    assert np.array(mat).tolist() == [[[200] * 3] * 2]


@pytest.mark.parametrize("view", [np.s_[2:9, 5:15], np.s_[::2, ::3], np.s_[::-1, :, ::-1]])
def test_a_cropped_picture_reads_like_its_copy(view):
    crop = picture(12, 20, 3)[view]
    h, w, _ = crop.shape
    for stride in [(), (w * 3,), (abs(crop.strides[0]),)]:
        mat = Mat.from_pixels(crop, PIXEL.PIXEL_RGB, w, h, *stride)
        np.testing.assert_array_equal(mat, crop.transpose(2, 0, 1))
    saved, seen = (Mat.from_pixels_resize(x, PIXEL.PIXEL_RGB, w, h, 8, 8) for x in (crop.copy(), crop))
    np.testing.assert_array_equal(seen, saved)


def test_pixels_may_be_bytes_and_arguments_may_be_named():
    x = picture(4, 6, 3)
    mat = Mat.from_pixels(x.tobytes(), type=PIXEL.PIXEL_RGB, w=5, h=4, stride=18, allocator=None)
    np.testing.assert_array_equal(mat, x[:, :5].transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("pixels", "w", "h", "message"),
    [
        (values(4, 6, 3), 6, 4, "must be uint8"),
        (None, 6, 4, "must be uint8"),
        (picture(4, 6, 3), 4, 6, "w comes first"),
        (picture(4, 6, 3), 6, 5, "do not fit"),
        (picture(4, 6, 4), 6, 4, "3 channels"),
        (picture(4, 6), 6, 4, "3 channels"),
        (bytes(71), 6, 4, "do not fit"),
        (picture(4, 6, 3), 0, 4, "at least 1"),
    ],
)
def test_pixels_that_do_not_fit_are_refused(pixels, w, h, message):
    with pytest.raises(InputError, match=message):
        Mat.from_pixels(pixels, PIXEL.PIXEL_RGB, w, h)


@pytest.mark.parametrize(("mean", "norm"), [([1, 2, 3], []), ([], [0.5, 2, 3]), ([1, 2, 3, 9], [0.1, 2, 3])])
def test_normalising_changes_the_array_as_the_wheel_does_frame_after_frame(mean, norm):
    def program(ncnn):
        frame = np.zeros((3, 5, 7), np.float32)
        mat = ncnn.Mat(frame)
        for level in (1, 2):
            frame[:] = values(3, 5, 7) * level
            mat.substract_mean_normalize(mean, norm)
            np.testing.assert_array_equal(np.array(mat), frame)
        return mat.clone()

    assert_like_wheel(program, atol=4e-6)


@pytest.mark.parametrize(
    "array", [np.full((1, 2, 2), 4, np.uint8), np.broadcast_to(np.float32(4), (1, 2, 2))]
)
def test_an_array_that_cannot_hold_the_result_is_copied_and_a_reuse_announced(array):
    mat = Mat(array)
    mat.substract_mean_normalize([1], [0.5])
    assert (mat[0], array.max()) == (1.5, 4)
    with pytest.warns(RuntimeNotice, match="has not followed its array"):
        mat.substract_mean_normalize([1], [0.5])


def test_the_buffer_is_the_mats_own_memory():
    mat = Mat(values(3, 5, 7)).clone()
    view = memoryview(mat) if sys.version_info >= (3, 12) else mat.__buffer__(0)
    assert (view.shape, view.format, view.tobytes()) == ((3, 5, 7), "f", values(3, 5, 7).tobytes())
    view[0, 0, 1] = 9
    assert mat[1] == 9


def test_casts_and_quantising_are_the_wheels():
    def source(ncnn):
        return ncnn.Mat(values(3, 5, 7) * 50).clone()

    def quantized(ncnn, into=None):
        scales = ncnn.Mat(np.float32([0.5, 1, 2])).clone()
        if into is None:
            return ncnn.quantize_to_int8(source(ncnn), scales)
        ncnn.quantize_to_int8(source(ncnn), into, scales)
        return into

    assert_like_wheel(quantized)
    assert_like_wheel(lambda ncnn: ncnn.cast_int8_to_float32(quantized(ncnn, ncnn.Mat())))
    assert_like_wheel(lambda ncnn: ncnn.cast_bfloat16_to_float32(ncnn.cast_float32_to_bfloat16(source(ncnn))))
    assert_like_wheel(lambda ncnn: ncnn.convert_packing(source(ncnn), 1))


def test_every_function_of_the_wheel_exists():
    assert {name for name, member in vars(wheel).items() if inspect.isbuiltin(member)} <= set(compat.__all__)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("copy_make_border", (1, 2, 3, 0, 0, 114.0)),
        ("copy_make_border", (0, 0, 0, 0, 0, 114.0)),
        ("copy_make_border", (1, 2, 3, 4, 1, 0.0)),
        ("copy_make_border", (1, 2, 3, 4, 2, 0.0)),
        ("copy_cut_border", (1, 2, 0, 3)),
        ("resize_nearest", (13, 4)),
        ("resize_bilinear", (13, 4)),
        ("resize_bicubic", (13, 4)),
        ("flatten", ()),
        ("cast_float32_to_float16", ()),
    ],
)
@pytest.mark.parametrize("shape", [(6, 7), (3, 6, 7)])
def test_functions_give_the_wheels_values_in_both_forms(function, arguments, shape):
    x = values(*shape).astype(np.float16).astype(np.float32)

    def returned(ncnn):
        return getattr(ncnn, function)(ncnn.Mat(x).clone(), *arguments)

    assert_like_wheel(returned, atol=1e-5)
    filled = Mat()
    assert getattr(compat, function)(Mat(x), filled, *arguments) is None
    np.testing.assert_array_equal(filled, returned(compat))


def test_a_volume_is_padded_like_the_wheels():
    x = values(2, 3, 4, 5)
    assert_like_wheel(lambda ncnn: ncnn.copy_make_border_3d(ncnn.Mat(x).clone(), 1, 0, 2, 1, 1, 2, 0, 7.0))


def test_views_and_indices_are_the_wheels():
    x = values(3, 2, 3, 5)
    mats = {ncnn: ncnn.Mat(x).clone() for ncnn in (compat, wheel)}
    for view in [
        lambda mat: mat.channel(2),
        lambda mat: mat.channel_range(1, 2),
        lambda mat: mat.channel(1).depth(1),
        lambda mat: mat.channel(1).depth_range(1, 1),
        lambda mat: mat.channel(1).depth(1).row_range(1, 2),
        lambda mat: mat.range(2, 6),
        lambda mat: mat.reshape(5, 6, 3),
        lambda mat: mat.reshape(w=9, h=10),
    ]:
        assert_like_wheel(lambda ncnn: view(mats[ncnn]))  # noqa: B023
    ours, theirs = mats.values()
    assert (ours.cstep, ours.total(), len(ours)) == (theirs.cstep, theirs.total(), len(theirs))
    assert ours[2 * ours.cstep + 7] == theirs[2 * ours.cstep + 7]
    assert list(ours.row(4)) == list(theirs.row(4))
    ours.channel(1).depth(1).row(2)[3] = 8.0
    ours[ours.cstep] = 9.0
    assert np.array(ours)[1, 1, 2, 3] == 8 and np.array(ours)[1, 0, 0, 0] == 9


def test_built_in_layers_run_by_themselves():
    def softmax(ncnn):
        mat, layer = ncnn.Mat(x).clone(), ncnn.create_layer("Softmax")
        assert layer.load_param(ncnn.ParamDict()) == layer.forward_inplace(mat, ncnn.Option()) == 0
        return mat

    x = values(10)
    assert_like_wheel(softmax, atol=1e-6)
    bias, parameters, out = compat.create_layer("Bias"), compat.ParamDict(), Mat()
    parameters.set(0, 2)
    bias.load_param(parameters)
    bias.load_model(compat.ModelBinFromMatArray([Mat(np.float32([1, 2]))]))
    bias.forward(Mat(1, 1, 2), out, compat.Option())
    assert list(out) == [1, 2]


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: Mat(-1), InputError),
        (lambda: Mat(10**6, 10**6), InputError),
        (lambda: Mat([2, 3]), InputError),
        (lambda: Mat(4, elemsize=16, elempack=4), InputError),
        (lambda: Mat(values(2, 3), batch_index=2), InputError),
        (lambda: Mat(2, 3).reshape(5), InputError),
        (lambda: Mat(2, 2, 3).substract_mean_normalize([1, 2], []), InputError),
        (lambda: Mat.from_pixels_roi(picture(4, 6), PIXEL.PIXEL_GRAY, 6, 4, 3, 0, 4, 2), InputError),
        (lambda: compat.create_layer("Nothing"), InputError),
        (lambda: Mat(4)[4], IndexError),
        (lambda: Mat(2, 3).row(3), IndexError),
        (lambda: Mat(2, 2, 3).channel(3), IndexError),
    ],
)
def test_mistakes_raise(mistake, error):
    with pytest.raises(error):
        mistake()
