"""The activation layers, and the activations that other layers can apply to their own results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..ir import ShapeError, Tensor
from .base import Layer, LayerError, param, register
from .common.blob_axes import tensor_axis_or_width

if TYPE_CHECKING:
    from ..model import WeightReader

FLOAT_MAX = float(np.finfo(np.float32).max)
# Beyond this magnitude the gate of GELU is 0 or 1, so clamping there keeps its cubic within fp16.
_SATURATED = 20.0


def relu(x: Tensor) -> Tensor:
    return ir.elementwise("max", x, 0.0)


def leaky_relu(x: Tensor, slope: Tensor | float) -> Tensor:
    if isinstance(slope, Tensor) or not 0 <= slope <= 1:
        return ir.elementwise("where", ir.elementwise("less", x, 0.0), x * slope, x)
    return ir.elementwise("max", x, x * slope) if slope else relu(x)


def clip(x: Tensor, low: float, high: float) -> Tensor:
    # If low exceeds high, the result is high.
    return ir.elementwise("clip", x, min(low, high), high)


def sigmoid(x: Tensor) -> Tensor:
    return ir.elementwise("sigmoid", x)


def hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return clip(x * alpha + beta, 0.0, 1.0)


def hard_swish(x: Tensor, alpha: float, beta: float) -> Tensor:
    return x * hard_sigmoid(x, alpha, beta)


def mish(x: Tensor) -> Tensor:
    # tanh(softplus(x)) is (1 - s^2) / (1 + s^2) with s = sigmoid(-x): every term lies within [0, 2].
    s = sigmoid(-x)
    return x * (sigmoid(x) * (1.0 + s) / (1.0 + s * s))


# For each activation_type: its name, how many arguments it takes, and its function.
_FUSED: dict[int, tuple[str, int, Callable[..., Tensor]]] = {
    0: ("none", 0, lambda x: x),
    1: ("ReLU", 0, relu),
    2: ("leaky ReLU", 1, leaky_relu),
    3: ("clip", 2, clip),
    4: ("sigmoid", 0, sigmoid),
    5: ("mish", 0, mish),
    6: ("hardswish", 2, hard_swish),
}


def check_fused_activation(kind: int, arguments: Sequence[float]) -> None:
    if kind not in _FUSED:
        known = ", ".join(f"{number} ({entry[0]})" for number, entry in _FUSED.items())
        raise LayerError(f"the activation type is {kind}; it must be one of {known}")
    name, count, _ = _FUSED[kind]
    if len(arguments) < count:
        raise LayerError(f"the {name} activation needs {count} argument(s), but has {len(arguments)}")


def fused_activation(x: Tensor, kind: int, arguments: Sequence[float]) -> Tensor:
    _, count, function = _FUSED[kind]
    return function(x, *arguments[:count])


@register()
class ReLU(Layer):
    slope: float = param(0, 0.0)

    def lower(self, *inputs: Tensor) -> Tensor:
        return leaky_relu(inputs[0], self.slope)


@register()
class PReLU(Layer):
    num_slope: int = param(0, 0)

    def load(self, weights: WeightReader) -> None:
        if self.num_slope < 1:
            raise LayerError(f"num_slope (key 0) is {self.num_slope}; it must be at least 1")
        self.slopes = weights.raw(self.num_slope, fill=(-0.5, 1.0))

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if self.num_slope == 1:
            return leaky_relu(x, float(self.slopes[0]))
        if x.shape[1] != self.num_slope:
            raise ShapeError(f"expected {self.num_slope} channels, one per slope, but got {x.shape[1:]}")
        return leaky_relu(x, ir.constant(self.slopes.reshape((1, -1) + (1,) * (x.rank - 2))))


@register()
class Clip(Layer):
    low: float = param(0, -FLOAT_MAX)
    high: float = param(1, FLOAT_MAX)

    def lower(self, *inputs: Tensor) -> Tensor:
        return clip(inputs[0], self.low, self.high)


@register()
class Sigmoid(Layer):
    def lower(self, *inputs: Tensor) -> Tensor:
        return sigmoid(inputs[0])


@register()
class TanH(Layer):
    def lower(self, *inputs: Tensor) -> Tensor:
        return ir.elementwise("tanh", inputs[0])


@register()
class Swish(Layer):
    def lower(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * sigmoid(inputs[0])


@register()
class Mish(Layer):
    def lower(self, *inputs: Tensor) -> Tensor:
        return mish(inputs[0])


@register()
class HardSigmoid(Layer):
    alpha: float = param(0, 0.2)
    beta: float = param(1, 0.5)

    def lower(self, *inputs: Tensor) -> Tensor:
        return hard_sigmoid(inputs[0], self.alpha, self.beta)


@register()
class HardSwish(Layer):
    alpha: float = param(0, 0.2)
    beta: float = param(1, 0.5)

    def lower(self, *inputs: Tensor) -> Tensor:
        return hard_swish(inputs[0], self.alpha, self.beta)


@register()
class GELU(Layer):
    fast_gelu: bool = param(0, False)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if not self.fast_gelu:
            return x * 0.5 * ir.elementwise("erfc", x * -math.sqrt(0.5))
        # The tanh approximation, by (1 + tanh(u)) / 2 = sigmoid(2u).
        bounded = clip(x, -_SATURATED, _SATURATED)
        gain = 2 * math.sqrt(2 / math.pi)
        return x * sigmoid(bounded * (bounded * bounded * (0.044715 * gain) + gain))


@register()
class ELU(Layer):
    alpha: float = param(0, 0.1)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return _exponential_unit(x, x, self.alpha)


@register()
class SELU(Layer):
    alpha: float = param(0, 1.67326324)
    scale: float = param(1, 1.050700987)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return _exponential_unit(x, x, self.alpha) * self.scale


@register()
class CELU(Layer):
    alpha: float = param(0, 1.0)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return _exponential_unit(x, x / self.alpha, self.alpha) if self.alpha else relu(x)


def _exponential_unit(x: Tensor, exponent: Tensor, alpha: float) -> Tensor:
    return ir.elementwise(
        "where", ir.elementwise("less", x, 0.0), ir.elementwise("expm1", exponent) * alpha, x
    )


@register()
class Softplus(Layer):
    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return relu(x) + ir.elementwise("log1p", ir.elementwise("exp", -ir.elementwise("abs", x)))


@register()
class BNLL(Softplus):
    """Caffe's name for the same function."""


@register()
class Threshold(Layer):
    threshold: float = param(0, 0.0)

    def lower(self, *inputs: Tensor) -> Tensor:
        return ir.elementwise("less", self.threshold, inputs[0])


@register()
class Shrink(Layer):
    bias: float = param(0, 0.0)
    lambd: float = param(1, 0.5)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        above = ir.elementwise("where", ir.elementwise("less", self.lambd, x), x - self.bias, 0.0)
        return ir.elementwise("where", ir.elementwise("less", x, -self.lambd), x + self.bias, above)


@register()
class GLU(Layer):
    axis: int = param(0, 0)

    def lower(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        axis = tensor_axis_or_width(self.axis, x)
        half = x.shape[axis] // 2  # an axis of odd length loses its last element
        if x.shape[axis] == 1:
            raise ShapeError(f"axis {self.axis} of {x.shape[1:]} is too short for a value and a gate")
        return ir.narrow(x, axis, 0, half) * sigmoid(ir.narrow(x, axis, half, half))
