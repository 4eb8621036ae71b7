import numpy as np
import pytest

from pyncnn_vk import InputError, ModelError
from support.harness import build_model, run_layer, single_layer
from support.oracle import oracle

INPUTS = {"in0": np.ones(9999), "in1": np.ones((2, 3, 5, 7)), "in2": np.ones((4, 6))}
TERMS = """
    1w 1h 1d 1c 1n 2w 2h 2d 2c 2.0 2.9 1e1
    +(1w,2h) -(1c,1w) *(1w,1.5) /(1w,2) *(/(1w,3),3) //(1w,2) //(-7,2) //(-7.5,2) max(1w,2w) min(1w,2.5)
    pow(1c,1d) pow(1w,0.5) fmod(-7,1d) remainder(-7,1d) remainder(-6,1d) atan2(1w,-1) logaddexp(1w,1w)
    and(1w,1h) or(1c,1h) xor(1w,1c) lshift(1d,2) rshift(1w,1)
    abs(-3) abs(-3.5) neg(1w) sign(-2.5) sign(0) square(1d) square(2.5)
    trunc(-2.5) ceil(/(1w,2)) floor(-2.5) round(2.5) round(-2.5) round(1w)
    sqrt(1w) rsqrt(1w) reciprocal(1w) exp(1c) log(1w) log10(100) erf(0.5)
    sin(1c) cos(1c) tan(1) asin(0.5) acos(0.5) atan(1w)
    sinh(1c) cosh(1c) tanh(1) asinh(1w) acosh(1w) atanh(0.5)
"""


@pytest.mark.parametrize("term", TERMS.split())
def test_a_term_has_the_value_that_ncnn_gives(term):
    # The length of the cropped result reveals the term's value, to two decimals.
    params = {19: "0", 20: f"+(*({term},100),*(2h,250))", 21: "0"}
    model = build_model([single_layer("Crop", params, len(INPUTS))], INPUTS)
    (cropped,) = run_layer("Crop", params, *INPUTS.values())
    assert cropped.shape == oracle.run(*model, INPUTS, ["out0"])["out0"].shape


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("+(0w)", ModelError, "needs 2 operand"),
        ("1w", ModelError, "reads input 1"),
        ("size(0w)", ModelError, "no number, extent or operator"),
        ("//(0w,0)", InputError, "has no value"),
        ("/(0w,0)", InputError, "has no value"),
        ("sqrt(-1)", InputError, "has no value"),
        ("lshift(1,40)", InputError, "40 bits"),
        ("square(square(1000))", InputError, "32 bits"),
    ],
)
def test_refusal(expression, error, message):
    with pytest.raises(error, match=message):
        run_layer("Reshape", {6: expression}, np.ones(4))
