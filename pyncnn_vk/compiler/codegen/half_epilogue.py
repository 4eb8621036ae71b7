"""Writes a simple epilogue in packed fp16, for a kernel whose sums and results are both fp16.

That takes half the instructions of one in fp32. An overflow gives an infinity, which sums and products pass
on. So only the result is checked, and the operands of a function that could hide it.
"""

from collections.abc import Callable

from ... import ir
from ...ir import Tensor
from ..passes.fusion import Group, is_scalar
from .functions import GLSL

_SUMS, _BOUNDS = ("add", "sub"), ("min", "max", "clip")
_SMALLEST, _LARGEST = 2.0**-14, 65504  # the normal numbers of fp16


def suits(group: Group, lies_in_halves: Callable[[Tensor], bool]) -> bool:
    """Whether fp16 can compute the group's epilogue with no more than an error of rounding in each step."""

    def is_fit(t: Tensor) -> bool:
        if t is group.anchor:
            return True
        if is_scalar(t):
            size = abs(t.op.array.item()) if isinstance(t.op, ir.Constant) else float("inf")
            return size == 0 or _SMALLEST <= size <= _LARGEST
        if t not in group.members or not isinstance(t.op, ir.Map):
            return t.is_constant or lies_in_halves(t)
        if operands := _leaky_operands(t):
            return all(map(is_fit, operands))
        function = t.op.function if isinstance(t.op, ir.Elementwise) else ""
        # The values of a table are not known here, and fp16 might lose a tiny factor or a huge bound.
        has_table = any(x.is_constant and not is_scalar(x) for x in t.inputs)
        is_simple = function in _SUMS or (function in ("mul", *_BOUNDS) and not has_table)
        return is_simple and all(map(is_fit, t.inputs))

    return not group.views and not group.mapped and len(group.members) <= 16 and is_fit(group.root)


def statements(group: Group, read: Callable[[Tensor], str]) -> list[str]:
    """Computes the root from the anchor's `value`, and returns it. `read` gives any other operand."""
    values, lines = {group.domain: "value"}, list[str]()

    def value_of(t: Tensor) -> str:
        if t in values:
            return values[t]
        if t not in group.members or not isinstance(t.op, ir.Elementwise):
            formula = read(t)
        elif operands := _leaky_operands(t):
            # A selection by condition would split each packed pair of halves.
            x, slope = map(value_of, operands)
            formula = f"fma(min({x}, f16vec4(0)), {slope}, {x} - min({x}, f16vec4(0)))"
        else:
            formula = GLSL[t.op.function].format(*map(value_of, t.inputs))
            lines.extend(f"require_finite({values[x]});" for x in _hidden_by(t))
        values[t] = f"t{len(values)}"
        lines.append(f"precise f16vec4 {values[t]} = {formula};")
        return values[t]

    result = value_of(group.root)
    is_checked = group.root is not group.anchor and _hidden_by(group.root)
    return [*lines, *([] if is_checked else [f"require_finite({result});"]), f"return as_words({result});"]


def _is(t: Tensor, *functions: str) -> bool:
    return isinstance(t.op, ir.Elementwise) and t.op.function in functions


def _leaky_operands(t: Tensor) -> tuple[Tensor, Tensor] | None:
    """Returns x and the slope, if `t` is x where x is not negative, and x times the slope elsewhere."""
    if not _is(t, "where"):
        return None
    test, scaled, x = t.inputs
    if not (_is(test, "less") and _is(scaled, "mul") and test.inputs[0] is scaled.inputs[0] is x):
        return None
    bound = test.inputs[1].op
    is_zero = isinstance(bound, ir.Constant) and bound.array.size == 1 and bound.array.item() == 0
    return (x, scaled.inputs[1]) if is_zero and scaled.inputs[1].is_constant else None


def _hidden_by(t: Tensor) -> list[Tensor]:
    """The operands whose overflow `t` could hide. One that another operand passes on is left out."""
    if not _is(t, *_BOUNDS):
        return []
    passed_on = {y for x in t.inputs if _is(x, "mul", *_SUMS) for y in x.inputs}
    return [x for x in t.inputs if not x.is_constant and x not in passed_on]
