"""Token-by-token decoding of the corpus's language models, whose inputs are tokens, mask, cosines, sines."""

import numpy as np

from benchmarks.cases import Arrays
from benchmarks.measure import worst_error
from pyncnn_vk import Net


def decoding_errors(net: Net, inputs: Arrays, output: str) -> float:
    """How far decoding with caches is from one causal pass."""
    (tokens_name, tokens), (mask_name, _), *angles = inputs.items()
    count = len(tokens)
    causal = np.triu(np.full((count, count), -np.inf, np.float32), 1)
    whole = net.extract(output, inputs | {mask_name: causal})
    names = [name for name in net.input_names if name not in inputs]
    caches: Arrays = {}
    rows = []
    for n in range(count):
        step = {name: array[n : n + 1] for name, array in [(tokens_name, tokens), *angles]}
        step[mask_name] = np.zeros((1, n + 1), np.float32)
        results = net.run(step | caches, [output, *(f"out_{name}" for name in names)])
        caches = {name: results[f"out_{name}"] for name in names}
        rows.append(results[output])
    return worst_error({output: np.concatenate(rows)}, {output: whole})
