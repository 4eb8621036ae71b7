"""Every elementwise function at fp32 against float64, over all magnitudes."""

import functools
import itertools
import math

import numpy as np
import pytest

from pyncnn_vk import ir
from pyncnn_vk.net import planner_of
from support.harness import build_model, load, single_layer

TINY, HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
ULP = 2.0**-23

# In float64. NumPy has the others under the IR's names.
DEFINITIONS = {
    "neg": np.negative,
    "round_even": np.rint,
    "round_away": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
    },
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "pow": np.power,
    "fma": lambda a, b, c: a * b + c,
    "where": lambda condition, a, b: np.where(condition != 0, a, b),
}

# These give float64's result, rounded. The others may be off by ULPS units in the last place.
EXACT = {
    *(
        "copy",
        "neg",
        "abs",
        "sign",
        "floor",
        "ceil",
        "trunc",
        "round_even",
        "round_away",
        "add",
        "sub",
        "mul",
    ),
    *("min", "max", "fmod", "less", "less_equal", "equal", "where", "clip"),
}
ULPS = 16
# Vulkan lets exp(t) err by 2|t| units more. This is the t of the functions that rest on it.
EXPONENTS = {
    **dict.fromkeys(("exp", "sinh", "cosh"), lambda x: x),
    "expm1": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: np.minimum(x, 0),
    "erfc": lambda x: np.maximum(x, 0) ** 2,
    "pow": lambda x, y: 2 * y * np.log(np.abs(x)),  # twice, as the logarithm errs too
}
# Where any result will do: Vulkan promises no such quotient, and fma's product is a float32.
UNDEFINED = {
    "div": lambda a, b: np.isfinite(b) & (np.abs(b) > 2.0**126),
    "fma": lambda a, b, c: np.isinf(a * b),
}

LANDMARKS = [0, TINY, 0.49999997, 0.5, 1, 1.5, 2, 2.5, 3, 88.7, 89.4, 2**23 + 1, 2**24, 2**31, HUGE, np.inf]
# The floats that come nearest to a multiple of pi / 2, for their size.
HARD_ANGLES = [4.712389, 252.89821, 52516.434, 2.7096754e6, 2.1999385e10, 1.5227890e12, 7.729179e28]


def numbers(rng, count):
    """Of both signs, at every exponent, and densely where formulas hand over or results pass through 0."""
    magnitudes = [
        2 ** rng.uniform(-126, 128, count),
        2 ** rng.uniform(-12, 26, count),
        rng.uniform(0, 4, count),
        rng.uniform(0, 100, count),
        1 + 2 ** rng.uniform(-24, -1, count) * rng.choice([-1, 1], count),
        np.rint(2 ** rng.uniform(0, 24, count)) * np.pi / 2,
        np.rint(2 ** rng.uniform(0, 24, count)) / 2,
        HARD_ANGLES,
    ]
    values = np.concatenate(magnitudes)
    return values * rng.choice([-1, 1], len(values))


@functools.cache
def operands(arity):
    """Every combination of landmarks, then numbers that are sorted by size, then the same ones shuffled.

    So a shader's branch for large arguments is taken by none, all or some of a quad's lanes.
    """
    rng = np.random.default_rng(arity)
    landmarks = np.array(list(itertools.product([*LANDMARKS, *np.negative(LANDMARKS)], repeat=arity)))
    drawn = np.stack([rng.permutation(numbers(rng, 4000)) for _ in range(arity)], 1)
    in_order = drawn[np.abs(drawn[:, 0] / drawn[:, 1:2].prod(1)).argsort()]
    return tuple(np.concatenate([landmarks, in_order, drawn]).astype(np.float32).T.copy())


@pytest.fixture(scope="module", params=["cpu", pytest.param("vulkan", marks=pytest.mark.vulkan)])
def backend(request):
    model = build_model([single_layer("ReLU", {})], ["in0"])
    with load(*model, device=request.param, precision="fp32") as net:
        yield planner_of(net).backend


def compute(backend, function, *arrays):
    inputs = [ir.placeholder(str(n), (1, len(x))) for n, x in enumerate(arrays)]
    plan = backend.prepare(inputs, [ir.elementwise(function, *inputs)])
    return plan.run([x[None] for x in arrays])[0][0]


@pytest.mark.parametrize("function", ir.FUNCTIONS)
@np.errstate(all="ignore")
def test_a_function_is_right_at_every_magnitude(backend, function):
    arrays = operands(ir.FUNCTIONS[function].arity)
    doubles = [x.astype(np.float64) for x in arrays]
    exact = (DEFINITIONS.get(function) or getattr(np, function))(*doubles).astype(np.float64)
    rounded, actual = exact.astype(np.float32), compute(backend, function, *arrays)

    exponent = np.nan_to_num(EXPONENTS[function](*doubles)).clip(-90, 90) if function in EXPONENTS else 0
    ulps = 0 if function in EXACT else ULPS + 2 * np.abs(exponent)
    # An infinity counts as the next number up.
    error = np.abs(actual.astype(np.float64).clip(-(2.0**128), 2.0**128) - exact.clip(-(2.0**128), 2.0**128))
    right = (actual == rounded) | (np.isnan(exact) & np.isnan(actual))
    right |= np.isfinite(exact) & (error <= ulps * ULP * np.abs(exact).clip(0, HUGE))
    right |= (exact != 0) & (error <= 8 * TINY)  # a device may flush each step's subnormal numbers
    if function in UNDEFINED:
        right |= UNDEFINED[function](*arrays)

    wrong = np.flatnonzero(~right)
    assert not len(wrong), f"{len(wrong)} are wrong, such as\n" + "\n".join(
        f"{function}({', '.join(str(x[n]) for x in arrays)}) = {exact[n]:.8g}, not {actual[n]:.8g}"
        for n in wrong[:: len(wrong) // 8 + 1]
    )
