"""Random inputs for the commands that measure a model, and random weights if it has none."""

from pathlib import Path

import numpy as np

from pyncnn_vk.cli import options
from pyncnn_vk.cli.terminal import format_shape, say
from pyncnn_vk.ir import Array
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.layers.loading.value_ranges import id_counts
from pyncnn_vk.model import sibling_weights
from pyncnn_vk.net import Net, planner_of


def weights_or_noise(model: Path, weights: Path | None) -> Path | bytes | None:
    if weights is None and model.is_file() and not sibling_weights(model).exists():
        say("Weights: seeded random ones, as there is no .bin")
        return random_weights(model)
    return weights


def noise_inputs(net: Net, shapes: list[str] | None, wanted: list[str]) -> dict[str, Array]:
    """Seeded random inputs: values in 0..1 or, where they feed an Embed, ids from its whole table."""
    model, rng, inputs = planner_of(net).model, np.random.default_rng(0), {}
    counts = id_counts(model)
    for name, extents in options.input_shapes(model, shapes or [], wanted).items():
        if name in counts:
            say(f"Input: {name} {format_shape(extents)}, ids below {counts[name]}")
            inputs[name] = rng.integers(counts[name], size=extents).astype(np.float32)
        else:
            say(f"Input: {name} {format_shape(extents)}")
            inputs[name] = rng.random(extents, dtype=np.float32)
    return inputs
