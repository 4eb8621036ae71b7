"""RNN, GRU and LSTM."""

import numpy as np

from ..extents import Shape
from ..translator import Translator, translates
from ..values import FLOAT, Blob, Node, Unsupported, Value
from ..writer import Tagged

# ONNX's number for each of ncnn's gates. ONNX has z, r, h and i, o, f, c; ncnn has r, z, h and i, f, o, c.
_GATES = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 1, 3]}
_ACTIVATIONS = {"RNN": [b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}
_DIRECTIONS = "forward", "reverse", "bidirectional"


@translates(*_GATES)
def _recurrent(t: Translator, node: Node) -> tuple[Value, ...]:
    _check(node)
    x, size, gates = node.inputs[0], node.inputs[2].shape[-1], _GATES[node.op]
    (steps, batch, _), directions = x.shape, node.inputs[1].shape[0]

    def by_gate(array: Value) -> Value:
        return array.reshape(directions, len(gates), size, -1)[:, gates]

    from_input, from_hidden = (by_gate(node.constant(n, "weights")) for n in (1, 2))
    given = (
        np.zeros((directions, 2 * len(gates) * size), FLOAT)
        if node.input(3) is None
        else node.constant(3, "bias")
    )
    first, second = map(by_gate, np.split(given, 2, 1))
    # The reset gate scales the hidden share of a GRU's new gate, so its two biases stay apart.
    is_gru = node.op == "GRU"
    biases = (
        np.concatenate([(first + second)[:, :2], first[:, 2:], second[:, 2:]], 1)
        if is_gru
        else first + second
    )

    states = [node.input(n) for n in ((5, 6) if node.op == "LSTM" else (5,))]
    state_shape: Shape = directions, batch, size
    starts = [
        t.items(
            t.op(
                "Transpose",
                t.op("Expand", np.zeros((), FLOAT) if s is None else s, state_shape),
                perm=[1, 0, 2],
            )
        )
        for s in (() if all(map(_is_zero, states)) else states)
    ]
    params = {0: size, 1: from_input.size, 2: _DIRECTIONS.index(node.get("direction", "forward"))}
    outputs = [((steps, directions * size), FLOAT)] + [((directions, size), FLOAT)] * len(states)
    weights = [Tagged(from_input), Tagged(biases, is_exact=True), Tagged(from_hidden)]
    sequences = t.items(t.op("Transpose", x, perm=[1, 0, 2]))
    y, *lasts = (
        t.stacked(blob, batch)
        for blob in t.writer.add(node.op, [sequences, *starts], params, outputs, weights)
    )
    y = t.op("Transpose", t.reshape(y, (batch, steps, directions, size)), perm=[1, 2, 0, 3])
    return y, *(t.op("Transpose", last, perm=[1, 0, 2]) for last in lasts)


def _is_zero(state: Value) -> bool:
    while isinstance(state, Blob) and state.origin and state.origin.op in ("Expand", "Slice"):
        state = state.origin.inputs[0]
    return state is None or (isinstance(state, np.ndarray) and not state.any())


def _check(node: Node) -> None:
    usual = _ACTIVATIONS[node.op]
    lacking = {
        "other activations": node.get("activations", usual) not in (usual, usual * 2),
        "clipping": node.get("clip"),
        "coupled gates": node.get("input_forget"),
        "the batch as its first axis": node.get("layout"),
        "a length for each sequence": node.input(4) is not None,
        "peepholes": node.input(7) is not None,
        "its reset gate before the product": node.op == "GRU" and not node.get("linear_before_reset"),
    }
    if found := [feature for feature, has in lacking.items() if has]:
        raise Unsupported(f"it has {found[0]}, which ncnn's {node.op} lacks")
