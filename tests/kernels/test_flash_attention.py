"""Attention in one kernel."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import RuntimeNotice, ir
from pyncnn_vk.capabilities import MatrixShape
from pyncnn_vk.compiler.fragments import fragments_from_probe
from pyncnn_vk.compiler.kernels.attention import candidates, tiles
from pyncnn_vk.compiler.kernels.attention.op import FlashAttention
from pyncnn_vk.compiler.kernels.attention.spans import MaskSpans
from pyncnn_vk.compiler.passes.attention import with_attention
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.net import planner_of
from support.budget import few_examples, some_examples
from support.gpus import H100, NVIDIA_FRAGMENTS
from support.harness import assert_close, build_model, half, load, random_array, single_layer
from support.kernels import compilation_of, compile_alone

LOWEST = np.finfo(np.float32).min
# As we take Intel's Xe2 to be: a thread of 16 holds a column of each 8x16x16 product's matrices.
XE2_SHAPE, (_thread, _element) = MatrixShape(8, 16, 16, 16), np.ogrid[:16, :16]
_columns = _element * 16 + _thread
XE2_FRAGMENTS = fragments_from_probe(XE2_SHAPE, _columns[:, :8], _columns, _columns[:, :8])
TARGETS = {
    "oblong matrix": Target(replace(H100, matrix=XE2_SHAPE), PRECISIONS["fp16"], 16, matrix=XE2_FRAGMENTS),
    "matrix": Target(H100, PRECISIONS["fp16"], 16, matrix=NVIDIA_FRAGMENTS),
    "plain": Target(H100),
}
every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def sdpa(masked, precision, scale=0.0):
    layer = single_layer("SDPA", {5: int(masked), 6: scale}, 3 + masked)
    model = build_model([layer], layer.inputs)
    return load(*model, precision=precision), load(*model, device="cpu")


def run(net, *arrays):
    with np.errstate(all="ignore"):
        return net.extract("out0", {f"in{n}": array for n, array in enumerate(arrays)})


def require_one_kernel(net):
    backend = planner_of(net).backend
    if backend.device.capabilities.storage_buffers < 7:
        pytest.skip("the device has too few bindings for the kernel")
    for executable in backend.executables():
        assert any(
            isinstance(x.piece.group.domain.op, FlashAttention) for x in compilation_of(executable).launches
        )


def mixed_mask(rng, heads, queries, keys):
    """Each row is of a kind of its own."""
    mask = np.zeros((heads, queries, keys), np.float32)
    for row in mask.reshape(-1, keys):
        first, last = np.sort(rng.integers(0, keys, 2))
        hidden = rng.choice([-np.inf, -np.inf, LOWEST, -1e9, -1e4])
        row[:first] = row[last + 1 :] = hidden
        match rng.integers(8):
            case 0:
                row[first : last + 1] = random_array(rng, last + 1 - first, (-4, 4))
            case 1:
                row[rng.random(keys) < 0.5] = -np.inf
            case 2:
                row[:] = rng.choice([-np.inf, LOWEST])
    return mask


@pytest.mark.vulkan
@some_examples
@given(st.data())
def test_it_matches_numpy(data):
    def draw(*values):
        return data.draw(st.sampled_from(values))

    rng, precision = np.random.default_rng(data.draw(st.integers(0, 999))), draw(half(), "fp32")
    key_heads, group, queries, keys = draw(2, 1), draw(2, 1), draw(37, 9, 70), draw(101, 64, 7, 1)
    depth, width = draw(10, 32, 1, 40), draw(18, 16, 3, 1)
    shapes = (key_heads * group, queries, depth), (key_heads, keys, depth), (key_heads, keys, width)
    arrays = [random_array(rng, shape) for shape in shapes]
    if masked := draw(True, False):
        arrays.append(mixed_mask(rng, draw(1, key_heads * group), draw(queries, 1), keys))
    net, reference = sdpa(masked, precision, draw(0.0, 1.5))
    assert_close(run(net, *arrays), run(reference, *arrays), precision)
    require_one_kernel(net)


@pytest.mark.vulkan
@few_examples
@given(st.sampled_from([(1, 2), (2, 1), (2, 2)]), st.integers(0, 999))
def test_the_tiles_of_other_devices_match_too(shape, seed):
    stack, splits = shape

    def only_tile(heads):
        f = heads.fragments
        return np.array(
            [(f.m * stack, f.k * splits, stack, splits) if f else (8 * stack, 16 * splits, stack, 1)]
        )

    rng = np.random.default_rng(seed)
    arrays = [*(random_array(rng, (1, n, 12)) for n in (21, 75, 75)), mixed_mask(rng, 1, 21, 75)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "tiles_for", only_tile)
        patch.setattr(candidates, "_best_order", lambda problem: 0)
        net, reference = sdpa(True, half())
        assert_close(run(net, *arrays), run(reference, *arrays), half())
    require_one_kernel(net)


@pytest.mark.vulkan
def test_a_querys_bits_depend_on_no_other_query_nor_on_grouping_or_earlier_shapes():
    rng, (net, reference) = np.random.default_rng(0), sdpa(True, half())
    for queries, keys in ((20, 70), (27, 75), (23, 90), (30, 81)):
        q, (k, v) = random_array(rng, (4, queries, 8), (-8, 8)), random_array(rng, (2, 2, keys, 8))
        mask = mixed_mask(rng, 1, queries, keys)
        y = run(net, q, k, v, mask)
    assert planner_of(net).backend.compilations <= 3
    assert_close(y, run(reference, q, k, v, mask), half())
    order = rng.permutation(queries)
    other = run(sdpa(True, half())[0], q[:, order], k.repeat(2, 0), v.repeat(2, 0), mask[:, order])
    np.testing.assert_array_equal(other, y[:, order])
    require_one_kernel(net)


@pytest.mark.vulkan
def test_huge_scores_are_right_and_huge_operands_are_noticed():
    rng, (net, reference) = np.random.default_rng(0), sdpa(False, half())
    q, k, v = (random_array(rng, (1, n, 8)) for n in (20, 70, 70))
    assert_close(run(net, q * 16384, k * 16384, v), run(reference, q * 16384, k * 16384, v), half())
    with pytest.warns(RuntimeNotice, match="overflows fp16"):
        run(net, q, k, v * 1e5)
    require_one_kernel(net)


def placeholders(*shapes):
    return [ir.placeholder(str(n), shape) for n, shape in enumerate(shapes)]


@every_target
def test_memory_is_linear_in_the_tokens_and_a_mask_is_read_once_for_all_layers(target):
    def program(tokens):
        x, mask = placeholders((1, 4, tokens, 64), (1, tokens))
        for _ in range(3):
            x = ir.attention(x, x, x, 0.125, ir.reshape(mask, (1, 1, 1, tokens)))
        return compile_alone([x], target).program

    short, long = program(1000), program(8000)
    assert sum(long.arenas) <= 8.1 * sum(short.arenas)
    assert sum(isinstance(piece.group.domain.op, MaskSpans) for wave in short.waves for piece in wave) == 1


@every_target
def test_heads_are_split_and_joined_without_a_copy(target):
    (x,), weights = placeholders((1, 100, 128)), ir.constant(np.zeros((1, 128, 128), np.float32))
    heads = ir.transpose(ir.reshape(ir.matmul(x, weights), (1, 100, 4, 32)), (0, 2, 1, 3))
    mixed = ir.transpose(ir.attention(heads, heads, heads, 1.0), (0, 2, 1, 3))
    waves = compile_alone([ir.matmul(ir.reshape(mixed, x.shape), weights)], target).program.waves
    assert [[piece.group.anchor is not None for piece in wave] for wave in waves[-3:]] == [[True]] * 3


@pytest.mark.vulkan
def test_the_plain_kernel_stands_in_where_no_tile_suits_the_matrix_units(monkeypatch):
    monkeypatch.setattr(
        candidates, "tiles_for", lambda heads: [] if heads.fragments else tiles.tiles_for(heads)
    )
    (net, reference), rng = sdpa(False, half()), np.random.default_rng(0)
    arrays = [random_array(rng, (2, 37, 16)) for _ in range(3)]
    assert_close(run(net, *arrays), run(reference, *arrays), half())
    require_one_kernel(net)


def test_under_a_causal_mask_short_workgroups_can_fill_the_gaps_that_long_ones_leave():
    def workgroups(mask_rows):
        x, mask = placeholders((1, 16, 1024, 128), (1, 1, mask_rows, 1024))
        waves = compile_alone([ir.attention(x, x, x, 0.1, mask)], TARGETS["matrix"]).program.waves
        ops = [piece.group.domain.op for wave in waves for piece in wave]
        (tile,) = [op.tile for op in ops if isinstance(op, FlashAttention)]
        return 16 * 1024 // tile.queries

    assert workgroups(1) <= H100.cores < workgroups(1024)


def turned(x):
    return ir.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def scores(q, k):
    return ir.matmul(q, turned(k))


def with_shared_stack(q, k, v, mask):
    by_window = ir.reshape(scores(q, k), (2, 2, 3, 5, 7)) + ir.reshape(mask, (2, 1, 1, 5, 7))
    return ir.matmul(ir.softmax(ir.reshape(by_window, (2, 6, 5, 7)) + mask * mask, 3), v)


SPELLINGS = {
    "scaled and masked": lambda q, k, v, m: ir.matmul(ir.softmax(m + scores(q, k) * 0.3, 3), v),
    "masked and divided": lambda q, k, v, m: ir.matmul(ir.softmax((scores(q, k) - m) / 3.0, 3), v),
    "scaled queries": lambda q, k, v, m: ir.matmul(ir.softmax(scores(q * 0.3, k), 3), v),
    "one key head": lambda q, k, v, m: ir.matmul(ir.softmax(scores(q, ir.narrow(k, 1, 0, 1)), 3), v),
    "features first": lambda q, k, v, m: ir.matmul(turned(v), turned(ir.softmax(scores(q, k) + m, 3))),
    "keys first": lambda q, k, v, m: ir.matmul(turned(v), ir.softmax(scores(k, q) + turned(m), 2)),
    "windows and two masks": with_shared_stack,
}
NOT_ATTENTION = {
    "a softmax over queries": lambda q, k, v, m: ir.matmul(ir.softmax(scores(q, k), 2), v),
    "capped scores": lambda q, k, v, m: ir.matmul(ir.softmax(ir.elementwise("tanh", scores(q, k)), 3), v),
    "a factor for each score": lambda q, k, v, m: ir.matmul(ir.softmax(scores(q, k) * m, 3), v),
    "a negative factor": lambda q, k, v, m: ir.matmul(ir.softmax(scores(q, k) * -1.0, 3), v),
    "scores read twice": lambda q, k, v, m: ir.matmul(ir.softmax((s := scores(q, k)) + s, 3), v),
}


@pytest.mark.parametrize("name", SPELLINGS | NOT_ATTENTION)
def test_spelled_out_attention_is_recognised(name):
    inputs = placeholders((2, 6, 5, 4), (2, 6, 7, 4), (2, 6, 7, 3), (2, 1, 5, 7))
    feeds = {x.op.name: random_array(np.random.default_rng(n), x.shape) for n, x in enumerate(inputs)}
    original = (SPELLINGS | NOT_ATTENTION)[name](*inputs)
    (rewritten,) = with_attention([original])
    assert any(isinstance(t.op, ir.Softmax) for t in ir.topological([rewritten])) == (name in NOT_ATTENTION)
    assert_close(*ir.evaluate([rewritten, original], feeds))


def test_weights_that_are_asked_for_stay():
    q, k, v = placeholders((1, 5, 4), (1, 7, 4), (1, 7, 3))
    outputs = [weights := ir.softmax(scores(q, k), 2), ir.matmul(weights, v)]
    assert with_attention(outputs) == outputs
