"""A model whose layers are loaded only once something needs them, which a stored plan does not.

Files that have loaded before, byte for byte and with this very code, are known to load again. So `Net.load`
takes their outline from the cache folder, and neither parses them nor imports the layers.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from ..array_types import Shape
from ..backends import outlines
from ..errors import warn
from ..model import Source, open_weights, parse_graph, read_param
from ..model.contents import Contents

if TYPE_CHECKING:
    from ..layers.loading.loader import LoadedModel
    from ..layers.loading.user_defined import CustomLayers


class Outline(NamedTuple):
    """What a Net knows of its model without the layers."""

    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    input_shapes: tuple[Shape | None, ...]  # as the file suggests them
    required_inputs: tuple[str, ...]  # all but the key/value caches

    @classmethod
    def of(cls, model: LoadedModel) -> Outline:
        inputs = tuple(model.graph.input_names)
        required = tuple([name for name in inputs if name not in model.caches])
        return cls(inputs, tuple(model.graph.output_names), tuple(map(model.hinted_shape, inputs)), required)


class LazyModel(NamedTuple):
    source: str  # the name of the .param, for messages
    outline: Outline
    files: tuple[Contents, ...]  # as in LoadedModel
    load: Callable[[], LoadedModel]  # only its first call takes time

    @classmethod
    def of(cls, model: LoadedModel) -> LazyModel:
        return cls(model.graph.source, Outline.of(model), model.files, lambda: model)

    def digest(self) -> str | None:
        """A name for the model that holds across processes, if it has one. Only the first call takes time."""
        return _digest_of(self.files) or None


class ModelFiles:
    """The .param and the .bin, as they were when they were read."""

    def __init__(self, param: Source, weights: Source | None) -> None:
        self.param, self._source = read_param(param)
        self._reader = open_weights(weights, param)
        self.weights = self._reader.file

    def open(self, layers: CustomLayers | None, allow_unused_weights: bool, uses_cache: bool) -> LazyModel:
        """A model that has custom layers or gives warnings gets no stored outline, so it is always loaded."""
        files = self.param, self.weights or Contents(b"")
        digest = _digest_of(files) if uses_cache and not layers else None
        if digest and (outline := outlines.recall(digest)):
            return LazyModel(self._source, outline, files, cache(lambda: self._load(None, False)[0]))
        loaded, notices = self._load(layers, allow_unused_weights)
        for notice in notices:
            warn(notice)
        model = LazyModel.of(loaded)
        if digest and not notices:
            outlines.remember(digest, model.outline)
        return model

    def _load(self, layers: CustomLayers | None, allow_unused_weights: bool) -> tuple[LoadedModel, list[str]]:
        from ..layers.loading.loader import load_layers

        reader = copy.copy(self._reader)  # each load reads from the first byte
        model = load_layers(parse_graph(self.param, self._source), reader, layers)
        return model, [*reader.finish(allow_unused_weights), *model.notices]


def _digest_of(files: tuple[Contents, ...]) -> str:
    return " ".join(file.digest for file in files)
