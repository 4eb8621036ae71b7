#!/usr/bin/env python3
"""Check every model of the corpus against ncnn on the CPU, with seeded random weights where it has none.

A model that ncnn cannot load is checked against this package's NumPy reference, or must be refused with a
list of its unknown layer types. The exit status is 1 if any model fails.
"""

import argparse
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from benchmarks.cases import (
    DETECTION_HEADS,
    Arrays,
    Case,
    add_corpus_option,
    full_names,
    make_case,
    read_manifest,
)
from benchmarks.decoding import decoding_errors
from benchmarks.jobs import on_the_cpu
from benchmarks.measure import tolerance, worst_error
from benchmarks.worker import Steps, Worker, WorkerError, usable_cores
from pyncnn_vk import ModelError, Net
from pyncnn_vk.backends.vulkan import VulkanBackend
from pyncnn_vk.layers import layer_types
from pyncnn_vk.layers.loading.random_weights import random_weights
from pyncnn_vk.model import LayerSpec, read_graph
from pyncnn_vk.net import planner_of
from pyncnn_vk.pictures.files import read_picture
from pyncnn_vk.pictures.resize import resize


def check_refusal(case: Case, unknown: set[str]) -> tuple[bool, str]:
    try:
        Net.load(case.param, b"", device="cpu")
    except ModelError as error:
        listed = all(name in str(error) for name in unknown) and not case.entry["ncnn_loads"]
        return listed, f"refused: {len(unknown)} unknown layer types"
    return False, "loaded despite unknown layer types"


def fragile_layers(case: Case) -> list[LayerSpec]:
    """Around these, a last bit reorders boxes, or tips an int8 value that later layers amplify.

    So they are checked on ncnn's inputs, and the rest of the model on ncnn's results of them.
    """
    types = {*DETECTION_HEADS, "ROIPooling", *(("Interp", "LRN") if case.has_int8 else ())}
    return [layer for layer in read_graph(case.param).layers if layer.type in types]


def picture_inputs(case: Case, corpus: Path) -> Arrays:
    """A photo, within the range of the noise, for each input that is a picture.

    Thumbnails keep the noise: a face classifier's logits cancel to 1e-3 on the shrunken photo, and a relative
    error of those says nothing.
    """
    inputs = case.inputs()
    for number, (name, noise) in enumerate(inputs.items()):
        if noise.ndim == 3 and len(noise) == 3 and min(noise.shape[1:]) >= 32:
            photo = read_picture(corpus / "images" / "astronaut.jpg")
            photo = resize(photo, noise.shape[:0:-1], antialias=True, device="cpu").transpose(2, 0, 1) / 255
            inputs[name] = np.roll(noise.min() + photo * np.ptp(noise), number, 2).astype(np.float32)
    return inputs


def in_the_order_of(expected: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Scores that differ in the last bit may sort either way. Every box must still have a partner."""
    if boxes.shape != expected.shape or boxes.ndim != 2 or not boxes.size:
        return boxes
    partners = [np.abs(boxes - row).sum(1).argmin() for row in expected]
    return boxes[partners] if len(set(partners)) == len(boxes) else boxes


def what_is_widened(net: Net) -> list[str]:
    backend = planner_of(net).backend
    rungs = backend.rungs() if isinstance(backend, VulkanBackend) and backend.precision.half_quads else []
    if not all(rung.precision.half_quads for rung in rungs):
        return ["all in fp32"]
    return [f"{len(rung.fp32_layers)} layers in fp32" for rung in rungs if rung.fp32_layers]


def check(case: Case, corpus: Path, device: str, precisions: list[str], scratch: Path) -> Steps:
    """Yields whether the model is right, and what was found."""
    warnings.simplefilter("ignore")
    if unknown := {layer.type for layer in read_graph(case.param).layers} - layer_types().keys():
        yield check_refusal(case, unknown)
        return
    if case.weights is None:
        case = replace(case, weights=scratch / "weights.bin")
        case.weights.write_bytes(random_weights(case.param))
    inputs, fragile = picture_inputs(case, corpus), fragile_layers(case)
    entries = [blob for layer in fragile for blob in layer.inputs]
    exits = [blob for layer in fragile for blob in layer.outputs]
    names = list(dict.fromkeys(case.checked_blobs() + case.outputs + entries + exits))
    if case.entry["ncnn_loads"]:
        expected, findings = on_the_cpu(case, inputs, names, min(usable_cores(), 4)), []
    else:
        expected, findings = Net.load(case.param, case.weights, device="cpu").run(inputs, names), ["vs NumPy"]
    for layer in fragile:
        if layer.type == "YoloDetectionOutput" and expected[layer.outputs[0]].ndim == 3:
            expected[layer.outputs[0]] = np.empty(0)  # finding nothing, ncnn hands back the layer's input
    # ncnn's division can put the edge of a region's bin one cell early; tests/layers has the right values.
    trusted = [blob for layer in fragile if layer.type != "ROIPooling" for blob in layer.outputs]
    detections = {layer.outputs[0] for layer in fragile if layer.type in DETECTION_HEADS}
    right = True
    for precision in precisions:
        with Net.load(case.param, case.weights, device=device, precision=precision) as net:

            def error(fed: list[str], wanted: list[str], net: Net = net) -> float:
                given = {name: expected[name] for name in fed if expected[name].size}
                results = net.run(inputs | given, wanted)
                for name in detections & results.keys():
                    results[name] = in_the_order_of(expected[name], results[name])
                return worst_error(results, expected)

            errors = {"": error(exits, [name for name in names if name not in exits])}
            if fragile:
                errors["fragile layers "] = error(entries, trusted)
            if any(name.startswith("cache_") for name in net.input_names):
                errors["decoding "] = decoding_errors(net, inputs, case.outputs[0])
            worst, allowed = max(errors.values()), tolerance(precision)
            widened = what_is_widened(net) if precision == "auto" else []
        right = right and worst <= allowed
        found = [f"{what}{error:.1e}" for what, error in errors.items()] + widened
        findings.append(f"{precision}: " + ", ".join(found))
    yield right, "; ".join(findings)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add_corpus_option(parser)
    add("models", nargs="*", help="only these")
    add("--device", default="vulkan", help="as for Net.load (default: %(default)s)")
    add("--precisions", nargs="+", default=["fp32", "auto"], help="(default: fp32 auto)")
    add("--jobs", type=int, default=max(usable_cores() // 2, 1), help="models at once (default: %(default)s)")
    add("--timeout", type=float, default=1800, help="seconds for one model (default: %(default)s)")
    arguments = parser.parse_args()
    manifest = read_manifest(arguments.corpus)

    def run(name: str) -> bool:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            job = (
                make_case(arguments.corpus, manifest[name]),
                arguments.corpus,
                arguments.device,
                arguments.precisions,
            )
            worker = Worker(check, *job, Path(folder), scratch=Path(folder), timeout=arguments.timeout)
            try:
                right, findings = worker.receive()
            except WorkerError as error:
                right, findings = False, str(error)
            worker.dismiss()
            worker.reap(5)
        seconds = time.perf_counter() - start
        print(f"{'ok  ' if right else 'FAIL'} {name:34} {seconds:4.0f} s  {findings}", flush=True)
        return bool(right)

    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(run, full_names(manifest, arguments.models or list(manifest))))
    print(f"{sum(verdicts)} of {len(verdicts)} models are right. Errors are relative L2.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
