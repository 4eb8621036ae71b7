"""On NumPy, weights of fewer bits are widened once."""

import gc
import tracemalloc

import numpy as np
import pytest

from pyncnn_vk import Net, ir
from pyncnn_vk.runtime import widening

SIDE = 512
FP16_TAG = np.uint32(0x01306B47).tobytes()
WEIGHTS = np.random.default_rng(0).standard_normal((SIDE, SIDE)).astype(np.float16)
LAYERS = {
    "Gemm": f"3=1 5=1 6=1 8={SIDE} 9={SIDE} 10=-1",
    "InnerProduct": f"0={SIDE} 2={SIDE**2}",
    "Embed": f"0={SIDE} 1={SIDE} 3={SIDE**2}",
}


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", LAYERS)
def test_later_runs_and_other_plans_widen_nothing(kind):
    param = f"7767517\n2 2\nInput in 0 1 x\n{kind} layer 1 1 x y {LAYERS[kind]}\n".encode()
    wide = Net.load(param, bytes(4) + WEIGHTS.astype(np.float32).tobytes(), device="cpu")
    gc.collect()
    kept_before = len(widening._by_memory)
    with Net.load(param, FP16_TAG + WEIGHTS.tobytes(), device="cpu") as net:
        for turn, (rows, batch) in enumerate([(2, False), (2, False), (3, False), (2, True)]):
            x = np.arange(rows) if kind == "Embed" else np.ones((rows, SIDE))
            x = x[None] if batch else x
            result, peak = peak_bytes(lambda x=x, batch=batch: net.extract("y", x, batch=batch))
            np.testing.assert_array_equal(result, wide.extract("y", x, batch=batch))
            assert (peak > WEIGHTS.nbytes) == (turn == 0)
    gc.collect()
    assert len(widening._by_memory) == kept_before


def test_quantised_weights_are_unpacked_once():
    packed, scales = (
        ir.constant(np.ones((SIDE, SIDE), np.uint8)),
        ir.constant(np.full((SIDE, 1), 2, np.float16)),
    )
    first, second = (ir.apply(ir.Dequantize(8, SIDE, SIDE), packed, scales) for _ in range(2))
    (values,) = ir.evaluate([first], {}, memo=widening.widening_once)
    assert values.min() == values.max() == 0.5
    assert ir.evaluate([second], {}, memo=widening.widening_once)[0] is values


def test_an_int8_product_is_exact_and_never_widens_its_whole_matrix():
    rng = np.random.default_rng(0)
    rows, weights = (rng.integers(-128, -120, shape, np.int8) for shape in ((1, 2, 2500), (1, 2500, 700)))
    sums, peak = peak_bytes(lambda: ir.MatMul().evaluate(rows, weights))
    np.testing.assert_array_equal(sums, rows.astype(np.int64) @ weights)  # these sums are beyond float32
    assert peak < weights.nbytes
