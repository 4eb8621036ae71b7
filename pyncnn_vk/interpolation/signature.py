"""How an interpolation model wants its inputs, found by lowering it for several sizes."""

import itertools
from dataclasses import dataclass

from ..errors import InputError, ModelError
from ..ir import Shape
from ..layers.loading.loader import LoadedModel
from ..layers.loading.lowering import lower

_MULTIPLES = (32, 64, 128, 256)  # the published programs pad to at least 32
# RIFE takes a time for each pixel, and IFRNet one for every 16th. 0 stands for a single time.
_TIME_STRIDES = (1, 16, 0)


@dataclass(frozen=True)
class Signature:
    first: str
    second: str
    time: str | None  # a model without this input gives only the middle
    output: str
    multiple: int  # each side of a picture is padded to a multiple of this
    time_stride: int
    grey: float  # this is subtracted from 0..1 for the model

    def padded(self, extent: int) -> int:
        return (extent + self.multiple - 1) // self.multiple * self.multiple

    def time_size(self, width: int, height: int) -> tuple[int, int]:
        """The width and the height of the time input, for pictures of that size before padding."""
        stride = self.time_stride
        return (self.padded(width) // stride, self.padded(height) // stride) if stride else (1, 1)

    def shapes(self, width: int, height: int) -> dict[str, Shape]:
        """The shape of each input, with the batch axis."""
        picture = 1, 3, self.padded(height), self.padded(width)
        time = {self.time: (1, 1, *self.time_size(width, height)[::-1])} if self.time else {}
        return {self.first: picture, self.second: picture, **time}


def signature_of(model: LoadedModel) -> Signature:
    """Raises ModelError, with the reason, unless the model makes one picture out of two."""
    graph = model.graph

    def refusal(reason: str) -> ModelError:
        return ModelError(
            f"{graph.source} is no interpolation model: {reason.rstrip('.')}. "
            "It must be like the flownet.param of RIFE 4, or the ifrnet.param of IFRNet."
        )

    output = "out0" if "out0" in graph.producers else graph.output_names[-1]
    needed, _ = graph.trace((), [output])
    # A model may declare a time that it never reads, so the inputs are not only those that are needed.
    inputs = list(graph.input_names)
    inputs = sorted(inputs) if set(inputs) <= {"in0", "in1", "in2"} else inputs
    if len(inputs) not in (2, 3):
        raise refusal(f"it has {len(inputs)} input(s), not two pictures and a time")
    if any(model.layers[index].runs_on_host for index in needed):
        raise refusal("only a run can tell the size of its result")
    time = inputs[2] if len(inputs) == 3 else None
    # IFRNet was trained on pictures less their mean, for which its program takes 0.5.
    grey = 0.5 if any(layer.type == "ifrnet.Warp" for layer in graph.layers) else 0.0
    reason = ""
    for multiple, stride in itertools.product(_MULTIPLES, _TIME_STRIDES):
        signature = Signature(inputs[0], inputs[1], time, output, multiple, stride, grey)
        shapes = signature.shapes(5 * multiple, 3 * multiple)
        try:
            (result,) = lower(model, shapes, [output])[1]
        except InputError as error:
            reason = reason or str(error)
            continue
        if result.shape == shapes[signature.first]:
            return signature
        reason = reason or f"it turns pictures of {shapes[signature.first][1:]} into {result.shape[1:]}"
    raise refusal(reason)
