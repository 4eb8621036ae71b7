"""A language model of the corpus with weights of 4 bits, beside its form in fp16."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import jobs, tokens
from benchmarks.cases import Case
from benchmarks.checking import check
from benchmarks.worker import Steps
from pyncnn_vk import Net, bundled
from pyncnn_vk.net import planner_of

_PROMPT, _CHECKED = tokens.PROMPTS[0], 4


def in_four_bits(case: Case, folder: Path) -> Case:
    """In blocks of 32, which is the form with the most scales."""
    param = folder / "four_bits.param"
    param.write_text(re.sub(r"^Gemm .*", r"\g<0> 18=400", case.param.read_text(), flags=re.MULTILINE))
    return replace(case, name=f"{case.name} in 4 bits", param=param, weights=None)


def _peak_bytes() -> int:
    import resource  # Windows has none, and the other sections run there

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def memory_and_pace(case: Case) -> Steps:
    """The host's peak counts from a process that has run a tiny model, and includes the file."""
    text = tokens.Text(case)
    Net.load(bundled("upscale2x.param"), device="vulkan").run(np.zeros((3, 8, 8)))
    before, net = _peak_bytes(), Net.load(case.param, case.weights, device="vulkan")
    step = tokens.native(net, text, resident=True)
    step(text.inputs(0, _PROMPT), {})
    figures = {"host's peak over the .bin": (_peak_bytes() - before) / case.weights.stat().st_size}
    rows = tokens.reply(step, text, _PROMPT, _CHECKED)[1]
    weights = {x.memory.buffer for each in planner_of(net).backend.executables() for x in each.weights}
    figures["weights on the device, MB"] = sum(buffer.size for buffer in weights) / 1e6
    expected = Net.load(case.param, case.weights, device="cpu").run(
        text.inputs(0, _PROMPT + _CHECKED), text.output
    )
    check({"tokens": rows}, {"tokens": expected[text.output][_PROMPT:]})
    yield None
    jobs.median_ms(lambda: tokens.reply(step, text, _PROMPT, 64), 0.5)
    yield figures | {"a token, ms": tokens.reply(step, text, _PROMPT, 256)[0]}
