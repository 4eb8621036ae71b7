"""The benchmark's results as a table and as JSON."""

import statistics
from dataclasses import asdict

from benchmarks.measure import Row, Settings
from pyncnn_vk.cli.terminal import say, show_table

_COLUMNS = (("milliseconds", "ms", ".2f"), ("error", "error", ".1e"), ("first_result_s", "first, s", ".1f"))


def geometric_mean(rows: list[Row]) -> float | None:
    speed_ups = [row.speed_up for row in rows if row.speed_up]
    return statistics.geometric_mean(speed_ups) if speed_ups else None


def show(rows: list[Row], settings: Settings) -> None:
    contenders = list(settings.contenders)
    headings = [f"{name}\n{heading}" for _, heading, _ in _COLUMNS for name in contenders]
    show_table(["model", "speed-up", *headings, "failures"], [_cells(row, contenders) for row in rows])
    for name in contenders:
        devices = {row.scores[name].device for row in rows if name in row.scores}
        say(f"{name} ran on: {', '.join(sorted(devices)) or 'nothing'}")
    say(f"Precision: {settings.precision}. Errors are relative L2, against ncnn on the CPU at fp32.")
    say("'first' is from load to first result, while the other workers were loading too.")
    if mean := geometric_mean(rows):
        counted = sum(row.speed_up is not None for row in rows)
        say(f"Geometric mean speed-up: {mean:.2f}x over {counted} of {len(rows)} models")


def _cells(row: Row, contenders: list[str]) -> list[str]:
    cells = [row.model, f"{row.speed_up:.2f}x" if row.speed_up else "-"]
    for attribute, _, style in _COLUMNS:
        values = [getattr(row.scores.get(name), attribute, None) for name in contenders]
        cells += ["-" if value is None else format(value, style) for value in values]
    return [*cells, "; ".join(f"{job}: {failure[:160]}" for job, failure in row.failures.items())]


def as_json(rows: list[Row]) -> dict[str, object]:
    models = [asdict(row) | {"speed_up": row.speed_up} for row in rows]
    return {"geometric_mean": geometric_mean(rows), "models": models}
