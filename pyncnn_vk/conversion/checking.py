"""Holds a conversion against the original, and says in what way it fails."""

import re
import warnings
from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError, ModelError, RuntimeNotice
from ..ir import Array
from ..layers import layer_types
from ..model import read_graph
from ..net import Net
from .converted import Converted
from .samples import Case, Cases

# The .param is not written unless it passes, so its lines mean nothing to the reader.
_PLACE = re.compile(r"the \.param(, line \d+,|:)? ")
# Values that a model was not trained on may amplify rounding, so only a larger error counts for them.
_WIDER_TOLERANCE = 0.03


class Failure(Exception):
    """One way of converting did not work. The message says why."""


class Inexact(Failure):
    """The values differ from the original's in a way that rounded weights could explain."""


@dataclass
class Verdict:
    errors: list[tuple[Case, float]] = field(default_factory=list)
    # The shapes that it refuses; the user asked for none of them.
    refusals: list[tuple[Case, str]] = field(default_factory=list)


def check(converted: Converted, cases: Cases, tolerance: float) -> Verdict:
    """Raises a Failure if any result differs, or if the first case or a given one is refused."""
    verdict = Verdict()
    with load(converted) as net:
        for case in cases:
            try:
                results = converted.run(net, case.sample, len(case.expected))
            except (InputError, ModelError) as error:
                if any(case is other for other in (cases.seen[0], *cases.given)):
                    raise Failure(f"the result refuses inputs of {case}: {_without_lines(error)}") from error
                verdict.refusals.append((case, _without_lines(error)))
                continue
            errors = {f"out{n}": _error(case, n, converted, result) for n, result in enumerate(results)}
            worst = max(errors, key=errors.__getitem__)
            if errors[worst] > tolerance:
                difference = f"at {case}, {worst} differs from the original by {errors[worst]:.1e}"
                if verdict.errors:
                    raise Inexact(f"{difference}, though it agrees at {cases.seen[0]}")
                raise Inexact(f"{difference}, and --tolerance is {tolerance:g}")
            verdict.errors.append((case, errors[worst]))
        if cases.wider:
            _check_values(converted, net, cases.wider, max(tolerance, _WIDER_TOLERANCE))
    return verdict


def _check_values(converted: Converted, net: Net, case: Case, tolerance: float) -> None:
    for n, result in enumerate(converted.run(net, case.sample, len(case.expected))):
        if (error := _error(case, n, converted, result)) > tolerance:
            raise Inexact(
                f"out{n} differs from the original by {error:.1e} for inputs with negative or larger "
                "values, though it agrees for the first ones"
            )


def load(converted: Converted) -> Net:
    try:
        graph = read_graph(converted.param)
        if left := sorted({spec.type for spec in graph.layers} - layer_types().keys()):
            raise Failure(f"it leaves operators that no layer computes: {', '.join(left[:12])}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeNotice)
            return Net.load(converted.param, converted.weights, device="cpu")
    except ModelError as error:
        raise Failure(f"the result does not load: {_without_lines(error)}") from error


def _without_lines(error: Exception) -> str:
    return _PLACE.sub("", str(error)).rstrip(".")


def _error(case: Case, number: int, converted: Converted, result: Array) -> float:
    name = f"out{number}"
    expected = converted.as_batch(name, case.expected[number])
    if result.squeeze().shape != expected.squeeze().shape:
        raise Failure(
            f"at {case}, {name} has the shape {result.shape[1:]}, "
            f"where the original gives {case.expected[number].shape}"
        )
    result, finite = result.reshape(expected.shape), np.isfinite(expected)
    if not finite.any() and np.isnan(expected).any():
        raise Failure(f"the original gives only NaN as {name} at {case}. Give real inputs as .npy files")
    if not np.isfinite(result[finite]).all():
        raise Inexact(f"at {case}, {name} has infinities or NaN where the original has numbers")
    if not np.array_equal(result[~finite], expected[~finite], equal_nan=True):
        raise Failure(f"at {case}, {name} has other values where the original has infinities or NaN")
    return relative_error(result[finite], expected[finite])


def relative_error(result: Array, expected: Array) -> float:
    """Returns the error relative to the expected values, in the L2 norm."""
    wide = expected.astype(np.float64)
    return float(np.linalg.norm((result - wide).ravel()) / (np.linalg.norm(wide.ravel()) or 1))
