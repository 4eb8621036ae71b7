"""The kernels of a single token, and the pass that joins sibling products."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk import RuntimeNotice, ir
from pyncnn_vk.compiler.fragments import PLAIN_FLOAT
from pyncnn_vk.compiler.kernels.decoding import split_attention, vector_product
from pyncnn_vk.compiler.kernels.gemm.op import Contract
from pyncnn_vk.compiler.kernels.gemm.weights import StoredWeights
from pyncnn_vk.compiler.kernels.map_mean import MapMean
from pyncnn_vk.compiler.passes.siblings import join_siblings
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.compiler.target import Target
from pyncnn_vk.net import planner_of
from support.gpus import H100, NVIDIA_FRAGMENTS
from support.harness import assert_close, build_model, half, load, precisions, random_array
from support.kernels import compilation_of, compile_alone

seeds = st.integers(0, 10**6)


class Graph:
    """Random operands and choices, and the check of what is built from them."""

    def __init__(self, seed):
        self.rng, self.feeds = np.random.default_rng(seed), {}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def given(self, *shape, values=None):
        x = ir.placeholder(f"x{len(self.feeds)}", shape)
        self.feeds[x] = random_array(self.rng, shape) if values is None else values
        return x

    def stored(self, *shape):
        return ir.constant(random_array(self.rng, shape) / np.float32(max(shape[-2] ** 0.5, 1)))

    def expected(self, outputs):
        return ir.evaluate(outputs, {x.op.name: values for x, values in self.feeds.items()})

    def run(self, outputs, precision):
        """The results, and the kernels that made them."""
        net = load(*build_model([], ["x"]), precision=precision)
        backend = planner_of(net).backend
        plan = backend.prepare(list(self.feeds), outputs)
        results = plan.run(list(self.feeds.values()))
        (executable,) = backend.executables()
        self.has_room = compilation_of(executable).target.read_budget >= 4
        return results, [launch.kernel.split()[0] for launch in compilation_of(executable).launches]

    def check(self, *outputs):
        precision = self.pick(*precisions())
        results, kernels = self.run(outputs, precision)
        for result, expected in zip(results, self.expected(outputs), strict=True):
            assert_close(result, expected, precision)
        return kernels


@pytest.mark.vulkan
@given(seeds)
def test_a_row_times_weights_with_its_norm(seed):
    g = Graph(seed)
    length, channels = g.pick(5, 16, 70, 257, 1030), g.pick(4, 7, 48, 133)
    x = g.given(1, 1, length) + g.pick(0.0, 30.0)
    if norm := g.pick("", "plain", "centred"):
        x = ir.normalize(x, [2], 1e-5, norm == "centred")
        x = x * g.stored(1, 1, length) if g.pick(True, False) else x
        x = x + g.stored(1, 1, length) if g.pick(True, False) else x
    y = ir.elementwise("max", ir.matmul(x, g.stored(1, length, channels)), 0.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vector_product, "_MOST_WORDS", g.pick(1, 4, 8))
        patch.setattr(vector_product, "_THREADS", g.pick(32, 128))
        kernels = g.check(y)
    assert kernels == ["vector_product"] or not g.has_room


@pytest.mark.parametrize("fragments", [NVIDIA_FRAGMENTS, PLAIN_FLOAT])
def test_the_invocations_of_a_fragment_find_each_weight(fragments):
    owned = vector_product.ownership_of(fragments)
    bits = np.arange(fragments.threads)[:, None] >> np.arange(len(owned.input_terms)) & 1
    channel, first, sharer = (bits @ np.array(terms, int) for terms in owned[:3])
    offsets = [owned.channels[index] * fragments.k + offset for index, offset in owned.weights]
    places = (channel * fragments.k + first)[:, None] + offsets
    np.testing.assert_array_equal(places.ravel(), fragments.weight_order)
    sums = sorted((s, c + offset) for s, c in zip(sharer, channel, strict=True) for offset in owned.channels)
    assert sums == list(np.ndindex(owned.sharers, fragments.n))


@pytest.mark.vulkan
def test_a_row_whose_product_overflows_fp16_is_noticed():
    g = Graph(0)
    large = ir.matmul(g.given(1, 1, 16) * 1e5, g.stored(1, 16, 16))
    with pytest.warns(RuntimeNotice, match="overflows fp16"):
        g.run([ir.matmul(large, g.stored(1, 16, 16))], half())


@pytest.mark.vulkan
@given(seeds)
def test_a_few_queries_attend_to_split_keys(seed):
    g = Graph(seed)
    n, key_heads, group, queries = g.pick(1, 1, 2), g.pick(1, 2), g.pick(1, 3), g.pick(1, 1, 3)
    keys = g.pick(1, 2, 63, 130, 300) if queries == 1 else g.pick(48, 200)
    features, value_features = g.pick((4, 4), (6, 9), (64, 64), (80, 16))
    q = g.given(n, key_heads * group, queries, features)
    k, v = (g.given(g.pick(1, n), key_heads, keys, width) for width in (features, value_features))
    mask = None
    if shape := g.pick(None, (1, 1, queries, keys), (n, key_heads * group, 1, keys)):
        values = random_array(g.rng, shape)
        values[..., : keys * 3 // 4] = g.pick(-np.inf, np.finfo(np.float32).min, -1)  # whole splits too
        mask = g.given(*shape, values=values)
    splits = g.pick(1, 3, 8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(split_attention, "_splits_for", lambda *_: splits)
        kernels = g.check(ir.attention(q, k, v, g.pick(0.1, 0.5), mask))
    assert "attention_splits" in kernels or not g.has_room


@pytest.mark.vulkan
@given(seeds)
def test_the_norm_of_a_tokens_heads_needs_no_dispatch(seed):
    g = Graph(seed)
    x = g.given(g.pick(1, 2), *g.pick((1, 3), (5, 1)), g.pick(2, 7, 64)) + g.pick(0.0, 30.0)
    y = ir.normalize(x, [3], 1e-5, g.pick(True, False))
    assert g.check(ir.flip(y, [g.pick(1, 3)]) * 2.0) == ["pointwise"]


def block(g, x, heads=2):
    """Attention and a gated MLP, in which each product may have a bias and a factor."""
    n, tokens, width = x.shape

    def projected(x, channels):
        y = ir.matmul(x, g.stored(1, x.shape[2], channels))
        y = y + g.stored(1, 1, channels) if g.pick(True, False) else y
        return y * 0.5 if g.pick(True, False) else y

    q, k, v = (
        ir.transpose(ir.reshape(projected(x, 8 * count), (n, tokens, count, 8)), (0, 2, 1, 3))
        for count in (heads, 1, 1)
    )
    mixed = ir.reshape(ir.transpose(ir.attention(q, k, v, 0.3), (0, 2, 1, 3)), (n, tokens, -1))
    x = x + projected(mixed, width)
    return projected(ir.elementwise("tanh", projected(x, 20)) * projected(x, 20), width)


def products_in(outputs):
    return sum(isinstance(t.op, ir.MatMul) for t in ir.topological(outputs))


@given(seeds)
def test_siblings_become_one_product_with_the_same_values(seed):
    g = Graph(seed)
    y = block(g, g.given(g.pick(1, 2), g.pick(1, 5), 12))
    joined = join_siblings([y], Target(H100))
    assert (products_in([y]), products_in(joined)) == (7, 4)
    assert_close(g.expected(joined)[0], g.expected([y])[0])


def test_products_that_never_meet_keep_their_epilogues():
    g = Graph(0)
    x = g.given(1, 5, 12)
    heads = [ir.elementwise("tanh", ir.matmul(x, g.stored(1, 12, 8))) for _ in range(2)]
    assert join_siblings(heads, Target(H100)) == heads


def test_a_token_and_a_prompt_read_the_same_weights():
    target = Target(H100, PRECISIONS["fp16"], 16, matrix=NVIDIA_FRAGMENTS)

    def weights(tokens, target):
        g = Graph(0)
        x = ir.placeholder("x", (1, tokens, 16))
        placements = compile_alone([block(g, x)], target).program.placements
        return sorted(repr(t.op) for t in placements if isinstance(t.op, StoredWeights))

    for each in (target, replace(target, matrix=None)):
        assert weights(1, each) == weights(40, each) != []


@pytest.mark.parametrize(("channels", "side"), [(96, 14), (32, 112)])
def test_a_squeeze_and_excite_block_gets_the_kernels_that_a_chain_can_hold(channels, side):
    def dense(x, count):
        weights = ir.constant(np.ones((1, count, x.shape[1], 1, 1), np.float32))
        return ir.elementwise("max", ir.conv(x, weights, [ir.Window()] * 2), 0.0)

    x = dense(ir.placeholder("x", (1, 16, side, side)), channels)
    gates = dense(dense(ir.reduce(x, "mean", (2, 3)), 24), channels)
    program = compile_alone(
        [x * gates], Target(H100, PRECISIONS["fp16"], 16, matrix=NVIDIA_FRAGMENTS)
    ).program
    groups = [piece.group for wave in program.waves for piece in wave]
    kinds = [type(stage.domain.op) for group in groups for stage in getattr(group, "stages", [group])]
    assert (kinds.count(Contract), kinds.count(MapMean)) == (3, 1)
