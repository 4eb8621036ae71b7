"""`pyncnn-vk bench`."""

import statistics
import time
from typing import Annotated

from pyncnn_vk.cli import options
from pyncnn_vk.cli.parameters import Option
from pyncnn_vk.cli.random_data import noise_inputs, weights_or_noise
from pyncnn_vk.cli.terminal import format_time, say
from pyncnn_vk.cli.timing import time_calls


def bench(
    model: options.Model,
    shape: options.Shapes = None,
    seconds: Annotated[float, Option(min=0, help="How long to keep running.")] = 2.0,
    blobs: options.BlobNames = None,
    weights: options.Weights = None,
    allow_unused_weights: options.AllowUnusedWeights = False,
    tune: options.Tune = False,
    device: options.DeviceName = "auto",
    precision: options.PrecisionName = "auto",
    storage: options.StorageName = "buffer",
) -> None:
    """Time a model, host array to host array. Without a .bin it gets seeded random weights.

    \b
    Example:
      pyncnn-vk bench model.param --shape 3,224,224
    """
    source = weights_or_noise(model, weights)
    start = time.perf_counter()
    with options.load_net(model, source, device, precision, storage, allow_unused_weights, tune) as net:
        say(f"Device: {net.device}")
        names = blobs or net.output_names
        inputs = noise_inputs(net, shape, names)
        net.run(inputs, names)
        say(f"Load to first result: {format_time(time.perf_counter() - start)}")
        durations = time_calls(lambda: net.run(inputs, names), seconds)
    say(
        f"Time: median {format_time(statistics.median(durations))}, fastest {format_time(min(durations))}, "
        f"slowest {format_time(max(durations))} ({len(durations)} runs)"
    )
