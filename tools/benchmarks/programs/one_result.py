"""PARAM BIN FOLDER BLOB...: runs the model once on the folder's inputs, and saves the blobs there.

It prints the seconds from `Net.load` to the result.
"""

import os
import sys
import time

import numpy as np

from pyncnn_vk import Net

param, weights, folder, *wanted = sys.argv[1:]
given = os.path.join(folder, "inputs")
inputs = {name.removesuffix(".npy"): np.load(os.path.join(given, name)) for name in sorted(os.listdir(given))}
start = time.perf_counter()
results = Net.load(param, weights, device="vulkan").run(inputs, wanted)
print(time.perf_counter() - start)
for number, result in enumerate(results.values()):
    np.save(os.path.join(folder, f"{number}.npy"), result)
