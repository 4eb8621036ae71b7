"""Each primitive's shape rule and NumPy evaluation, against its definition for one element."""

import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pyncnn_vk import ir

pads = st.integers(-1, 2)
windows = st.builds(ir.Window, st.integers(1, 3), st.integers(1, 3), st.integers(1, 2), pads, pads)


def values(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def check(build, arrays, shape, element):
    """Compares what `build` evaluates to with `element(*index)`, which defines one value of the result."""
    feeds = {str(number): array for number, array in enumerate(arrays)}
    result = build(*[ir.placeholder(name, x.shape, x.dtype.name) for name, x in feeds.items()])
    (actual,) = ir.evaluate([result], feeds)
    assert result.shape == actual.shape == tuple(shape)
    expected = np.reshape([element(*index) for index in np.ndindex(*shape)], shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def taps(window, extent):
    """For each place where the window fits, the (tap, position) pairs that are not padding."""
    reach = (window.kernel - 1) * window.dilation
    places = range(-window.before, extent + window.after - reach, window.stride)
    spots = [enumerate(range(place, place + reach + 1, window.dilation)) for place in places]
    return [[(tap, at) for tap, at in spot if 0 <= at < extent] for spot in spots]


def softmax(scores):
    powers = [math.exp(score) for score in scores]
    return [power / sum(powers) for power in powers]


@given(windows, windows, st.sampled_from([(1, 3, 2), (2, 2, 3), (3, 1, 1)]), st.integers(1, 2))
def test_conv(down, across, channels, weight_batch):
    groups, inputs, outputs = channels
    x = values(2, groups * inputs, 7, 8)
    w = values(weight_batch, groups * outputs, inputs, down.kernel, across.kernel)
    rows, columns = taps(down, 7), taps(across, 8)

    def element(n, out, i, j):
        return sum(
            x[n, out // outputs * inputs + c, row, column] * w[n % weight_batch, out, c, u, v]
            for c in range(inputs)
            for u, row in rows[i]
            for v, column in columns[j]
        )

    shape = (2, groups * outputs, len(rows), len(columns))
    check(lambda a, b: ir.conv(a, b, [down, across], groups), [x, w], shape, element)


@given(windows, windows, st.integers(1, 2))
def test_conv_transposed(down, across, groups):
    x, w = values(1, groups * 2, 5, 6), values(1, groups * 3, 2, down.kernel, across.kernel)
    height, width = [
        (extent - 1) * window.stride + window.span - window.before - window.after
        for window, extent in ((down, 5), (across, 6))
    ]
    expected = np.zeros((1, groups * 3, height, width))
    for out, c, i, j, u, v in np.ndindex(groups * 3, 2, 5, 6, down.kernel, across.kernel):
        row = i * down.stride + u * down.dilation - down.before
        column = j * across.stride + v * across.dilation - across.before
        if 0 <= row < height and 0 <= column < width:
            expected[0, out, row, column] += x[0, out // 3 * 2 + c, i, j] * w[0, out, c, u, v]
    check(
        lambda a, b: ir.conv_transposed(a, b, [down, across], groups), [x, w], expected.shape, expected.item
    )


@given(windows, windows, st.sampled_from(("max", "sum")))
def test_pool(down, across, kind):
    x, rows, columns = values(1, 2, 5, 6), taps(down, 5), taps(across, 6)
    assume(rows and columns)

    def element(n, c, i, j):
        seen = [x[n, c, row, column] for _, row in rows[i] for _, column in columns[j]]
        return sum(seen) / 4 if kind == "sum" else max(seen, default=np.finfo(np.float32).min)

    check(lambda a: ir.pool(a, kind, [down, across], 0.25), [x], (1, 2, len(rows), len(columns)), element)


@pytest.mark.parametrize(("left", "right"), [(2, 2), (2, 1), (1, 2)])
def test_matmul(left, right):
    a, b = values(left, 3, 4), values(right, 4, 5)

    def element(n, i, j):
        return sum(a[n % left, i, k] * b[n % right, k, j] for k in range(4))

    check(ir.matmul, [a, b], (2, 3, 5), element)


def test_int8_products_are_summed_exactly():
    a = np.full((1, 1, 2001), 127, np.int8)
    (total,) = ir.evaluate([ir.matmul(ir.constant(a), ir.constant(a.reshape(1, -1, 1)))], {})
    assert (total.dtype, total.item()) == (np.int32, 2001 * 127 * 127)


def test_attention_with_shared_heads_and_a_mask():
    q, k, v, mask = values(2, 4, 3, 5), values(1, 2, 6, 5), values(2, 2, 6, 7), values(1, 1, 3, 6)

    def element(n, head, i, e):
        scores = [0.5 * sum(q[n, head, i] * k[0, head // 2, j]) + mask[0, 0, i, j] for j in range(6)]
        return sum(share * v[n, head // 2, j, e] for j, share in enumerate(softmax(scores)))

    check(lambda *x: ir.attention(*x[:3], 0.5, x[3]), [q, k, v, mask], (2, 4, 3, 7), element)


@pytest.mark.parametrize(
    ("kind", "combine"),
    [("sum", sum), ("mean", lambda x: sum(x) / 15), ("prod", math.prod), ("max", max), ("min", min)],
)
def test_reduce(kind, combine):
    x = values(2, 3, 4, 5) * 3
    check(
        lambda a: ir.reduce(a, kind, [1, -1]), [x], (2, 1, 4, 1), lambda n, _, i, __: combine(x[n, :, i].flat)
    )


@pytest.mark.parametrize("centre", [True, False])
def test_normalize(centre):
    x = values(2, 3, 4)

    def element(n, c, i):
        column = x[n, :, i] - (sum(x[n, :, i]) / 3 if centre else 0)
        return column[c] / math.sqrt(sum(column**2) / 3 + 0.1)

    check(lambda a: ir.normalize(a, [1], 0.1, centre), [x], x.shape, element)


def test_softmax_of_scores_beyond_the_range_of_exp():
    x = values(2, 3, 4) + 100
    check(lambda a: ir.softmax(a, 1), [x], x.shape, lambda n, c, i: softmax(x[n, :, i])[c])


@pytest.mark.parametrize(
    ("mode", "sources"),
    [
        ("constant", (None, None, 0, 1, 2, None)),
        ("edge", (0, 0, 0, 1, 2, 2)),
        ("reflect", (2, 1, 0, 1, 2, 1)),
    ],
)
def test_pad(mode, sources):
    x = values(2, 3)

    def element(n, i):
        return 7 if sources[i] is None else x[n, sources[i]]

    check(lambda a: ir.pad(a, (0, 2), (0, 1), mode, 7), [x], (2, 6), element)


def test_chains_of_remaps():
    x = values(1, 3, 8)

    def sliced(a):
        return ir.broadcast(ir.narrow(ir.flip(a, [2]), 2, 1, 3, 2), (2, 3, 3))

    def turned(a):
        return ir.transpose(ir.transpose(ir.reshape(a, (1, 3, 2, -1)), (0, 2, 1, 3)), (0, 1, 3, 2))

    check(sliced, [x], (2, 3, 3), lambda n, c, i: x[0, c, 6 - 2 * i])
    check(turned, [x], (1, 2, 4, 3), lambda n, i, j, c: x[0, c, 4 * i + j])


def test_concat_shares_a_batch_of_one_and_drops_empty_operands():
    a, b = values(2, 3), values(1, 2)
    check(
        lambda *x: ir.concat(x, 1),
        [a, values(1, 0), b],
        (2, 5),
        lambda n, i: a[n, i] if i < 3 else b[0, i - 3],
    )


def test_gather_clamps_its_indices():
    x, indices = values(2, 3), np.array([[2, -1, 9, 1]], np.int32)
    check(lambda a, b: ir.gather(a, b, 1), [x, indices], (2, 4), lambda n, i: x[n, (2, 0, 2, 1)[i]])


def test_resample():
    x, positions, weights = values(1, 3, 2), np.array([[0, 1], [2, 2], [1, 0], [2, 0]]), values(4, 2)

    def element(n, i, j):
        return sum(weights[i, tap] * x[n, positions[i, tap], j] for tap in range(2))

    check(lambda a: ir.resample(a, 1, positions, weights), [x], (1, 4, 2), element)


@pytest.mark.parametrize(
    ("function", "definition"),
    [
        ("erf", math.erf),
        ("erfc", math.erfc),
        ("round_even", round),
        ("round_away", lambda x: math.copysign(math.floor(abs(x) + 0.5), x)),
    ],
)
def test_functions(function, definition):
    x = np.array([[*np.arange(-32, 33) / 8, 0.49999997]], np.float32)
    check(lambda a: ir.elementwise(function, a), [x], x.shape, lambda *index: definition(x.item(index)))


def test_cast_truncates_and_saturates():
    x = np.array([[-1.9, 1.9, 300, -np.inf, np.nan]], np.float32)
    check(lambda a: ir.cast(a, "int8"), [x], x.shape, lambda _, i: (-1, 1, 127, -128, 0)[i])


@pytest.mark.parametrize(
    "build",
    [
        lambda x: x + ir.full((1, 2, 4), 0),
        lambda x: x + ir.full((3, 4), 0),
        lambda x: x + ir.cast(x, "int32"),
        lambda x: ir.reshape(x, (1, 5, -1)),
        lambda x: ir.transpose(x, (0, 1, 1)),
        lambda x: ir.narrow(x, 2, 2, 3),
        lambda x: ir.broadcast(x, (1, 6, 4)),
        lambda x: ir.pad(x, (0, 0, 4), (0, 0, 0), "reflect"),
        lambda x: ir.concat([x, ir.full((1, 2, 5), 0)], 1),
        lambda x: ir.gather(x, x, 1),
        lambda x: ir.resample(x, 1, np.array([[3]]), np.ones((1, 1))),
        lambda x: ir.matmul(x, x),
        lambda x: ir.conv(x, ir.full((1, 2, 2, 1), 0), [ir.Window()]),
        lambda x: ir.pool(x, "max", [ir.Window(5)]),
        lambda x: ir.softmax(x, 3),
        lambda x: ir.attention(x, x, x, 1.0),
    ],
)
def test_operands_that_do_not_fit(build):
    with pytest.raises(ir.ShapeError):
        build(ir.placeholder("x", (1, 3, 4)))
