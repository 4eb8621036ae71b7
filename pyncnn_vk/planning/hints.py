"""What a model tells of its inputs' shapes: in its Input layers, and by what its first layers accept."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, islice

from ..array_types import Shape
from ..errors import Advice, InputError, Message, ModelError, collected_notices
from ..layers import Layer
from ..layers.loading.loader import LoadedModel
from ..layers.loading.lowering import lower

PICTURE_CHANNELS = (3, 1, 4)  # the likeliest first
_USUAL_SIDE = 224
_MULTIPLES = (2, 3, 4, 8, 14, 16, 28, 32, 64, 128)  # the usual strides, and sides of transformers' patches
_USUAL_LENGTH = 64  # a sequence's length, and a feature map's side
_FIRST_LAYERS = 16  # enough to get past a model's own pre-processing


def result_shapes(
    model: LoadedModel, fed: Mapping[str, Shape], wanted: Sequence[str], strict: bool = False
) -> list[Shape] | None:
    """The results' shapes without batch axes. None if the model refuses the inputs, or only a run can tell.

    The inputs may be guesses, so the layers' warnings are not shown. With `strict`, one counts as a refusal.
    """
    if not model.graph.blob_names.issuperset([*fed, *wanted]):
        return None
    needed, missing = model.graph.trace(fed, wanted)
    if not model.caches.issuperset(missing) or any(model.layers[index].runs_on_host for index in needed):
        return None
    if not all(1 <= len(shape) <= 4 for shape in fed.values()):
        return None
    try:
        with collected_notices() as notices:
            results = lower(model, {name: (1, *shape) for name, shape in fed.items()}, wanted)[1]
    except (InputError, ModelError):
        return None
    return None if strict and notices else [x.shape[1:] for x in results]


def multiple_advice(model: LoadedModel, refused: Mapping[str, Shape], wanted: Sequence[str]) -> Message:
    """Says so if pictures (shapes with the batch axis) were refused for being no multiple of a stride."""
    sides: dict[str, Shape] = {name: shape[2:] for name, shape in refused.items() if len(shape) == 4}
    fed = {name: shape[1:] for name, shape in refused.items()}
    for name in model.byte_blobs.intersection(sides):  # a picture layer would resize them, or pass them on
        sides[name] = fed[name][:2]

    @cache
    def takes(*sizes: Shape) -> bool:
        changed = {
            name: (*size, fed[name][2]) if name in model.byte_blobs else (fed[name][0], *size)
            for name, size in zip(sides, sizes, strict=True)
        }
        return result_shapes(model, fed | changed, wanted) is not None

    def padded(multiple: int, more: int = 0) -> list[Shape]:
        return [tuple(n + -n % multiple + more for n in size) for size in sides.values()]

    for m in _MULTIPLES if sides else ():
        # One size that fits may be chance, and a model that takes every larger size only has a minimum.
        if all(takes(*padded(m, n * m)) for n in range(3)):
            if all(takes(*padded(m, m + n)) for n in (1, m // 2)):
                break
            height, width = padded(m)[0]
            needs = f" The model needs a height and a width that are multiples of {m}"
            return Message(needs, f", such as {height} and {width}. ", Advice.PAD, ".")
    return Message()


def declared_shape(model: LoadedModel, blob: str) -> Shape | None:
    """The shape in the Input layer, turned round if the layers behind it accept only that."""
    readings = _readings(model, blob)
    return _best_fit(model, blob, readings) if readings else None


def declared_picture(model: LoadedModel, blob: str) -> Shape | None:
    """The Input layer's (c, h, w), for a blob that is known to be a picture."""
    return next((x for x in _readings(model, blob) if len(x) == 3 and x[0] in PICTURE_CHANNELS), None)


def picture_channels(model: LoadedModel, blob: str, preferred: int) -> int:
    """The count that the model declares, or else one that its first layers accept."""
    if declared := declared_picture(model, blob):
        return declared[0]
    counts = dict.fromkeys((preferred, *PICTURE_CHANNELS))
    return _best_fit(model, blob, [(count, _USUAL_SIDE, _USUAL_SIDE) for count in counts])[0]


def suggested_shape(model: LoadedModel, blob: str) -> Shape | None:
    """A usual shape that the blob's first readers accept, if any does. It is for a file that gives none."""
    readers = [*islice(_readers(model, blob), _FIRST_LAYERS)]
    steps = [model.graph.layers[index].outputs for index in readers]
    widths = next(filter(None, (_weight_extents(model.layers[index]) for index in readers)), [])
    length = _USUAL_LENGTH
    shapes: list[Shape] = [(count, _USUAL_SIDE, _USUAL_SIDE) for count in PICTURE_CHANNELS]
    shapes += [(length,), *((length, n) for n in widths), *((n, length, length) for n in widths)]
    shapes += [*((n, length) for n in widths), *((n, 16, length, length) for n in widths)]
    shapes += [(n,) for n in widths]
    best = _best_fit(model, blob, shapes, strict=True)  # a shape that earns a warning is no good advice
    return best if steps and result_shapes(model, {blob: best}, steps[0], strict=True) else None


def _weight_extents(layer: Layer) -> list[int]:
    """The width that a layer expects is among these, or for a grouped convolution is a multiple of one."""
    members = [*vars(layer).values()]
    members += [x for member in members for x in getattr(member, "__dict__", {}).values()]  # a layer's parts
    arrays = [x for x in members if isinstance(getattr(x, "shape", None), tuple)]
    extents = [n for array in arrays for n in array.shape[1:] or array.shape]
    return list(dict.fromkeys([*(n * getattr(layer, "group", 1) for n in extents), *extents]))


def _readings(model: LoadedModel, blob: str) -> list[Shape]:
    """Early converters wrote an Input layer's three extents in the opposite order, channels first."""
    hint = model.hinted_shape(blob)
    if hint is None:
        return []
    return [hint, hint[::-1]] if len(hint) == 3 and hint != hint[::-1] else [hint]


def _best_fit(model: LoadedModel, blob: str, shapes: Sequence[Shape], strict: bool = False) -> Shape:
    """The shape that the most layers accept; of several, the first."""
    steps = [model.graph.layers[index].outputs for index in islice(_readers(model, blob), _FIRST_LAYERS)]
    if len(shapes) == 1 or result_shapes(model, {blob: shapes[0]}, [*chain(*steps)], strict) is not None:
        return shapes[0]
    return max(
        shapes, key=lambda x: sum(result_shapes(model, {blob: x}, step, strict) is not None for step in steps)
    )


def _readers(model: LoadedModel, blob: str) -> Iterator[int]:
    """The layers that depend on the blob and on no other input, in order, up to the host layers."""
    constants, derived = set(model.caches), {blob}
    for index, (spec, layer) in enumerate(zip(model.graph.layers, model.layers, strict=True)):
        if spec.type == "Input" or layer.runs_on_host:
            continue
        if constants.issuperset(spec.inputs):
            constants.update(spec.outputs)
        elif all(name in constants or name in derived for name in spec.inputs):
            derived.update(spec.outputs)
            yield index
