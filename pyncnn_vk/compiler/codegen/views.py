"""An index map as GLSL, in either direction."""

from collections.abc import Callable
from typing import NamedTuple

from ...ir import IndexMap
from ...ir.symbolic import is_symbolic
from .addressing import Position
from .builder import ShaderBuilder

Extent = Callable[[int], str]  # the GLSL for the extent of an axis


class Extents(NamedTuple):
    source: Extent
    result: Extent


def source_position(shader: ShaderBuilder, index_map: IndexMap, position: Position, of: Extents) -> Position:
    """Where the operand holds the view's element at `position`."""
    coordinates = ["0"] * len(index_map.source)
    for run in index_map.runs:
        index = _joined(position, run.result, of.result)
        if run.step != 1 or index_map.crops(run):
            step = shader.parameter(run.step) if is_symbolic(run.step) else run.step
            index = f"{shader.parameter(run.start)} + {index} * ({step})"
        _spread(index, run.source, of.source, coordinates)
    return coordinates


def result_position(
    shader: ShaderBuilder, index_map: IndexMap, position: Position, of: Extents, conditions: list[str]
) -> Position:
    """Where the view puts its operand's element; `conditions` gains what must hold for it to be kept."""
    coordinates = ["0"] * len(index_map.result)
    for run in index_map.runs:
        index = _joined(position, run.source, of.source)
        if index_map.crops(run):
            shifted, extent = f"{index} - {shader.parameter(run.start)}", of.result(run.result[0])
            conditions.append(f"uint({shifted}) < uint({extent})")
            index = f"max(min({shifted}, {extent} - 1), 0)"
        _spread(index, run.result, of.result, coordinates)
    return coordinates


def _joined(position: Position, axes: tuple[int, ...], extent: Extent) -> str:
    index = position[axes[0]]
    for a in axes[1:]:
        index = f"({index} * {extent(a)} + {position[a]})"
    return index


def _spread(index: str, axes: tuple[int, ...], extent: Extent, coordinates: Position) -> None:
    for a in reversed(axes[1:]):
        coordinates[a] = f"modulo({index}, {extent(a)})"
        index = f"divide({index}, {extent(a)})"
    coordinates[axes[0]] = index
