#!/usr/bin/env python3
"""Convert well-known models as they come, and check them at sizes that `convert` never saw.

Needs: pip install '.[convert]' transformers timm
The exit status is 1 if a model does not convert, or differs by more than 1e-2.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnxruntime
import torch
import transformers
from huggingface_hub import hf_hub_download

CHECKOUT = Path(__file__).resolve().parents[2]
sys.path[:0] = str(CHECKOUT), str(CHECKOUT / "examples")

from pyncnn_vk import Net  # noqa: E402

MOST_ERROR = 1e-2
Inputs = tuple[torch.Tensor, ...]


class Chosen(torch.nn.Module):
    """Only chooses the inputs and outputs of a transformers model."""

    def __init__(
        self, kind: str, name: str, inputs: Sequence[str], outputs: Sequence[str], **fixed: bool
    ) -> None:
        super().__init__()
        self.model = getattr(transformers, kind).from_pretrained(name)
        self.inputs, self.outputs, self.fixed = inputs, outputs, fixed

    def forward(self, *inputs: torch.Tensor) -> Inputs:
        results = self.model(**dict(zip(self.inputs, inputs, strict=True)), **self.fixed)
        return tuple(results[name] for name in self.outputs)


def resnet() -> torch.nn.Module:
    import timm

    return timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)


def picture(height: int) -> Inputs:
    """Smooth noise, of a size that is no multiple of a stride."""
    return (
        torch.nn.functional.interpolate(torch.randn(1, 3, 12, 12), (height, height * 5 // 4), mode="bicubic"),
    )


def padded_text(length: int) -> Inputs:
    mask = (torch.arange(length) < length * 3 // 4).long()[None]
    return torch.randint(1000, 20_000, (1, length)) * mask, mask


@dataclass(frozen=True)
class Model:
    build: Callable[[], torch.nn.Module]
    inputs: Callable[[int], Inputs]
    sizes: tuple[int, int, int, int]  # for the export, for --shape2, and a smaller and a larger one


MODELS = {
    "resnet18": Model(resnet, picture, (224, 256, 101, 703)),
    "flan-t5-small": Model(
        lambda: Chosen(
            "T5EncoderModel", "google/flan-t5-small", ["input_ids", "attention_mask"], ["last_hidden_state"]
        ),
        padded_text,
        (16, 24, 6, 301),
    ),
    "gpt2": Model(
        lambda: Chosen(
            "AutoModelForCausalLM", "openai-community/gpt2", ["input_ids"], ["logits"], use_cache=False
        ),
        lambda length: padded_text(length)[:1],
        (16, 24, 5, 211),
    ),
    "wav2vec2": Model(
        lambda: Chosen("AutoModelForCTC", "facebook/wav2vec2-base-960h", ["input_values"], ["logits"]),
        lambda length: (torch.randn(1, length),),
        (16_000, 20_000, 1_511, 70_001),
    ),
    "detr": Model(
        lambda: Chosen(
            "AutoModelForObjectDetection",
            "facebook/detr-resnet-50",
            ["pixel_values"],
            ["logits", "pred_boxes"],
        ),
        picture,
        (224, 256, 150, 421),
    ),
}


def convert(source: Path, folder: Path, *options: str) -> Path | None:
    param = folder / "model.param"
    command = [sys.executable, "-m", "pyncnn_vk", "convert", source, "-o", param, *options]
    return None if subprocess.run(command, cwd=CHECKOUT).returncode else param


def export(module: torch.nn.Module, first: Inputs, second: Inputs, form: str, folder: Path) -> Path:
    """By each exporter's defaults, with the axes free in which the two samples differ."""
    path = folder / f"exported.{form}"
    pairs = zip(first, second, strict=True)
    axes = tuple(
        {a: torch.export.Dim.AUTO for a in range(x.ndim) if x.shape[a] != y.shape[a]} for x, y in pairs
    )
    free = (axes,) if isinstance(module, Chosen) else axes
    if form == "pt":
        torch.jit.trace(module, first, check_trace=False).save(path)
    elif form == "pt2":
        torch.export.save(torch.export.export(module, first, dynamic_shapes=free), path)
    else:
        torch.onnx.export(module, first, path, dynamic_shapes=free, verbose=False)
    return path


def agrees(
    param: Path | None, original: Callable[..., Sequence], samples: Sequence[Inputs], **options: str
) -> bool:
    if param is None:
        return False
    errors = []
    with Net.load(param, **options) as net:
        for sample in samples:
            results = net.run({f"in{n}": x for n, x in enumerate(sample)}, batch=True)
            for n, expected in enumerate(map(torch.as_tensor, original(*sample))):
                errors.append(float((torch.tensor(results[f"out{n}"]) - expected).norm() / expected.norm()))
                print(
                    f"Unseen: at {list(sample[0].shape)}, out{n} has an error of {errors[-1]:.1e}", flush=True
                )
    return all(error <= MOST_ERROR for error in errors)


def check_exported(model: Model, form: str, folder: Path, **options: str) -> bool:
    module, (first, second, *unseen) = model.build().eval(), map(model.inputs, model.sizes)
    # A trace does not say which extents may vary.
    shapes = [f"--shape2={','.join(map(str, x.shape))}" for x in second if form == "pt"]
    param = convert(export(module, first, second, form, folder), folder, *shapes)
    return agrees(param, module if isinstance(module, Chosen) else lambda x: [module(x)], unseen, **options)


def check_minilm(folder: Path, **options: str) -> bool:
    path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    session = onnxruntime.InferenceSession(path)

    def original(*inputs: torch.Tensor) -> Sequence:
        return session.run(
            None, {slot.name: x.numpy() for slot, x in zip(session.get_inputs(), inputs, strict=True)}
        )

    samples = [(*padded_text(length), torch.zeros(1, length, dtype=torch.long)) for length in (5, 301)]
    return agrees(convert(path, folder), original, samples, **options)


def check_piper(folder: Path, **options: str) -> bool:
    """A voice draws its own noise, so the right result is a refusal. Its message shows the cause."""
    voice = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    return convert(Path(voice), folder) is None


def check_eight_bits(folder: Path, **options: str) -> bool:
    from chat import Conversation

    answers = {"What is the capital of France?": "Paris", "Name the planet that we live on.": "Earth"}
    agreed = []
    for question, word in answers.items():
        answer = "".join(
            Conversation("HuggingFaceTB/SmolLM2-135M-Instruct", 8, **options).answer(question, 16)
        )
        print(f"{question} {answer}")
        agreed.append(word in answer)
    return all(agreed)


OTHERS = {"minilm": check_minilm, "piper": check_piper, "smollm2-8-bits": check_eight_bits}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=[*MODELS, *OTHERS], default=[*MODELS, *OTHERS])
    parser.add_argument("--form", choices=("onnx", "pt", "pt2"), default="onnx", help="how PyTorch exports")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    options, failed = {"device": arguments.device, "precision": arguments.precision}, []
    warnings.filterwarnings("ignore", module="torch|transformers|timm")
    for name in arguments.models:
        print(f"== {name}", flush=True)
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            if name in MODELS:
                passed = check_exported(MODELS[name], arguments.form, Path(scratch), **options)
            else:
                passed = OTHERS[name](Path(scratch), **options)
        failed += [name] * (not passed)
    print(f"FAILED: {', '.join(failed)}" if failed else "All passed.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
