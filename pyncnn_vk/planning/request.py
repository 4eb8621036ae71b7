"""One kind of call: the blobs that are fed and wanted. It lowers the model for whatever shapes come."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..array_types import Shape, Shapes
from ..errors import InputError, Message, collected_notices
from ..ir import Tensor
from ..ir.symbolic import hint
from ..layers.loading.loader import LoadedModel
from ..layers.loading.lowering import lower
from ..pictures.picture import Picture, as_bytes, with_pictures
from . import checks, hints
from .partitions import partition_graph

Graph = tuple[list[Tensor], list[Tensor]]  # the placeholders and the outputs


class Request:
    """Its shapes are those of the fed arrays, and then the size of each picture that has one.

    `model`, `fed` and `wanted` are as the plans see them: with a layer and a blob for each picture.
    """

    def __init__(
        self,
        model: LoadedModel,
        fed: Sequence[str],
        wanted: Sequence[str],
        batch: bool,
        pictures: Mapping[str, Picture],
    ) -> None:
        checks.check_call(model, fed, wanted, batch)
        for name in pictures:
            if name not in fed and name not in wanted:
                raise InputError(f"pictures names {name!r}, which is neither fed nor asked for.")
        self._plain_model, self._plain_fed, self._pictures, self.batch = model, fed, dict(pictures), batch
        self.model = with_pictures(model, pictures, fed) if pictures else model
        self.fed = [as_bytes(name) if name in pictures else name for name in fed]
        self.wanted = [as_bytes(name) if name in pictures and name not in fed else name for name in wanted]
        # The numbers and names of the arrays that must be uint8.
        self.fed_bytes = [(n, name) for n, name in enumerate(fed) if self.fed[n] in self.model.byte_blobs]
        self._needed, missing = self.model.graph.trace(self.fed, self.wanted)
        checks.check_nothing_is_missing([name for name in missing if name not in model.caches], wanted)

    @property
    def has_host_layers(self) -> bool:
        return any(self.model.layers[index].runs_on_host for index in self._needed)

    def build(self, shapes: Shapes) -> Graph:
        """Lowers the whole call, which must have no host layers."""
        model, fed = self._parts(shapes)
        inputs, outputs = lower_with_advice(model, fed, self.wanted)
        self._refuse_silent_mistakes(model, fed)
        if not self.batch:
            for name, tensor in zip(self.wanted, outputs, strict=True):
                checks.check_is_one_item(name, tensor.shape)
        return inputs, outputs

    def check(self, shapes: Shapes) -> None:
        """Checks what can be checked without lowering."""
        self._refuse_silent_mistakes(*self._parts(shapes))

    def build_partition(self, fed: Sequence[str], wanted: Sequence[str], shapes: Shapes) -> Graph:
        """Lowers one partition. Here the arrays' shapes have the batch axis."""
        return lower_with_advice(
            self._model_for(shapes[len(fed) :]), dict(zip(fed, shapes, strict=False)), wanted
        )

    def _parts(self, shapes: Shapes) -> tuple[LoadedModel, dict[str, Shape]]:
        fed = checks.with_batch_axis(dict(zip(self.fed, shapes, strict=False)), self.batch)
        return self._model_for(shapes[len(self.fed) :]), fed

    def _model_for(self, sizes: Shapes) -> LoadedModel:
        if not sizes:
            return self.model
        given = iter(sizes)
        pictures = {name: x._with_size(next(given)) if x.size else x for name, x in self._pictures.items()}
        return with_pictures(self._plain_model, pictures, self._plain_fed)

    def _refuse_silent_mistakes(self, model: LoadedModel, fed: dict[str, Shape]) -> None:
        """Layers let some mistakes through: a Flatten takes a picture's axes in any order, for example."""
        checks.check_nothing_is_empty(model, fed, self._needed)
        meant = checks.as_declared(model, fed)
        if meant == fed:
            return
        try:
            with collected_notices():  # they would be about a shape that the user never gave
                lower(model, meant, list(partition_graph(model, fed, self.wanted)[0].outputs))
        except InputError:
            return  # the layers refuse the declared layout, so it is the declaration that is wrong
        mistaken = {name: shape for name, shape in fed.items() if shape != meant[name]}
        raise InputError(
            Message(
                f"{model.graph.source} takes pictures as (c, h, w).",
                checks.shape_advice(model, mistaken),
                " If the shape is right, remove the sizes from the model's Input layer.",
            )
        )


def lower_with_advice(model: LoadedModel, fed: Mapping[str, Shape], wanted: Sequence[str]) -> Graph:
    try:
        return lower(model, fed, wanted)
    except InputError as error:
        fed = {name: tuple(map(hint, shape)) for name, shape in fed.items()}
        advice = checks.shape_advice(model, fed), hints.multiple_advice(model, fed, wanted)
        raise InputError(Message(error, *advice)) from error.__cause__
