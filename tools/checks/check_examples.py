#!/usr/bin/env python3
"""Hold the examples chat, transcribe and embed against PyTorch.

Needs: pip install '.[convert,video]' transformers, and espeak-ng, which speaks what is transcribed.
The exit status is 1 if a result differs.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers

CHECKOUT = Path(__file__).resolve().parents[2]
sys.path[:0] = str(CHECKOUT), str(CHECKOUT / "examples")

CHAT, TRANSCRIBE, EMBED = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai/whisper-tiny",
    "sentence-transformers/all-MiniLM-L6-v2",
)
QUESTIONS, TOKENS = ["Why is the sky blue?", "And why is grass green?"], 20
SPOKEN = "The train to the coast leaves at seven in the morning. Please bring a warm coat and some water."
LEAST_COSINE = 0.9999
SENTENCES = [
    "Rain.",
    "The ferry leaves at noon, unless the fog comes back.",
    "How do I undo the last commit without losing my changes?",
    "Sourdough needs a warm kitchen and a patient baker. " * 9,
    "Über den Wolken: 3,142 metres, and still climbing!",
]


def same_texts(theirs: str, ours: str) -> bool:
    print(f"PyTorch:   {theirs!r}\npyncnn_vk: {ours!r}")
    return ours == theirs != ""


def check_chat(**options: str) -> bool:
    """The second turn goes on from the caches of the first."""
    from chat import Conversation

    conversation, agreed = Conversation(CHAT, **options), []
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32)
    for question in QUESTIONS:
        ours, tokenizer = "".join(conversation.answer(question, TOKENS)), conversation.tokenizer
        prompt = tokenizer.apply_chat_template(
            conversation.messages[:-1], add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)[0, prompt.input_ids.shape[1] :]
        agreed.append(same_texts(tokenizer.decode(ids, skip_special_tokens=True), ours))
    return all(agreed)


def check_transcribe(**options: str) -> bool:
    import transcribe

    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            ["espeak-ng", "-v", "en-us", "-s", "140", "-w", f"{scratch}/a.wav", SPOKEN], check=True
        )
        sound = transcribe.read_sound(f"{scratch}/a.wav")
    ours = transcribe.transcribe(*transcribe.load(TRANSCRIBE, **options), sound)
    processor = transformers.WhisperProcessor.from_pretrained(TRANSCRIBE)
    features = processor(sound, sampling_rate=transcribe.RATE, return_tensors="pt").input_features
    ids = transformers.WhisperForConditionalGeneration.from_pretrained(TRANSCRIBE).generate(
        features, language="en"
    )
    return same_texts(processor.decode(ids[0], skip_special_tokens=True).strip(), ours)


def check_embed(**options: str) -> bool:
    """PyTorch takes the sentences one by one, with no padding."""
    from embed import embed

    ours = torch.tensor(embed(EMBED, SENTENCES, **options))
    model, tokenizer = (
        transformers.AutoModel.from_pretrained(EMBED),
        transformers.AutoTokenizer.from_pretrained(EMBED),
    )
    means = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in SENTENCES]
    least = torch.cosine_similarity(torch.cat(means).double(), ours.double()).min()
    print(f"The least cosine of {len(SENTENCES)} sentences: {least:.7f}")
    return bool(least >= LEAST_COSINE)


CHECKS = {"chat": check_chat, "transcribe": check_transcribe, "embed": check_embed}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()

    agreed = []
    for example in arguments.examples:
        print(f"== {example}", flush=True)
        with torch.no_grad():
            agreed.append(CHECKS[example](device=arguments.device, precision=arguments.precision))
        print("They agree." if agreed[-1] else "They DIFFER.", flush=True)
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
