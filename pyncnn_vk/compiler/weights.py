"""Names each weight by its contents and its layout, and packs it when the runtime asks for it."""

import hashlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from .. import ir
from ..integers import ceil_div
from ..ir import Array, Tensor
from ..plan.compiled import Weight, WeightPart, WeightSource
from ..workers import digests_of, in_parallel
from .kernels.gemm.quantized import QuantizedWeights
from .kernels.gemm.weights import JOB_ELEMENTS, StoredWeights
from .layout import ELEMENT_TYPES, Layout, Placement, make_layout

_ROUND_BYTES = 16 << 20
_SMALL_BYTES = 4096  # an array this small is hashed again whenever it is met
# A model is lowered again for each plan, to new views of the same arrays. Those arrays are hashed only once.
_array_digests: dict[int, tuple[weakref.ref[Array], bytes]] = {}


def weight_keys(layouts: Mapping[Tensor, Layout]) -> dict[Tensor, str]:
    """Tensors get equal keys if they are computed alike from equal arrays, in this process or another."""
    order = ir.topological(layouts)
    arrays = [t.op.array for t in order if isinstance(t.op, ir.Constant)]
    _hash_arrays([_viewed(array) for array in arrays if array.nbytes > _SMALL_BYTES])
    digests: dict[Tensor, bytes] = {}
    for t in order:
        own = _contents(t.op.array) if isinstance(t.op, ir.Constant) else repr(t.op).encode()
        digests[t] = hashlib.sha256(b"".join([own, *(digests[x] for x in t.inputs)])).digest()
    return {t: hashlib.sha256(digests[t] + repr(x).encode()).hexdigest()[:32] for t, x in layouts.items()}


def _viewed(array: Array) -> Array:
    """The array that this one is a view of, or else itself."""
    return array.base if isinstance(array.base, np.ndarray) else array


def _hash_arrays(arrays: Iterable[Array]) -> None:
    new = {id(array): array for array in arrays if id(array) not in _array_digests}
    digests = digests_of([array.ravel("K").view(np.uint8).data for array in new.values()])
    for (number, array), digest in zip(new.items(), digests, strict=True):
        _array_digests[number] = weakref.ref(array, partial(_array_digests.pop, number)), digest


def _contents(array: Array) -> bytes:
    form = repr((array.shape, array.dtype.str)).encode()
    if array.nbytes <= _SMALL_BYTES:
        return form + array.tobytes()
    whole = _viewed(array)
    view = array.ctypes.data - whole.ctypes.data, array.strides, whole.shape, whole.strides
    return form + repr(view).encode() + _array_digests[id(whole)][1]


def weight_source(keys: Mapping[Tensor, str], placements: Mapping[Tensor, Placement]) -> WeightSource:
    return partial(_packed, {key: (t, placements[t].layout) for t, key in keys.items()})


def _packed(
    constants: Mapping[str, tuple[Tensor, Layout]], weights: Sequence[Weight]
) -> Iterator[list[WeightPart]]:
    """Packs weights on all cores, in rounds. These are small, as they add to the host's peak memory."""
    ends, nbytes = [0] * len(weights), 0
    jobs: list[tuple[int, Callable[[], Array]]] = []

    def finished() -> list[WeightPart]:
        parts = []
        for (number, _), (array, overflows) in zip(
            jobs, in_parallel(_watched, [job for _, job in jobs]), strict=True
        ):
            parts.append(
                WeightPart(
                    number, ends[number], np.ascontiguousarray(array).reshape(-1).view(np.uint8), overflows
                )
            )
            ends[number] += array.nbytes
        return parts

    for number, weight in enumerate(weights):
        own = _packing_jobs(*constants[weight.key])
        for job in own:
            jobs.append((number, job))
            nbytes += weight.nbytes // len(own)
            if nbytes >= _ROUND_BYTES:
                yield finished()
                jobs, nbytes = [], 0
    yield finished()


def _packing_jobs(t: Tensor, layout: Layout) -> list[Callable[[], Array]]:
    """Calls that give the constant's bytes, part after part."""
    if isinstance(t.op, QuantizedWeights):
        return list(t.op.jobs(*ir.evaluate(t.inputs, {})))
    if not isinstance(t.op, StoredWeights):
        return _jobs_by_slices(ir.evaluate([t], {}, keep_half=True)[0], layout)
    (weights,) = ir.evaluate(t.inputs, {}, keep_half=True)
    arrangement, channels = t.op.arrangement, weights.shape[1]
    height = arrangement.fragments.n
    step = ceil_div(JOB_ELEMENTS, height * weights[0, 0].size) * height if len(weights) == 1 else channels
    parts = [weights[:, first : first + step] for first in range(0, channels, step)]
    return [partial(arrangement.apply_to_array, part, ELEMENT_TYPES[layout.element]) for part in parts]


def _jobs_by_slices(array: Array, layout: Layout) -> list[Callable[[], Array]]:
    axis = next((a for a in layout.order if array.shape[a] > 1), 0)
    step = ceil_div(JOB_ELEMENTS * array.shape[axis], array.size * layout.elempack) * layout.elempack
    parts = np.split(array, range(step, array.shape[axis], step), axis)
    settings = layout.element, layout.axis, layout.elempack, layout.order
    return [partial(make_layout(part.shape, *settings).pack, part) for part in parts]


def _watched(pack: Callable[[], Array]) -> tuple[Array, bool]:
    """The result, and whether a finite value became infinite."""
    try:
        with np.errstate(all="ignore", over="raise"):
            return pack(), False
    except FloatingPointError:
        with np.errstate(all="ignore"):
            return pack(), True
