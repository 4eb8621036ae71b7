"""The comparison that the other tests rest on refuses what is wrong."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyncnn_vk.tolerances import TOLERANCES
from support.harness import assert_close, check_layer


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("size", [1e-12, 1e-3, 1, 1e20])
def test_errors_count_relative_to_the_result(size, precision):
    right = np.linspace(size / 2, size, 1000, dtype=np.float32)
    assert_close(np.nextafter(right, np.inf), right, precision)
    for wrong in (0 * right, 1.02 * right, np.append(right[:-1], 0.98 * size), np.append(right[:-1], np.nan)):
        with pytest.raises(AssertionError):
            assert_close(wrong, right, precision)


@pytest.mark.vulkan
@settings(max_examples=1)
@given(st.data())
def test_cancellation_excuses_only_the_rounding_of_its_terms(data):
    def check_sum(error):
        x = np.float32([0.7, -0.7001])
        check_layer(data, "Reduction", {}, None, values=[x], expected=lambda x: x.sum(keepdims=True) + error)

    check_sum(1e-7)
    with pytest.raises(AssertionError, match="oracle"):
        check_sum(1e-4)
