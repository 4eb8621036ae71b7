#!/usr/bin/env python3
"""Convert the models of the examples chat, transcribe and embed, and hold each example against PyTorch.

Needs: pip install '.[convert,video]' transformers, and espeak-ng, which speaks what is transcribed.
The exit status is 1 if a result differs.
"""

import argparse
import sys
from pathlib import Path

import torch

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(CHECKOUT))

from sequence_models import minilm, smollm2, whisper  # noqa: E402

MODELS = {"chat": smollm2, "transcribe": whisper, "embed": minilm}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("-o", "--output", type=Path, default=CHECKOUT / "build/sequences", help="a folder")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()

    agreed = []
    for example in arguments.examples:
        model, folder = MODELS[example], arguments.output / example
        print(f"== {example}: {model.NAME}", flush=True)
        if not (folder / "tokenizer.json").is_file():  # it is written last
            folder.mkdir(parents=True, exist_ok=True)
            model.convert(folder)
        with torch.no_grad():
            agreed.append(model.compare(folder, device=arguments.device, precision=arguments.precision))
        print("They agree." if agreed[-1] else "They DIFFER.", flush=True)
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
