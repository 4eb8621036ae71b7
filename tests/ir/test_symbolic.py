"""For every shape that passes its guards, a trace's function gives what the traced code itself would."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk.ir.symbolic import Trace, computed, hint, larger, room
from pyncnn_vk.plan.formulas import Evaluator

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, larger]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
EVERYWHERE = {(0, 0), (0, 1)}
extents = st.tuples(st.integers(0, 12), st.integers(0, 12))
operands = st.integers(0, 20)
steps = st.tuples(st.sampled_from(ARITHMETIC * 2 + COMPARISONS), operands, operands)


def closed(trace, wanted):
    return Evaluator(trace.close(wanted), trace.functions)


def run(program, shape):
    values = [*shape, 2, 3, -2, 1, 4]
    for function, a, b in program:
        x, y = values[-a % len(values)], values[-b % len(values)]
        if function in COMPARISONS:
            values.append(x if function(x, y) else y + 1)
        elif function not in (operator.floordiv, operator.mod) or y:
            values.append(function(x, y))
    return tuple(values)


@settings(max_examples=300)
@given(st.lists(steps, max_size=9), extents)
def test_formulas_agree_with_plain_ints_wherever_their_guards_hold(program, first):
    trace = Trace((first,), EVERYWHERE)
    formulas = closed(trace, run(program, trace.shapes[0]))
    assert formulas((first,)) == run(program, first)
    for shape in np.ndindex(14, 14):
        assert formulas((shape,)) in (None, run(program, shape))


def traced(function, first=(10, 20)):
    """Traces `function`, and maps each first extent that passes the guards to the traced result."""
    trace = Trace((first,), EVERYWHERE)
    formulas = closed(trace, [function(*trace.shapes[0])])
    return {n: found[0] for n in range(100) if (found := formulas(((n, first[1]),)))}


def test_arithmetic_records_no_guard():
    assert traced(lambda a, b: (a + 1) * b * 6 // (3 * a + 3) + a // 2) == {
        n: 40 + n // 2 for n in range(2, 100)
    }


def test_a_comparison_guards_just_its_outcome():
    assert list(traced(lambda a, b: a * 3 < 50)) == list(range(2, 17))
    assert list(traced(lambda a, b: room(a * 4, 2, 1000))) == list(range(2, 21))


def test_any_other_use_pins_the_extent():
    for use in (float, str, hash, np.arange, lambda a: [0] * a, lambda a: a * 0.5, lambda a: np.ones(2) * a):
        assert list(traced(lambda a, b, use=use: len([use(a)]))) == [10]


def test_a_computed_value_may_branch_and_a_hint_binds_nothing():
    results = traced(lambda a, b: computed(lambda n, scale: int(n * scale) if n % 2 else 0, a, 1.5) + hint(a))
    assert results == {n: (int(n * 1.5) if n % 2 else 0) + 10 for n in range(2, 100)}


def test_another_rank_is_declined():
    trace = Trace(((5, 7),), EVERYWHERE)
    formulas = closed(trace, trace.shapes[0])
    assert [formulas(shapes) for shapes in (((5,),), ((5, 7, 2),), ((6, 8),))] == [None, None, (6, 8)]
