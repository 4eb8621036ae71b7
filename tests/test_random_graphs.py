"""Random graphs of many layers give one result on ncnn, on NumPy, and on Vulkan fused and unfused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.graphs import graphs
from support.harness import check_model, random_array

pytestmark = pytest.mark.vulkan


@pytest.mark.parametrize("layers", [4, 8, 14])
@given(data=st.data())
def test_fused_and_unfused_graphs_agree(layers, data):
    graph = data.draw(graphs(layers))
    inputs = {"in0": random_array(np.random.default_rng(layers), graph.shapes["in0"], (-1, 1))}
    check_model(data, graph.with_splits(), inputs, graph.outputs, fuse=(True, False))


@given(data=st.data(), graph=graphs(8))
def test_a_series_of_shapes_gives_the_bits_of_a_fresh_net(data, graph):
    inputs = {"in0": random_array(np.random.default_rng(0), graph.shapes["in0"], (-1, 1))}
    check_model(data, graph.with_splits(), inputs, graph.outputs, series_always=True)
