import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import InputError, ModelError
from support.harness import check_layer, covers, run_layer
from support.strategies import channels, shapes

NEAREST, BILINEAR, BICUBIC = 1, 2, 3

each_method = pytest.mark.parametrize("method", [NEAREST, BILINEAR, BICUBIC])
# ncnn reads outside a plane that is narrower than the kernel, and divides by 0 to align one corner.
planes = shapes(3, smallest=4) | shapes(2, smallest=4)
sizes = st.integers(2, 23)
scales = st.sampled_from((2.0, 0.5, 1.5, 1.0, 3.0, 0.7, 1.1, 2.3))
flags = st.integers(0, 1)


@covers("Interp")
@each_method
@given(st.data(), planes, scales, scales, flags)
def test_by_scale(method, data, shape, height_scale, width_scale, align):
    check_layer(data, "Interp", {0: method, 1: height_scale, 2: width_scale, 6: align}, [shape])


@covers("Interp")
@each_method
@given(st.data(), planes, sizes, sizes, flags)
def test_by_size(method, data, shape, height, width, align):
    check_layer(data, "Interp", {0: method, 3: height, 4: width, 6: align}, [shape])


@covers("Interp")
@each_method
@given(st.data(), planes, st.sampled_from(("*(0w,2),+(0h,3)", "/(0w,1.5)", "+(1w,1),*(1h,2)", "7,5")), flags)
def test_by_expression(method, data, shape, expression, align):
    others = [data.draw(shapes())] if "1w" in expression else []
    check_layer(data, "Interp", {0: method, 9: expression, 6: align}, [shape, *others])


@covers("Interp")
@each_method
@given(st.data(), planes, shapes(3, smallest=2) | shapes(2, smallest=2), flags)
def test_by_reference(method, data, shape, reference, align):
    check_layer(data, "Interp", {0: method, 5: 1, 6: align}, [shape, reference])


@covers("Interp")
@given(st.data(), channels, st.integers(0, 3), sizes, sizes)
def test_a_vector_fills_planes(data, count, method, height, width):
    ways = [{1: height + 0.5, 2: float(width)}, {3: height, 4: width}, {9: f"{width},{height}"}, {5: 1}]
    params = data.draw(st.sampled_from(ways))
    others = [(height, width)] if 5 in params else []
    check_layer(data, "Interp", {0: method} | params, [(count,), *others])


def resized_along(x, axis, size, method, align):
    """Resizes one axis by the definition, a sample at a time, with the edges repeated outwards."""

    def kernel(t):
        if method == BILINEAR:
            return max(1 - t, 0)
        return 1.25 * t**3 - 2.25 * t**2 + 1 if t < 1 else -0.75 * (t - 1) * (t - 2) ** 2

    extent = x.shape[axis]
    samples = []
    for i in range(size):
        at = i * (extent - 1) / max(size - 1, 1) if align else (i + 0.5) * extent / size - 0.5
        near = [j for j in range(-3, extent + 3) if abs(j - at) < 2]
        samples.append(sum(kernel(abs(j - at)) * x.take(j, axis, mode="clip") for j in near))
    return np.stack(samples, axis)


@covers("Interp")
@pytest.mark.parametrize("method", [BILINEAR, BICUBIC])
@given(st.data(), channels, st.tuples(*[st.integers(1, 4)] * 4), flags)
def test_planes_narrower_than_the_kernel(method, data, count, extents, align):
    *plane, height, width = extents

    def expected(x):
        return resized_along(resized_along(x, 2, width, method, align), 1, height, method, align)

    check_layer(
        data, "Interp", {0: method, 3: height, 4: width, 6: align}, [(count, *plane)], expected=expected
    )


@pytest.mark.parametrize(
    ("params", "shape", "error", "message"),
    [
        ({0: 4}, (1, 2, 2), ModelError, "resize_type"),
        ({2: 2.0}, (1, 2, 2), InputError, "resize_type"),
        ({0: 1, 5: 1}, (1, 2, 2), ModelError, "second input"),
        ({0: 1, 9: "1,2,3"}, (1, 2, 2), ModelError, "3 results"),
        ({0: 1, 2: 0.25}, (1, 2, 2), InputError, "cannot resize"),
        ({0: 1, 3: -1, 4: 2}, (1, 2, 2), InputError, "cannot resize"),
        ({0: 1, 2: 3e38}, (1, 2, 2), InputError, "cannot scale"),
        ({0: 1, 2: 2.0}, (1, 2, 2, 2), InputError, "1 to 3 axes"),
    ],
)
def test_refusal(params, shape, error, message):
    with pytest.raises(error, match=message):
        run_layer("Interp", params, np.ones(shape))
