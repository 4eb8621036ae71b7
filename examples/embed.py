"""Rank sentences by their likeness to the first, with all-MiniLM-L6-v2.

tools/check_sequences.py converts it into build/sequences/embed.

python examples/embed.py build/sequences/embed "A cat sleeps." "The kitten is napping." "Prices rose."
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from pyncnn_vk import Net


def embed(net: Net, tokenizer: Tokenizer, sentences: Iterable[str]) -> np.ndarray:
    """A unit vector for each. They need no padding, as one plan serves a range of lengths."""
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    ids = (np.int32(tokenizer.encode(sentence).ids) for sentence in sentences)
    items = ({"in0": x, "in1": np.arange(len(x), dtype=np.int32)} for x in ids)
    means = np.stack([results["out0"].mean(0) for results in net.stream(items)])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


if __name__ == "__main__":
    folder, sentences = Path(sys.argv[1]), sys.argv[2:]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    vectors = embed(Net.load(folder / "encoder.param"), tokenizer, sentences)
    for cosine, sentence in sorted(zip(vectors @ vectors[0], sentences, strict=True), reverse=True):
        print(f"{cosine:6.3f}  {sentence}")
