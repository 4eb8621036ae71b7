"""Key/value caches that stay on the device."""

import numpy as np
import pytest

from pyncnn_vk import RuntimeNotice
from pyncnn_vk.backends import vulkan as backend
from pyncnn_vk.compiler.precision import PRECISIONS
from pyncnn_vk.net import planner_of
from pyncnn_vk.runtime.vulkan import run
from support.decoders import CROSS_ATTENTION, DECODERS, KEPT, decoder, step, tokens
from support.harness import assert_close, half, load

pytestmark = pytest.mark.vulkan
every_decoder = pytest.mark.parametrize("specs", DECODERS.values(), ids=DECODERS)


def memory_of(cache):
    return cache._residence


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(run, "_LEAST_SPARE_TOKENS", 6)


@every_decoder
@pytest.mark.usefixtures("little_room")
def test_resident_caches_give_the_bits_of_arrays_and_stay_as_they_were(specs, precision):
    model, x = decoder(specs), tokens(24)
    expected, _ = step(load(*model, device="cpu"), x, {})
    net, kept, plain, history = load(*model, precision=precision), {}, {}, []
    for first, end in [(0, 3), *((n, n + 1) for n in range(3, 21)), (21, 24)]:
        y, kept = step(net, x[first:end], kept)
        same, plain = step(net, x[first:end], plain, resident=False)
        assert_close(y, expected[first:end], precision)
        np.testing.assert_array_equal(y, same)
        history.append((kept, plain))
    assert 1 < len({memory_of(kept["k"]) for kept, _ in history}) <= 4
    for kept, plain in history:
        for name in kept:
            np.testing.assert_array_equal(np.asarray(kept[name]), plain[name], strict=True)


@pytest.mark.parametrize("resident", [True, False])
def test_a_reply_compiles_a_few_plans(resident):
    net, caches = load(*decoder(DECODERS["repeated heads"])), {}
    for x in tokens(150):
        _, caches = step(net, x[None], caches, resident)
    assert planner_of(net).backend.compilations <= 6


def test_repeated_heads_are_stored_once():
    net = load(*decoder(DECODERS["repeated heads"]), precision=half())
    _, caches = step(net, tokens(3), step(net, tokens(2), {})[1])
    assert caches["k"].shape == (4, 5, 4)
    assert caches["k"]._lease.block.rows[0][0] == 2 * 4 * 2  # heads, features and bytes


@every_decoder
def test_two_beams_from_one_cache_are_both_right(specs):
    model, prompt = decoder(specs), tokens(4)
    net, reference = load(*model, precision="fp32"), load(*model, device="cpu")
    _, root = step(net, prompt, {})
    replies, beams = [tokens(3, seed) for seed in (1, 2)], [root, root]
    for n in range(3):
        for number, reply in enumerate(replies):
            y, beams[number] = step(net, reply[n : n + 1], beams[number])
            assert_close(y, step(reference, np.concatenate([prompt, reply[: n + 1]]), {})[0][-1:])
    assert memory_of(root["k"]) is memory_of(beams[0]["k"]) is not memory_of(beams[1]["k"])


def test_a_token_that_was_dropped_frees_its_rows():
    net = load(*decoder(DECODERS["grouped heads"]))
    _, root = step(net, tokens(4), {})
    step(net, tokens(1, 1), root)
    assert memory_of(step(net, tokens(1, 2), root)[1]["k"]) is memory_of(root["k"])


def test_caches_may_be_swapped_shared_and_mixed_with_arrays():
    model = decoder(DECODERS["repeated heads"])
    net, reference = load(*model, precision="fp32"), load(*model, device="cpu")
    k, v = step(net, tokens(4), {})[1].values()
    other = step(net, tokens(4, 1), {})[1]["v"]
    for caches in (
        {"k": v, "v": k},
        {"k": k, "v": k},
        {"k": k, "v": other},
        {"k": np.asarray(k) + 1, "v": v},
    ):
        (y, new), (expected, right) = (step(each, tokens(1, 2), caches) for each in (net, reference))
        assert_close(y, expected)
        for name in new:
            assert_close(np.asarray(new[name]), np.asarray(right[name]))


@every_decoder
def test_a_reply_goes_on_after_a_redo_in_fp32(specs, monkeypatch):
    monkeypatch.setattr(backend, "explicit_precision", lambda *_: PRECISIONS[half()])
    model, x = decoder(specs), tokens(7)
    x[4] *= 1e5
    expected, right = step(load(*model, device="cpu"), x, {})
    net = load(*model)
    _, before = step(net, x[:4], {})
    kept, caches = np.asarray(before["k"]), before
    with pytest.warns(RuntimeNotice, match="repeated in fp32"):
        for n in range(4, 7):
            y, caches = step(net, x[n : n + 1], caches)
            assert_close(y, expected[n : n + 1], half())
    assert_close(np.asarray(caches["k"]), np.asarray(right["k"]), half())
    np.testing.assert_array_equal(np.asarray(before["k"]), kept)


def test_a_cross_attention_cache_is_never_copied(precision):
    model, source = decoder(CROSS_ATTENTION, ["x", "source"]), tokens(9, 1)
    net, reference = load(*model, precision=precision), load(*model, device="cpu")
    first = results = net.run({"x": tokens(2), "source": source}, resident=KEPT)
    for x in tokens(3, 2):
        inputs = {"x": x[None], "source": source}
        results = net.run(inputs | {"k": results["new_k"], "v": results["new_v"]}, resident=KEPT)
        assert_close(results["y"], reference.extract("y", inputs), precision)
        assert all(results[name] is first[name] for name in KEPT)


def test_a_batch_of_sequences_keeps_its_caches():
    model, x = decoder(DECODERS["repeated heads"]), np.stack([tokens(5, seed) for seed in range(3)])
    net, caches = load(*model, precision="fp32"), {}
    for n in range(5):
        inputs = {"x": x[:, n : n + 1], "mask": np.zeros((1, 1, n + 1))}
        results = net.run(inputs | caches, ["y", *KEPT], batch=True, resident=KEPT)
        caches = {"k": results["new_k"], "v": results["new_v"]}
    for item in range(3):
        y, right = step(load(*model, device="cpu"), x[item], {})
        assert_close(results["y"][item], y[-1:])
        assert_close(np.asarray(caches["v"])[item], np.asarray(right["v"]))


def test_the_next_tokens_sizes_are_worked_out_during_this_one():
    net, x = load(*decoder(DECODERS["grouped heads"]), precision="fp32"), tokens(9)
    _, caches = step(net, x[:4], {})
    for n in range(4, 8):
        _, caches = step(net, x[n : n + 1], caches)
    finders = [finder for runner in planner_of(net).backend._runners for finder in runner.finders.values()]
    masks = [shapes[1] for finder in finders for shapes in finder._ranges._instances]
    assert max(keys for _, keys in masks) == 9
