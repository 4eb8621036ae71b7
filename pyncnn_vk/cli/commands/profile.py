"""`pyncnn-vk profile`."""

import json
import statistics
from itertools import accumulate
from pathlib import Path
from typing import Annotated

from pyncnn_vk.cli import options
from pyncnn_vk.cli.outputs import check_writable, write_atomically
from pyncnn_vk.cli.parameters import Option
from pyncnn_vk.cli.random_data import noise_inputs, weights_or_noise
from pyncnn_vk.cli.terminal import format_time, say, show_table
from pyncnn_vk.cli.timing import time_calls
from pyncnn_vk.errors import DeviceError
from pyncnn_vk.inspection import profiling
from pyncnn_vk.net import planner_of

from ...backends.vulkan import VulkanBackend

_SECONDS = 0.5  # long enough for an idle GPU's clock to rise
_MOST_LAYERS = 4


def profile(
    model: options.Model,
    shape: options.Shapes = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE.json", help="Also write a trace that ui.perfetto.dev opens.")
    ] = None,
    blobs: options.BlobNames = None,
    weights: options.Weights = None,
    allow_unused_weights: options.AllowUnusedWeights = False,
    tune: options.Tune = False,
    device: options.DeviceName = "auto",
    precision: options.PrecisionName = "auto",
    storage: options.StorageName = "buffer",
) -> None:
    """List each dispatch with its layers, kernel and time on the GPU, then the host's share.

    \b
    Example:
      pyncnn-vk profile model.param --shape 3,224,224 --trace trace.json
    """
    if trace:
        check_writable(trace, options.model_files(model, weights))
    source = weights_or_noise(model, weights)
    with options.load_net(model, source, device, precision, storage, allow_unused_weights, tune) as net:
        if not isinstance(backend := planner_of(net).backend, VulkanBackend):
            raise DeviceError("a profile needs a Vulkan device; `bench` times NumPy")
        say(f"Device: {net.device}")
        names = blobs or net.output_names
        inputs = noise_inputs(net, shape, names)
        net.run(inputs, names)
        whole = statistics.median(time_calls(lambda: net.run(inputs, names), _SECONDS))
        steps = profiling.profile(backend)
    show_table(["wave", "us", "TFLOP/s", "GB/s", "kernel", "layers"], map(_cells, steps))
    on_device = sum(step.seconds for step in steps)
    on_host = max(whole - on_device, 0)
    say(f"A run: {format_time(whole)}, host array to host array")
    say(f"Device: {format_time(on_device)} in {len(steps)} steps, each slowed a little by its timestamp")
    say(f"Host: {format_time(on_host)} ({on_host / whole:.0%}), to copy, to submit and for host layers")
    if trace:
        write_atomically(trace, json.dumps({"traceEvents": _events(steps, on_host)}).encode())
        say(f"Wrote {trace}")


def _cells(step: profiling.Step) -> list[str]:
    seconds, more = max(step.seconds, 1e-9), len(step.layers) - _MOST_LAYERS
    layers = ", ".join(step.layers[:_MOST_LAYERS]) + (f" and {more} more" if more > 0 else "")
    rates = f"{step.flops / seconds / 1e12:.3g}", f"{step.nbytes / seconds / 1e9:.0f}"
    return [str(step.wave), f"{seconds * 1e6:.1f}", *rates, step.kernel, layers]


def _events(steps: list[profiling.Step], on_host: float) -> list[dict[str, object]]:
    """In Chrome's trace format, whose times are microseconds. The host's share is drawn in one piece."""
    events: list[dict[str, object]] = [
        {"ph": "M", "pid": 0, "tid": track, "name": "thread_name", "args": {"name": name}}
        for track, name in enumerate(("host", "device"), 1)
    ]
    events.append({"ph": "X", "pid": 0, "tid": 1, "name": "host", "ts": 0, "dur": on_host * 1e6})
    for step, start in zip(steps, accumulate((s.seconds for s in steps), initial=on_host), strict=False):
        name = ", ".join(step.layers) or step.kernel
        times = {"ts": start * 1e6, "dur": step.seconds * 1e6}
        events.append({"ph": "X", "pid": 0, "tid": 2, "name": name, **times, "args": vars(step)})
    return events
