"""The recurrent primitive. One step of its cell is written in the other primitives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from . import build
from .build import elementwise, narrow
from .evaluation import evaluate
from .families import OFTEN, Anchor
from .index_map import Box, whole_box
from .tensor import Array, DType, Shape, Tensor, with_extent

Cell = Literal["rnn", "gru", "lstm"]
GATES: dict[Cell, int] = {"rnn": 1, "gru": 3, "lstm": 4}


@dataclass(frozen=True)
class Recurrent(Anchor):
    """Gives the states after each step, as (n, steps, states, width): the hidden one, then an LSTM's cell.

    The operands, whose width is a multiple of 4:
    - drive: (n, 1 + steps, gates, width). The first state, then the input's term in each step's gates.
    - weights: (1, width, gates, width), which give the hidden state's term in each gate. With int8 weights,
      the state is quantised to int8 at each step.
    - table: (1, rows, 1, width). A row for each gate that scales its hidden term, and a row for each that
      is added to that term; then, if `projected`, the matrix that projects an LSTM's output.

    A GRU's gates are reset, update, new; an LSTM's are input, forget, output, new.
    """

    cell: Cell
    projected: bool = False
    stores_wide = False

    @property
    def states(self) -> int:
        return 2 if self.cell == "lstm" else 1

    def shape(self, *shapes: Shape) -> Shape:
        n, rows, _, width = shapes[0]
        return n, rows - 1, self.states, width

    def dtype(self, *dtypes: DType) -> DType:
        return "float32"

    def evaluate(self, *arrays: Array) -> Array:
        drive, weights, table = arrays
        result = np.empty(self.shape(drive.shape), np.float32)
        feeds = {"state": drive[:, :1, : self.states], "drive": drive[:, :1]}
        blobs = [build.placeholder(name, array.shape) for name, array in feeds.items()]
        step = self.step(blobs[0], blobs[1], build.constant(weights), build.constant(table))
        for time in range(result.shape[1]):
            feeds["drive"] = drive[:, time + 1, None]
            result[:, time, None] = feeds["state"] = evaluate([step], feeds)[0]
        return result

    def flops(self, t: Tensor) -> int:
        return 2 * t.shape[0] * t.shape[1] * t.inputs[1].size

    def packed_axis(self, t: Tensor, known: Mapping[Tensor, int]) -> int:
        return 3

    def regions(self, t: Tensor, box: Box) -> Sequence[Box | None]:
        return [(box[0], *whole_box(x.shape)[1:]) for x in t.inputs]

    def grains(self, t: Tensor) -> Sequence[int | None]:
        return 1, None, None, None

    def rereads(self, t: Tensor, cores: int) -> int:
        return OFTEN

    def exact(self, t: Tensor, is_exact: bool) -> Sequence[Tensor]:
        return t, *t.inputs  # errors in a state add up from step to step

    def step(self, state: Tensor, drive: Tensor, weights: Tensor, table: Tensor) -> Tensor:
        """Builds the next state from the present one and one step of `drive`."""
        gates, width = drive.shape[2:]
        hidden = narrow(state, 2, 0, 1)
        factors, terms = (build.reshape(narrow(table, 1, a, gates), (1, 1, gates, width)) for a in (0, gates))
        share = build.reshape(_times(hidden, weights), drive.shape) * factors + terms

        def gate(function: str, number: int) -> Tensor:
            return elementwise(function, narrow(drive, 2, number, 1) + narrow(share, 2, number, 1))

        if self.cell == "rnn":
            return gate("tanh", 0)
        if self.cell == "gru":
            new = elementwise("tanh", narrow(drive, 2, 2, 1) + gate("sigmoid", 0) * narrow(share, 2, 2, 1))
            return new + gate("sigmoid", 1) * (hidden - new)
        cell = gate("sigmoid", 1) * narrow(state, 2, 1, 1) + gate("sigmoid", 0) * gate("tanh", 3)
        hidden = gate("sigmoid", 2) * elementwise("tanh", cell)
        if self.projected:
            hidden = build.reshape(_times(hidden, narrow(table, 1, 2 * gates, width)), cell.shape)
        return build.concat([hidden, cell], 2)


def recurrent_drive(state: Tensor, steps: Tensor) -> Tensor:
    """Joins a first state, (n, 1, states, width), and the steps into a Recurrent's drive."""
    spare = with_extent((0,) * 4, 2, steps.shape[2] - state.shape[2])
    return build.concat([build.pad(state, (0,) * 4, spare), steps], 1)


def rows_times(rows: Tensor, matrix: Tensor) -> Tensor:
    """A matrix product. If `matrix` is int8, each row is first quantised with a scale of its own."""
    if matrix.dtype != "int8":
        return build.matmul(rows, matrix)
    largest = build.reduce(elementwise("abs", rows), "max", [-1])
    scale = 127.0 / elementwise("where", largest, largest, 1.0)
    rounded = build.cast(elementwise("round_away", rows * scale), "int8")
    return build.cast(build.matmul(rounded, matrix), "float32") / scale


def _times(state: Tensor, weights: Tensor) -> Tensor:
    width = state.shape[3]
    return rows_times(build.reshape(state, (-1, width)), build.reshape(weights, (width, -1)))
