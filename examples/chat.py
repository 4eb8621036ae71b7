"""Chat with SmolLM2-135M-Instruct. tools/check_sequences.py converts it into build/sequences/chat.

python examples/chat.py build/sequences/chat
"""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from pyncnn_vk import Net


class Conversation:
    def __init__(self, net: Net) -> None:
        self.net, self.caches, self.length = net, {}, 0

    def feed(self, ids: list[int]) -> int:
        """Appends tokens, and gives the likeliest next one."""
        past, self.length = self.length, self.length + len(ids)
        mask = np.triu(np.full((len(ids), self.length), -np.inf, np.float32), past + 1)
        inputs = {"in0": np.int32(ids), "in1": np.arange(past, self.length, dtype=np.int32), "in2": mask}
        kept = [name for name in self.net.output_names if name.startswith("out_cache")]
        results = self.net.run(inputs | self.caches, resident=kept)
        self.caches = {name.removeprefix("out_"): results[name] for name in kept}
        return int(results["out0"].argmax())

    def continuation(self, ids: list[int]) -> Iterator[int]:
        while True:
            ids = [self.feed(ids)]
            yield ids[0]


def turn(text: str) -> str:
    return f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    conversation, unfed = Conversation(Net.load(folder / "decoder.param")), []
    print("Type a line for each answer, and end the input to stop.")
    for line in sys.stdin:
        prompt = unfed + tokenizer.encode("\n" * bool(unfed) + turn(line.strip())).ids
        answer = []
        for token in islice(conversation.continuation(prompt), 256):
            answer.append(token)
            if token == tokenizer.token_to_id("<|im_end|>"):
                break
        unfed = answer[-1:]
        print(tokenizer.decode(answer), flush=True)
