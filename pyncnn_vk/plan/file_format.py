"""A plan as bytes: the count and the lengths of its sections, and then the sections.

They are the plan's fields, its host functions, the results that those are known to give, and each shader.
There is no version number: a stored plan is found only by the very code that wrote it.
"""

import json
import struct
from itertools import accumulate, pairwise

from . import plain_data
from .compiled import CompiledPlan
from .formulas import HostFunctions

_STORED_RESULTS = 256  # so many of each host function's latest results are stored


def to_bytes(plan: CompiledPlan) -> bytes:
    """Raises NotPlainError if the plan calls a function that is not marked with `host_function`."""
    fields = plain_data.dumps(plan._replace(functions=None, shaders=()))  # type: ignore[arg-type]
    return _joined([fields, plan.functions.to_bytes(), _known_results(plan.functions), *plan.shaders])


def with_known_results(data: bytes, functions: HostFunctions) -> bytes | None:
    """A stored plan with the results that its functions have now. None if it has other functions."""
    fields, calls, _, *shaders = _sections(data)
    is_same = calls == functions.to_bytes()
    return _joined([fields, calls, _known_results(functions), *shaders]) if is_same else None


def from_bytes(data: bytes) -> CompiledPlan:
    fields, calls, known, *shaders = _sections(data)
    results = [
        {tuple(values): tuple(result) if type(result) is list else result for values, result in each}
        for each in json.loads(known)
    ]
    plan: CompiledPlan = plain_data.loads(fields)
    return plan._replace(functions=HostFunctions(calls, results), shaders=tuple(shaders))


def _known_results(functions: HostFunctions) -> bytes:
    return json.dumps([list(results.items())[-_STORED_RESULTS:] for results in functions.known]).encode()


def _joined(sections: list[bytes]) -> bytes:
    return b"".join([struct.pack(f"<{len(sections) + 1}I", len(sections), *map(len, sections)), *sections])


def _sections(data: bytes) -> list[bytes]:
    (count,) = struct.unpack_from("<I", data)
    edges = accumulate(struct.unpack_from(f"<{count}I", data, 4), initial=4 + 4 * count)
    return [data[start:end] for start, end in pairwise(edges)]
