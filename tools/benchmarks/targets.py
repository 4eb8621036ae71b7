"""The project's speed and memory targets, and the measurements that they are held against."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any
from unittest import mock

from benchmarks import (
    convolutions,
    encoders,
    jobs,
    probes,
    pytorch,
    quantized,
    report,
    starting,
    streams,
    sweep,
    tuning,
    upscaling,
    video,
)
from benchmarks.cases import Case, select_cases
from benchmarks.measure import BASELINE, GUARD, OURS, PEER, Bench, Row, Settings
from benchmarks.worker import Steps, WorkerError, usable_cores
from pyncnn_vk import fetch
from pyncnn_vk.cli.terminal import say, show_table

SECTIONS = ("speed", "guard", "others", "pytorch", "kernels", "plain", "batch", "widths", "memory", "load")
UPSCALING = ("pngs", "call", "video")  # these need no corpus
SECTIONS += ("shapes", "tokens", "frames", "encoders", "quantized", "tuning", "sweep", *UPSCALING)
SECTIONS += ("first", "picture", "large", "lines")
SECTIONS += ("interpolation", "smoothed")
SECTIONS += ("convolutions",)
BESIDE_A_BASELINE = ("baseline", "winograd")
_CONVOLUTIONAL = ("waifu2x_upconv7_x2", "realsr_rrdb_x4", "vgg16", "sd15_vae_decoder")

Figure = tuple[str, float, str, float]  # what, its value, and ">=" or "<=" its target


def _environment(**variables: str) -> AbstractContextManager[object]:
    """Workers inherit it."""
    return mock.patch.dict(os.environ, variables)


def _short(name: str) -> str:
    return name.rpartition("/")[2]


class Targets:
    """Each section is a method that yields its figures."""

    def __init__(
        self, bench: Bench, corpus: Path, cases: list[Case], settings: Settings, encoder_graphs: Path
    ) -> None:
        self._encoder_graphs = encoder_graphs
        self._bench, self._corpus, self._cases, self._settings = bench, corpus, cases, settings
        self.document: dict[str, Any] = {"targets": []}

    def check(self, sections: Sequence[str], save: Callable[[dict[str, Any]], None]) -> bool:
        """Saves after each section, as all of them take minutes."""
        table = self.document["targets"]
        for section in sections:
            self._bench.progress(section)
            try:
                for what, value, relation, target in getattr(self, section)():
                    met = value >= target if relation == ">=" else value <= target
                    table.append([what, f"{value:.3g}", f"{relation} {target:g}", "met" if met else "MISSED"])
            except WorkerError as error:
                table.append([section, "-", str(error)[:200], "FAILED"])
            save(self.document)
        show_table(["what", "measured", "target", ""], table)
        return all(row[-1] == "met" for row in table)

    def _rows(self, title: str, cases: list[Case], at_once: int | None = None, **changes: Any) -> list[Row]:
        settings = replace(self._settings, **changes)
        rows = self._bench.measure(cases, settings, at_once)
        self.document[title] = report.as_json(rows)
        if settings.seconds:
            say(f"== {title}")
            report.show(rows, settings)
        if wrong := [row.model for row in rows if not row.is_right]:
            raise WorkerError(f"failed or wrong: {', '.join(wrong)}")
        return rows

    def _case(self, name: str) -> Case:
        return self._bench.with_weights(select_cases(self._corpus, [name], False)[0])

    def _without_stored_plans(self, job: Callable[..., Steps], *arguments: object) -> Any:
        """With the plans of earlier sections on disk, a first shape could get a plan for a whole range."""
        with _environment(PYNCNN_VK_PLAN_CACHE_MB="0"):
            return self._bench.run(job, *arguments, self._settings.seconds)

    @cached_property
    def _speed_rows(self) -> list[Row]:
        return self._rows("speed", self._cases)

    def speed(self) -> Iterator[Figure]:
        speed_ups = [row.speed_up or 0 for row in self._speed_rows]
        yield "Speed set over ncnn, least", min(speed_ups), ">=", 2.5
        yield "Speed set over ncnn, geometric mean", min(speed_ups) and geometric_mean(speed_ups), ">=", 10

    def guard(self) -> Iterator[Figure]:
        ratio = self._ratio(GUARD, GUARD, self._cases, "guarded", "unguarded")
        yield "The overflow guard's cost, per cent", 100 * (ratio - 1), "<=", 3

    def baseline(self) -> Iterator[Figure]:
        ratio = self._ratio(BASELINE, BASELINE, self._cases, "present", "baseline")
        yield "Time over the baseline's", ratio, "<=", 0.9

    def _ratio(self, title: str, contender: str, cases: list[Case], *variants: str, **changes: Any) -> float:
        """The time of the first of a contender's two variants over the second's, in the geometric mean."""
        rows = self._rows(title, cases, usable_cores(), contenders=(contender,), **changes)
        times = {
            row.model: [
                min(medians[variant] for medians in row.scores[contender].medians) for variant in variants
            ]
            for row in rows
        }
        table = [[model, f"{a:.3f}", f"{b:.3f}", f"{a / b:.3f}"] for model, (a, b) in times.items()]
        show_table(["model", *(f"{variant}, ms" for variant in variants), "ratio"], table)
        return geometric_mean(a / b for a, b in times.values())

    def others(self) -> Iterator[Figure]:
        rows = self._rows("others", select_cases(self._corpus, [], True))
        timed = [row.speed_up for row in rows if row.speed_up]
        yield f"Other graphs over ncnn, least of {len(timed)} that ncnn runs", min(timed, default=0), ">=", 5
        twins = {row.model: row for row in rows if row.model.endswith("_int8")}
        cases = select_cases(self._corpus, [name.removesuffix("_int8") for name in twins], False)
        ratios = [
            twins[f"{row.model}_int8"].scores[OURS].milliseconds / row.scores[OURS].milliseconds
            for row in self._rows("float twins", cases, contenders=(OURS,))
        ]
        yield "An int8 graph's time over its float twin's, most", max(ratios), "<=", 1

    def pytorch(self) -> Iterator[Figure]:
        ours = {_short(row.model): row.scores[OURS].milliseconds for row in self._speed_rows}
        shapes = {_short(case.name): next(iter(case.shapes.values())) for case in self._cases}
        shapes = {name: shape for name, shape in shapes.items() if name in pytorch.ARCHITECTURES}
        times = self.document["pytorch"] = self._bench.run(pytorch.time_all, shapes, self._settings.seconds)
        yield "Over PyTorch, geometric mean", geometric_mean(times[n] / ours[n] for n in times), ">=", 1

    def encoders(self) -> Iterator[Figure]:
        cases = [encoders.case_of(name, self._encoder_graphs) for name in encoders.ENCODERS]
        with self._bench.started(encoders.in_pytorch, self._settings.seconds) as peer:
            rows = self._rows("encoders", cases, len(cases), contenders=(OURS,))
            peer.receive()
            peer.resume()
            times = self.document["encoders in PyTorch"] = peer.receive()
        shares = {row.model: min(times[row.model].values()) / row.scores[OURS].milliseconds for row in rows}
        table = [[name, *(f"{x:.3g}" for x in (*times[name].values(), shares[name]))] for name in shares]
        show_table(["model", "PyTorch, flash, ms", "PyTorch, cuDNN, ms", "ours over the faster"], table)
        yield "Encoders over PyTorch, least", min(shares.values()), ">=", 0.8
        yield "Encoders over PyTorch, geometric mean", geometric_mean(shares.values()), ">=", 1

    def kernels(self) -> Iterator[Figure]:
        convolution, product = self._bench.run(probes.kernels)
        yield "3x3 convolution, TFLOP/s", convolution, ">=", 200
        yield "4096^3 matmul, TFLOP/s", product, ">=", 280

    def convolutions(self) -> Iterator[Figure]:
        sizes = upscaling.Sizes()
        for sums, precision, most in (("fp32", "fp16", 180), ("fp16", "fp16-arithmetic", 135)):
            microseconds = self._bench.run(convolutions.one_layer, precision, sizes)
            yield f"3x3 convolution of 64 channels at 720p, {sums} sums, us", microseconds, "<=", most
        frames = {name: (convolutions.frame, fetch(name), sizes) for name in convolutions.UPSCALERS}
        ours = self._bench.in_turn(frames)
        for name, (milliseconds, psnr, _) in ours.items():
            yield f"{name}: upscale() of a 720p frame, ms", milliseconds, "<=", convolutions.UPSCALERS[name]
            yield f"{name}: its PSNR against fp32, dB", psnr, ">=", convolutions.LEAST_PSNR
        for name, (milliseconds, _, result) in ours.items():
            peer, tile = convolutions.peer_at_its_best(self._bench, fetch(name), sizes, result)
            self.document[name] = {"ours, ms": milliseconds, "the C++, ms": peer, "its tiles": tile}
            yield f"{name}: over Real-ESRGAN's C++", peer / milliseconds, ">=", 8

    def plain(self) -> Iterator[Figure]:
        exact = self._rows("fp32", self._cases, precision="fp32")
        with _environment(PYNCNN_VK_LIMITS="matrix=0"):
            halves = self._rows("no matrices", self._cases, contenders=(OURS,))
        for what, rows in (("At fp32", exact), ("Without matrix units", halves)):
            ratios = [
                peer.speed_up * peer.scores[OURS].milliseconds / row.scores[OURS].milliseconds
                for peer, row in zip(exact, rows, strict=True)
                if peer.speed_up
            ]
            yield (
                f"{what}, over ncnn at fp32, geometric mean of {len(ratios)}",
                geometric_mean(ratios),
                ">=",
                2,
            )

    def winograd(self) -> Iterator[Figure]:
        """Without matrix units, against the baseline. The targets are for 1699dfa, which has no Winograd."""
        cases = select_cases(self._corpus, list(_CONVOLUTIONAL), False)
        for precision, target in (("fp32", 1.7), ("auto", 2.2)):
            title = f"{precision} without matrix units"
            with _environment(PYNCNN_VK_LIMITS="matrix=0"):
                ratio = self._ratio(title, BASELINE, cases, "baseline", "present", precision=precision)
            yield f"Large convolutions at {title}, over the baseline", ratio, ">=", target

    def quantized(self) -> Iterator[Figure]:
        bench, case = self._bench, self._case("qwen3_0.6b_decoder")
        forms = {"fp16": case, "4 bits": bench.with_weights(quantized.in_four_bits(case, bench.scratch))}
        record = bench.in_turn({name: (quantized.memory_and_pace, form) for name, form in forms.items()})
        self.document["quantized"] = record
        half, four = record.values()
        show_table(["", *record], [[what, f"{half[what]:.4g}", f"{four[what]:.4g}"] for what in half])
        for what, most in (("weights on the device, MB", 0.35), ("a token, ms", 1)):
            yield f"4 bits over fp16: {what}", four[what] / half[what], "<=", most
        for name, figures in record.items():
            yield f"{name}: the host's peak over the .bin", figures["host's peak over the .bin"], "<=", 1.5

    def tuning(self) -> Iterator[Figure]:
        bench, record = self._bench, self.document.setdefault("tuning", {})
        for name in ("resnet50", "realsr_rrdb_x4"):
            case = self._case(name)
            expected = bench.expected.get(case.name) or bench.run(jobs.reference, case)
            times = record[name] = tuning.compare(bench, case, expected)
            show_table(
                [name, "first run, s", "ms"], [[way, *(f"{x:.3g}" for x in times[way])] for way in times]
            )
            best = min(milliseconds for _, milliseconds in times.values())
            yield (
                f"{name}: tuned from wrong costs, over its best",
                times["wrong, tuned"][1] / best,
                "<=",
                1.05,
            )
            yield f"{name}: loading and tuning, s", times["wrong, tuned"][0], "<=", 60

    def batch(self) -> Iterator[Figure]:
        rates = self._bench.run(probes.batch, self._case("resnet50"), 32, self._settings.seconds)
        self.document["pictures per second"] = rates
        yield "resnet50, a batch of 32 over one picture", rates[1] / rates[0], ">=", 3

    def widths(self) -> Iterator[Figure]:
        figures = self._without_stored_plans(probes.widths, self._case("ppocrv5_mobile_rec"), 50)
        late, _, repeated, specialised = self.document["widths"] = figures
        yield "50 widths: pipelines made after the fifth", late, "<=", 0
        yield "50 widths: a repeated one over a specialised one", repeated / specialised, "<=", 1.25

    def shapes(self) -> Iterator[Figure]:
        return streams.shapes(self._bench, self._case, self.document.setdefault("shapes", {}))

    def tokens(self) -> Iterator[Figure]:
        case = self._case("qwen3_0.6b_decoder")
        return streams.decoder(self._bench, case, self.document.setdefault("tokens", {}))

    def frames(self) -> Iterator[Figure]:
        case = self._case("waifu2x_upconv7_x2")
        return streams.video_frames(self._bench, case, self.document.setdefault("frames", {}))

    def sweep(self) -> Iterator[Figure]:
        return sweep.sweep(self._bench, self.document.setdefault("sweep", {}))

    def memory(self) -> Iterator[Figure]:
        for name in ("ppocrv5_mobile_det", "waifu2x_upconv7_x2"):
            figures = self._without_stored_plans(probes.memory, self._case(name), [256, 832])
            small, large = self.document[f"memory of {name}"] = figures
            pixels = (832 / 256) ** 2
            yield f"{name}: arenas over live blobs", max(f[1] / f[2] for f in figures), "<=", 1.5
            # An unpadded model's border takes a larger share of a small picture; hence the margin.
            yield f"{name}: growth of time over that of pixels", large[0] / small[0] / pixels, "<=", 1.1
            yield f"{name}: growth of memory over that of pixels", large[1] / small[1] / pixels, "<=", 1.1

    def _upscaling(self, job: Callable[..., Any]) -> dict[str, float]:
        folder = Path(tempfile.mkdtemp(dir=self._bench.scratch))
        figures = self.document[job.__name__] = self._bench.run(job, folder, upscaling.Sizes())
        show_table([job.__name__, ""], [[what, f"{value:.3g}"] for what, value in figures.items()])
        return figures

    def pngs(self) -> Iterator[Figure]:
        figures = self._upscaling(upscaling.pngs)
        yield "60 PNGs of 720p by 2, s", figures["all PNGs, s"], "<=", 3.5
        yield "Their size over Pillow's default", figures["size over Pillow's default"], "<=", 1.1

    def call(self) -> Iterator[Figure]:
        own, natural, resized = self._upscaling(upscaling.call).values()
        yield "upscale() over the model's own run", natural / own, "<=", 1.2
        yield "The same with scale=", resized / own, "<=", 1.5

    def video(self) -> Iterator[Figure]:
        yield "A video's pace over its slowest stage's", self._pace("video", None), ">=", 0.85

    def smoothed(self) -> Iterator[Figure]:
        yield "The same, interpolated and enlarged", self._pace("smoothed", self._rife()), ">=", 0.85

    def _pace(self, title: str, rife: Path | None) -> float:
        folder = Path(tempfile.mkdtemp(dir=self._bench.scratch))
        figures = self.document[title] = self._bench.run(video.whole, folder, video.FILM, rife)
        show_table([title, "measured"], [[what, f"{x:.3g}"] for what, x in figures.items()])
        return figures["the whole, frames/s"] / min(figures[f"{stage}, frames/s"] for stage in video.STAGES)

    def _rife(self, graph: Path | None = None) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._bench.scratch))
        return video.rife_in(folder, graph or self._corpus / "graphs" / "wild" / "rife_v4_6_flownet.param")

    def interpolation(self) -> Iterator[Figure]:
        param, sizes = self._rife(), video.FULL_HD
        (ours, made), (peer, expected) = (
            self._bench.run(job, param, sizes) for job in (video.ours, video.peer)
        )
        if (likeness := min(map(video.psnr, made, expected))) < 30:
            raise WorkerError(f"our frames and the C++'s agree only to {likeness:.1f} dB")
        self.document["interpolation"] = {"ours": ours, "the C++": peer}
        show_table(["RIFE 4.6", "ours", "the C++"], [[x, f"{ours[x]:.3g}", f"{peer[x]:.3g}"] for x in ours])
        yield "1080p interpolation over the C++ at its best", min(peer.values()) / min(ours.values()), ">=", 7
        if trained := os.environ.get("TRAINED_RIFE"):
            param, sizes = self._rife(Path(trained)), replace(sizes, frames=4, seconds=0.01)
            found = [
                video.quality(self._bench.run(job, param, sizes)[1], sizes)
                for job in (video.ours, video.peer)
            ]
            self.document["interpolation"]["PSNR, ours and the C++'s"] = found
            yield "Trained weights: dB below the C++ against the truth", found[1] - found[0], "<=", 0.5

    def first(self) -> Iterator[Figure]:
        return starting.first_results(self._bench, self._case, self.document.setdefault("first", {}))

    def picture(self) -> Iterator[Figure]:
        return starting.one_picture(self._bench, upscaling.Sizes(), self.document.setdefault("picture", {}))

    def large(self) -> Iterator[Figure]:
        return starting.large_models(self._bench, self._case, self.document.setdefault("large", {}))

    def lines(self) -> Iterator[Figure]:
        case = self._case("ppocrv5_mobile_rec")
        return starting.text_lines(self._bench, case, self.document.setdefault("lines", {}))

    def load(self) -> Iterator[Figure]:
        """One model and one contender at a time, each with caches of its own.

        Both targets are shares of ncnn's time with empty caches. Its time with a warm one is only recorded.
        """
        times = self.document["load"] = {}
        for case in self._cases:
            seconds = []
            for contender, cold in product((PEER, OURS), (True, False)):
                if cold:
                    folder = tempfile.mkdtemp(dir=self._bench.scratch)
                places = ("PYNCNN_VK_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")
                with _environment(**dict.fromkeys(places, folder)):
                    (row,) = self._rows("last load", [case], seconds=0, contenders=(contender,))
                if contender not in row.scores:
                    raise WorkerError(row.failures[contender])
                seconds.append(row.scores[contender].first_result_s)
            times[case.name] = seconds
        del self.document["last load"]
        rows = [[name, *(f"{s:.2f}" for s in seconds)] for name, seconds in times.items()]
        show_table(["load, s", f"{PEER}, cold", "warm", f"{OURS}, cold", "warm"], rows)
        shares = [(cold / peer, warm / peer) for peer, _, cold, warm in times.values()]
        yield "Load, cold, over ncnn's: most", max(cold for cold, _ in shares), "<=", 1
        yield "Load, warm, over ncnn's cold: most", max(warm for _, warm in shares), "<=", 1 / 3
