"""Polynomials with whole coefficients over numbered atoms. Equal formulas have one form."""

import math
from collections.abc import Mapping

Monomial = tuple[int, ...]  # the atoms that are multiplied, in order; () is the constant term's
Polynomial = Mapping[Monomial, int]  # has no zero coefficient


def constant(value: int) -> Polynomial:
    return {(): value} if value else {}


def added(a: Polynomial, b: Polynomial, factor: int = 1) -> Polynomial:
    """a + factor * b."""
    total = dict(a)
    for monomial, coefficient in b.items():
        total[monomial] = total.get(monomial, 0) + factor * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def multiplied(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for left, coefficient in a.items():
        total = added(total, {tuple(sorted(left + right)): c for right, c in b.items()}, coefficient)
    return total


def divided(a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
    """A quotient and a rest, with a = quotient * b + rest, so that a // b = quotient + rest // b."""
    if not b:
        raise ZeroDivisionError("integer division or modulo by zero")
    quotient: Polynomial = {}
    rest, divisor = a, max(b, key=_degree_first)
    while rest:
        # Long division, which is exact or given up.
        monomial = max(rest, key=_degree_first)
        left = _without(monomial, divisor)
        if left is None or rest[monomial] % b[divisor]:
            break
        term = {left: rest[monomial] // b[divisor]}
        quotient, rest = added(quotient, term), added(rest, multiplied(term, b), -1)
    if rest and divisor:
        return {}, a
    if whole := {m: c // b[()] for m, c in rest.items() if c // b[()] and (not m or c % b[()] == 0)}:
        quotient, rest = added(quotient, whole), added(rest, whole, -b[()])
    return quotient, rest


def _degree_first(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial[::-1]


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in factors:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def normalised(a: Polynomial) -> tuple[Polynomial, int, int]:
    """(core, scale, offset) with a = scale * core + offset. Multiples and shifts of `a` have its core."""
    terms = {monomial: coefficient for monomial, coefficient in a.items() if monomial}
    scale = math.gcd(*terms.values()) * (1 if terms[max(terms)] > 0 else -1)
    return {monomial: coefficient // scale for monomial, coefficient in terms.items()}, scale, a.get((), 0)
