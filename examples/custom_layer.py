"""Run a model with two layer types that ncnn lacks: one on the GPU, and one in NumPy.

python examples/custom_layer.py
"""

import numpy as np

from pyncnn_vk import Net
from pyncnn_vk.custom import Layer, Tensor, elementwise, param

MODEL = b"""7767517
3 3
Input   in     0 1 x
Snake   snake  1 1 x wavy 0=2.0
Sort    sort   1 1 wavy y
"""


class Snake(Layer):
    """The activation of many audio decoders. It becomes part of its neighbour's kernel."""

    frequency: float = param(0, 1.0)

    def lower(self, x: Tensor) -> Tensor:
        wave = elementwise("sin", x * self.frequency)
        return x + wave * wave / self.frequency


with Net.load(MODEL, layers={"Snake": Snake, "Sort": np.sort}) as net:
    print(*net.extract("y", [1.0, -1.0, 0.5]).round(3))
