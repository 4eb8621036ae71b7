"""`pyncnn-vk bench`."""

import statistics
import time
from typing import Annotated

import numpy as np
import typer

from pyncnn_vk.cli import options
from pyncnn_vk.cli.terminal import format_shape, format_time, say
from pyncnn_vk.cli.timing import time_calls
from pyncnn_vk.model import sibling_weights
from pyncnn_vk.random_weights import random_weights


def bench(
    model: options.Model,
    shape: options.Shapes = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to keep running.")] = 2.0,
    blobs: options.Blobs = None,
    weights: options.Weights = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
) -> None:
    """Time a model, host array to host array. Without a .bin it gets seeded random weights."""
    made_up = None
    if weights is None and model.is_file() and not sibling_weights(model).exists():
        say("Weights: seeded random ones, as there is no .bin")
        made_up = random_weights(model)
    start = time.perf_counter()
    with options.load_net(model, weights or made_up, device, precision) as net:
        say(f"Device: {net.device}")
        rng = np.random.default_rng(0)
        names = blobs or net.output_names
        inputs = {}
        for name, extents in options.input_shapes(net._model, shape or [], names).items():
            say(f"Input: {name} {format_shape(extents)}")
            inputs[name] = rng.random(extents, dtype=np.float32)
        net.run(inputs, names)
        say(f"Load to first result: {format_time(time.perf_counter() - start)}")
        durations = time_calls(lambda: net.run(inputs, names), seconds)
    say(
        f"Time: median {format_time(statistics.median(durations))}, fastest {format_time(min(durations))}, "
        f"slowest {format_time(max(durations))} ({len(durations)} runs)"
    )
