"""Chat with a language model from Hugging Face. The first run downloads and converts it.

pip install '.[convert]' transformers
python examples/chat.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import sys
from collections.abc import Iterator

import numpy as np
from hub import converted
from transformers import AutoTokenizer, GenerationConfig

from pyncnn_vk import Net


class Conversation:
    def __init__(self, name: str, bits: int | None = None, **options: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        if not self.tokenizer.chat_template:
            sys.exit(f"{name} has no chat template. Choose a model that is tuned for instructions.")
        self.ends = {
            self.tokenizer.eos_token_id,
            *np.ravel(GenerationConfig.from_pretrained(name).eos_token_id),
        }
        folder = converted(name, "decoder", *([f"--bits={bits}"] if bits else []))
        self.net = Net.load(folder / "decoder.param", **options)
        self.messages, self.fed, self.caches = [], [], {}

    def next_token(self, ids: list[int]) -> int:
        """The likeliest token after `ids`. Only those that are not in the caches yet are computed."""
        if ids[: len(self.fed)] != self.fed:  # some templates rewrite earlier turns
            self.fed, self.caches = [], {}
        past, self.fed = len(self.fed), ids
        mask = np.triu(np.full((len(ids) - past, len(ids)), -np.inf, np.float32), past + 1)
        inputs = {"in0": np.int32(ids[past:]), "in1": np.arange(past, len(ids), dtype=np.int32), "in2": mask}
        kept = [name for name in self.net.output_names if name.startswith("out_cache")]
        results = self.net.run(inputs | self.caches, resident=kept)
        self.caches = {name.removeprefix("out_"): results[name] for name in kept}
        return int(results["out0"].argmax())

    def answer(self, question: str, most_tokens: int = 256) -> Iterator[str]:
        """Gives the answer in pieces, as they are made."""
        self.messages.append({"role": "user", "content": question})
        prompt = self.tokenizer.apply_chat_template(
            self.messages, add_generation_prompt=True, return_dict=False
        )
        tokens, shown = [], ""
        while len(tokens) < most_tokens and (token := self.next_token(prompt + tokens)) not in self.ends:
            tokens.append(token)
            text = self.tokenizer.decode(tokens).rstrip("\ufffd")  # a character may take several tokens
            yield text[len(shown) :]
            shown = text
        self.messages.append({"role": "assistant", "content": shown})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", help="a model with a chat template")
    parser.add_argument("--bits", type=int, choices=(4, 8), help="quantise the weights")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    conversation = Conversation(arguments.name, arguments.bits, device=arguments.device)
    print("Type a line for each answer, and end the input to stop.", file=sys.stderr)
    for line in sys.stdin:
        for piece in conversation.answer(line.strip()):
            print(piece, end="", flush=True)
        print(flush=True)
