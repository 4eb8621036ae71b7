"""RNN, GRU and LSTM."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from .. import ir
from ..integers import round_up
from ..ir import Array, ShapeError, Tensor
from .base import Layer, LayerError, param, register

if TYPE_CHECKING:
    from ..model import WeightReader

_FORWARD, _REVERSE, _BOTH = range(3)


class _Recurrent(Layer):
    """Inputs: a sequence (steps, features), and optionally all the first states, (directions, size).

    Outputs: the sequence of hidden states, and optionally all the last states.
    """

    cell: ClassVar[ir.Cell]
    takes = gives = (1, 2)

    num_output: int = param(0, 0)
    weight_data_size: int = param(1, 0)
    direction: int = param(2, _FORWARD)
    int8_scale_term: int = param(8, 0)

    @property
    def state_sizes(self) -> tuple[int, ...]:
        return (self.num_output,)

    def load(self, weights: WeightReader) -> None:
        gates, outputs, units = ir.GATES[self.cell], self.num_output, self.state_sizes[-1]
        count = self.directions = 2 if self.direction == _BOTH else 1
        self._check(count * gates * units)
        self.op = ir.Recurrent(self.cell, projected=outputs != units)
        self.width = round_up(max(outputs, units), 4)
        self.features = self.weight_data_size // (count * gates * units)

        def read(*shape: int, fan_in: int | None = None) -> Array:
            return weights.tagged(count * math.prod(shape), fan_in=fan_in).reshape(count, *shape)

        from_input = read(gates, units, self.features, fan_in=self.features)
        biases = read(4 if self.cell == "gru" else gates, units)
        from_hidden = read(gates, units, outputs, fan_in=outputs)
        projection = read(outputs, units, fan_in=units) if self.op.projected else None
        factors = np.ones((2, count, gates, units), np.float32)
        if self.int8_scale_term:
            with np.errstate(divide="ignore"):
                factors /= weights.raw(factors.size, fill=(400, 800)).reshape(factors.shape)
        if any((x.dtype == np.int8) != bool(self.int8_scale_term) for x in (from_input, from_hidden)):
            raise LayerError(
                f"int8_scale_term (key 8) is {self.int8_scale_term}, which does not fit how its weights are "
                "stored. Use the .bin that was converted together with this .param"
            )

        # In a GRU's new gate, the hidden state's term keeps a bias of its own, because the reset gate scales
        # it. Every other bias is added to the input's term.
        terms = np.zeros_like(factors[0])
        if self.cell == "gru":
            terms[:, 2] = biases[:, 3]
        rows = [self._widened(factors[1], 2), self._widened(terms, 2)]
        if projection is not None:
            rows.append(self._widened(projection.swapaxes(1, 2), 1, 2))
        self.tables = np.concatenate(rows, 1, dtype=np.float32)[:, None, :, None]
        self.from_hidden = self._widened(from_hidden.transpose(0, 3, 1, 2), 1, 3)[:, None]
        self.from_input = self._widened(from_input, 2).reshape(count, 1, -1, self.features).swapaxes(2, 3)
        self.input_factors = self._widened(factors[0], 2).reshape(count, 1, 1, -1)
        self.biases = self._widened(biases[:, :gates], 2).reshape(count, 1, 1, -1)

    def _check(self, weights_per_feature: int) -> None:
        if self.direction not in (_FORWARD, _REVERSE, _BOTH):
            raise LayerError(f"direction (key 2) is {self.direction}; it must be 0, 1 (reverse) or 2 (both)")
        if min(self.state_sizes) < 1:
            raise LayerError(f"its state sizes (key 0 and an LSTM's 3) are {self.state_sizes}; none may be 0")
        if self.weight_data_size < 1 or self.weight_data_size % weights_per_feature:
            raise LayerError(
                f"weight_data_size (key 1) is {self.weight_data_size}; "
                f"it must be a positive multiple of {weights_per_feature}"
            )
        if not {self.input_count, self.output_count} <= {1, 1 + len(self.state_sizes)}:
            raise LayerError("it must name both of its states, hidden and cell, or neither")

    def _widened(self, array: Array, *axes: int) -> Array:
        shape = [self.width if a in axes else n for a, n in enumerate(array.shape)]
        ir.check_size(shape)
        return np.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])

    def lower(self, *inputs: Tensor) -> list[Tensor]:
        x = inputs[0]
        if x.shape[-1] != self.features or x.size == 0 or x.rank > 4 or (x.rank == 4 and x.shape[1] != 1):
            raise ShapeError(f"expected a sequence of shape (steps, {self.features}), got {x.shape[1:]}")
        x = ir.reshape(x, (x.shape[0], -1, self.features))
        first = self._first_states(inputs[1:])
        sequences, lasts = [], []
        for number in range(self.directions):
            flipped = [1] if self.direction == _REVERSE or number else []
            steps = ir.rows_times(x, ir.constant(self.from_input[number]))
            if self.int8_scale_term:
                steps = steps * ir.constant(self.input_factors[number])
            steps = ir.reshape(steps + ir.constant(self.biases[number]), (*x.shape[:2], -1, self.width))
            drive = ir.recurrent_drive(ir.narrow(first, 1, number, 1), ir.flip(steps, flipped))
            constants = ir.constant(self.from_hidden[number]), ir.constant(self.tables[number])
            states = ir.apply(self.op, drive, *constants)
            sequences.append(ir.flip(self._state(states, 0), flipped))
            lasts.append(ir.narrow(states, 1, x.shape[1] - 1, 1))
        last = ir.concat(lasts, 1)
        return [ir.concat(sequences, 2), *(self._state(last, n) for n in range(self.output_count - 1))]

    def _first_states(self, given: tuple[Tensor, ...]) -> Tensor:
        if not given:
            return ir.full((1, self.directions, len(self.state_sizes), self.width), 0)
        rows = []
        for state, size in zip(given, self.state_sizes, strict=True):
            if state.size != state.shape[0] * self.directions * size or state.shape[-1] != size:
                raise ShapeError(
                    f"expected a state of shape {(self.directions, size)}, got {state.shape[1:]}"
                )
            row = ir.reshape(state, (-1, self.directions, 1, size))
            rows.append(ir.pad(row, (0,) * 4, (0, 0, 0, self.width - size)))
        return ir.concat(rows, 2)

    def _state(self, states: Tensor, number: int) -> Tensor:
        row = ir.narrow(ir.narrow(states, 2, number, 1), 3, 0, self.state_sizes[number])
        return ir.reshape(row, (*row.shape[:2], -1))


@register()
class RNN(_Recurrent):
    cell = "rnn"


@register()
class GRU(_Recurrent):
    cell = "gru"


@register()
class LSTM(_Recurrent):
    cell = "lstm"
    takes = gives = (1, 3)

    hidden_size: int = param(3, same_as="num_output")

    @property
    def state_sizes(self) -> tuple[int, ...]:
        return self.num_output, self.hidden_size
