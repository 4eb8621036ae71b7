"""What the templates leave to Python."""

from hypothesis import given
from hypothesis import strategies as st

from pyncnn_vk.compiler.codegen.templates import thread_sum


@given(st.lists(st.sampled_from([0, 1, 2, 3, 4, 6, 8, 16]), max_size=6))
def test_a_thread_sum_has_a_term_for_each_set_bit(terms):
    formula = thread_sum(terms, "number")  # Python's operators bind as GLSL's do
    for number in range(1 << len(terms)):
        expected = sum(term for bit, term in enumerate(terms) if number >> bit & 1)
        assert eval(formula, {"number": number}) == expected


def test_terms_that_double_are_taken_together():
    assert thread_sum((4, 8, 0, 1, 2, 4)) == "0 + (thread() >> 0 & 3) * 4 + (thread() >> 3 & 7) * 1"
