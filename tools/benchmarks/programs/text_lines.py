"""PARAM BIN FOLDER SEED: recognises 400 lines of mixed widths, and then 700 alike.

It prints the seconds from `Net.load` on and the longest call after the tenth, and saves some results.
"""

import sys
import time

import numpy as np

from pyncnn_vk import Net

param, weights, folder, seed = sys.argv[1:]
rng = np.random.default_rng(int(seed))
page = rng.uniform(-1, 1, (3, 48, 640)).astype(np.float32)
lines = [page[..., :width].copy() for width in [*rng.integers(32, 641, 400), *[320] * 700]]
kept, times = {}, [time.perf_counter()]
net = Net.load(param, weights, device="vulkan")
for number, line in enumerate(lines):
    result = net.extract("out0", line)
    times.append(time.perf_counter())
    if number % 157 == 0:
        kept |= {f"line {number}": line, f"result {number}": result.copy()}
print(times[-1] - times[0], np.diff(times)[10:].max())
np.savez(f"{folder}/lines.npz", **kept)
