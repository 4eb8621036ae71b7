"""Rank sentences by their likeness to the first. The first run downloads the model and converts it.

pip install '.[convert]' transformers
python examples/embed.py sentence-transformers/all-MiniLM-L6-v2 "A cat sleeps." "A kitten naps." "Oil rose."
"""

import argparse
from collections.abc import Sequence

import numpy as np
from hub import converted
from transformers import AutoTokenizer

from pyncnn_vk import Net

BATCH, MOST_TOKENS = 32, 256


def embed(name: str, sentences: Sequence[str], **options: str) -> np.ndarray:
    """A unit vector for each sentence: the mean over its tokens."""
    tokenizer, vectors = AutoTokenizer.from_pretrained(name), []
    with Net.load(converted(name, "encoder") / "encoder.param", **options) as net:
        for start in range(0, len(sentences), BATCH):
            # A batch is padded to its longest sentence, and the mask hides the padding from the others.
            batch = tokenizer(
                sentences[start : start + BATCH], padding=True, truncation=True, max_length=MOST_TOKENS
            )
            ids, mask = np.array(batch.input_ids), np.array(batch.attention_mask)
            tokens = net.extract("out0", {"in0": ids, "in1": mask}, batch=True)
            vectors += list((tokens * mask[..., None]).sum(1))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", help="a model whose sentence vector is the mean of its tokens'")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    vectors = embed(arguments.name, arguments.sentences, device=arguments.device)
    for cosine, sentence in sorted(zip(vectors @ vectors[0], arguments.sentences, strict=True), reverse=True):
        print(f"{cosine:6.3f}  {sentence}")
