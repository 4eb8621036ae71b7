"""`pyncnn-vk devices`."""

import pyncnn_vk
from pyncnn_vk.cli.terminal import say, show_table


def devices() -> None:
    """List the Vulkan devices. --device takes an index from the list, or part of a name.

    \b
    Example:
      pyncnn-vk devices
    """
    found = pyncnn_vk.devices()
    if not found:
        say("There is no Vulkan device, so models run on NumPy.")
        return
    rows = []
    for device in found:
        matrix = device.capabilities.matrix
        rows.append(
            (
                str(device.index),
                device.name,
                device.kind,
                device.driver,
                device.api_version,
                f"{device.memory_bytes / 2**30:.1f} GiB",
                "yes" if device.capabilities.fp16_storage else "no",
                f"{matrix.m}x{matrix.n}x{matrix.k}" if matrix else "no",
            )
        )
    show_table(("index", "name", "kind", "driver", "Vulkan", "memory", "fp16", "matrix units"), rows)
