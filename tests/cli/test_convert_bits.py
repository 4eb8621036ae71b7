"""`convert --bits`, on models of ncnn's own."""

import re
from pathlib import Path

import numpy as np
import pytest

from pyncnn_vk import Net, extras
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import format_tagged
from support.oracle import oracle

# No depth but the first is a multiple of the block, and the last is odd.
LAYERS = (
    "Input in 0 1 in0",
    "Gemm first 1 1 in0 a 3=1 5=1 6=1 8=40 9=64 10=4",
    "LayerNorm norm 1 1 a b 0=40",
    "MultiHeadAttention attention 1 1 b c 0=24 1=2 2=960 3=40 4=40",
    "InnerProduct kept 1 1 c d 0=37 1=1 2=1480",
    "Gemm turned 1 1 d out0 5=1 6=1 8=7 9=37 10=-1",
)
X = np.random.default_rng(0).normal(size=(5, 64)).astype(np.float32)


@pytest.fixture(autouse=True)
def model(write_model, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)  # no extra is needed
    write_model(*LAYERS)
    Path("m.bin").write_bytes(random_weights(Path("m.param").read_bytes()))


# Rounding to 15 levels costs each matrix about 0.09, so the six in a row cost about 0.22.
@pytest.mark.parametrize(("bits", "least", "most"), [(8, 1e-3, 2e-2), (4, 2e-2, 0.3)])
def test_ncnn_reads_the_result_and_the_errors_are_printed(cli, bits, least, most):
    result = cli(f"convert m.param --bits {bits} --shape 5,64 -o q.param")
    assert (result.status, result.err) == (0, "")
    assert Path("q.param").read_text().count(f"18={bits}00") == 3
    exact, ours = (Net.load(name, device="cpu").extract("out0", X) for name in ("m.param", "q.param"))
    theirs = oracle.run(Path("q.param").read_bytes(), Path("q.bin").read_bytes(), {"in0": X}, ["out0"])[
        "out0"
    ]
    np.testing.assert_allclose(ours, theirs, atol=least)
    printed = re.findall(r"error of (\S+) to (?:their weights|the outputs)", result.out)
    errors = [*map(float, printed), np.linalg.norm(ours - exact) / np.linalg.norm(exact)]
    assert len(errors) == 3
    assert all(least < error < most for error in errors)
    assert "nothing to quantise" in cli("convert q.param --bits 4 -o again.param").err


def test_without_shapes_only_the_weights_error_is_measured(cli):
    result = cli("convert m.param --bits 8 --kv-cache -o q.param")
    assert result.status == 0
    assert "to their weights" in result.out
    assert "--shape in0=" in result.err


def test_blocks_of_zeros_stay_zero_and_infinite_weights_are_refused(cli, write_model):
    write_model("Input in 0 1 in0 0=64", "Gemm product 1 1 in0 out0 3=1 5=1 8=2 9=64")
    Path("m.bin").write_bytes(format_tagged(np.repeat(np.float32([0, 0, 0, -1]), 32)))
    assert cli("convert m.param --bits 4 -o q.param").status == 0
    np.testing.assert_allclose(Net.load("q.param", device="cpu").extract("out0", np.ones(64)), [[0, -32]])
    Path("m.bin").write_bytes(format_tagged(np.full(128, np.inf, np.float32)))
    assert "infinite or NaN" in cli("convert m.param --bits 4 -o q.param").err
