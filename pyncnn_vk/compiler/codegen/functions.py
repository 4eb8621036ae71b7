"""The GLSL form of the IR's elementwise functions. `T` is the operands' type."""

from ...ir import DType

_BUILT_IN = ("abs", "sign", "floor", "ceil", "trunc", "sqrt", "exp")
_CIRCULAR = ("sin", "cos", "tan", "asin", "acos", "atan")
_OUR_OWN = ("expm1", "log", "log1p", *_CIRCULAR, *(f"{name}h" for name in _CIRCULAR))

GLSL = {
    **{name: f"{name}({{0}})" for name in _BUILT_IN},
    **{name: f"safe_{name}({{0}})" for name in _OUR_OWN},
    "copy": "{0}",
    "neg": "-{0}",
    "round_even": "roundEven({0})",
    "round_away": "round_away({0})",
    "rsqrt": "inversesqrt({0})",
    "erf": "erf({0})",
    "erfc": "erfc({0})",
    "sigmoid": "choose(lessThan({0}, vec4(-88)), vec4(0), 1.0 / (1.0 + exp(-{0})))",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
    "pow": "safe_pow({0}, {1})",
    "atan2": "safe_atan2({0}, {1})",
    "fmod": "fmod({0}, {1})",
    "less": "{T}(lessThan({0}, {1}))",
    "less_equal": "{T}(lessThanEqual({0}, {1}))",
    "equal": "{T}(equal({0}, {1}))",
    "fma": "fused_multiply_add({0}, {1}, {2})",
    "native_fma": "native_fma({0}, {1}, {2})",
    "where": "choose(notEqual({0}, {T}(0)), {1}, {2})",
    "clip": "min(max({0}, {1}), {2})",
}
# The functions whose GLSL needs shaders/include/math.glsl.
LIBRARY = frozenset((*_OUR_OWN, "round_away", "erf", "erfc", "pow", "atan2", "fmod", "fma", "native_fma"))

# 2147483520 is the largest float32 that fits an int32.
_RANGES = {"int32": (-2147483648, 2147483520), "int8": (-128, 127), "uint8": (0, 255)}


def glsl_of(function: str, has_infinities: bool) -> str:
    """A function's GLSL as a format. With infinities, as on any matrix GPU, a sigmoid needs no clamp."""
    return "(1.0 / (1.0 + exp(-{0})))" if function == "sigmoid" and has_infinities else GLSL[function]


def quad_type(dtype: DType) -> str:
    return "vec4" if dtype == "float32" else "ivec4"


def cast(value: str, source: DType, result: DType) -> str:
    if result == "float32":
        return f"vec4({value})"
    low, high = _RANGES[result]
    if source != "float32":
        return value if result == "int32" else f"clamp({value}, {low}, {high})"
    return f"ivec4(clamp(choose(isnan({value}), vec4(0), {value}), {low}.0, {high}.0))"
