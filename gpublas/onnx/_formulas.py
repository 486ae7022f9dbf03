"""Finding how a size that varies between traces follows from sizes that the graph knows."""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from gpublas.onnx._sizes import Varying, each, joined

_MOST_FACTORS = 6  # of the known sizes, how many are combined
_DIVISORS = (2, 3, 4)  # the traces show every remainder of these


class Term(NamedTuple):
    """min((the product of `factors` + shift) // divisor, most)."""

    factors: tuple[Varying, ...]
    shift: int = 0
    divisor: int = 1
    most: int | None = None

    @property
    def values(self) -> list[int]:
        products = map(math.prod, zip(*(factor.values for factor in self.factors), strict=True))
        quotients = [(product + self.shift) // self.divisor for product in products]
        return quotients if self.most is None else [min(value, self.most) for value in quotients]


class Formula(NamedTuple):
    """(Σ weight·term + constant) / divisor, which leaves no remainder."""

    terms: list[tuple[int, Term]]
    constant: int
    divisor: int


def formulaFor(size: Varying, known: Sequence[Varying]) -> Formula | None:
    """The simplest formula that gives the size in every trace. There must be more traces than it has unknowns."""
    if size in known:
        return Formula([(1, Term((size,)))], 0, 1)
    terms = list(_terms(size, known))
    for count in (1, 2):
        for chosen in combinations(terms, count):
            if formula := _solved(size.values, chosen):
                return formula
    return None


def wholeNumbers(number: Varying) -> Varying | None:
    return each(int, number) if all(float(value).is_integer() for value in number.values) else None


def outlineOf(values: Sequence[float], sizes: Sequence[tuple[int, ...]]) -> object:
    """What kind of formula gives these values from these sizes, or None if none does."""
    number, known = joined(list(values)), list(map(Varying, sizes))
    if not isinstance(number, Varying):
        return "constant"
    if (whole := wholeNumbers(number)) is None:
        return (law := powerLawFor(number, known)) and law[2]
    return (formula := formulaFor(whole, known)) and [(weight, term[1:]) for weight, term in formula.terms]


def powerLawFor(number: Varying, known: Sequence[Varying]) -> tuple[float, Varying, float] | None:
    """(c, size, p) for a real number that is c·sizeᵖ, such as 1/√size."""
    for size in [*known, *(a * b for a, b in combinations(known[:_MOST_FACTORS], 2))]:
        for power in (1, -1, 0.5, -0.5, 2, -2):
            ratios = np.array(number.values) / np.array(size.values, float) ** power
            if len(set(size.values)) > 2 and np.allclose(ratios, ratios[0], rtol=1e-12, atol=0):
                return float(ratios[0]), size, power
    return None


def _terms(size: Varying, known: Sequence[Varying]) -> Iterator[Term]:
    yield from (Term((factor,)) for factor in known)
    few = known[:_MOST_FACTORS]
    for count in (2, 3):
        yield from map(Term, combinations_with_replacement(few if count == 2 else few[:3], count))
    for factor in few:
        for divisor in _DIVISORS:
            if len({value % divisor for value in factor.values}) == divisor:
                yield from (Term((factor,), shift, divisor) for shift in range(divisor))
        # A slice is cut to the array, so it stops growing, or starts to move, at some size.
        rest = each(lambda whole, part: whole - part, factor, size)
        for most in {max(size.values), max(rest.values) if isinstance(rest, Varying) else 0}:
            if len({value for value in factor.values if value >= most}) > 1 and min(factor.values) < most:
                yield Term((factor,), most=most)


def _solved(values: tuple[int, ...], terms: tuple[Term, ...]) -> Formula | None:
    rows = list(zip(*(term.values for term in terms), [1] * len(values), strict=True))
    distinct = {tuple(factor.values[trace] for term in terms for factor in term.factors) for trace in range(len(rows))}
    if len(distinct) <= len(terms) + 1:
        return None
    solution, _, rank, _ = np.linalg.lstsq(np.array(rows, float), np.array(values, float))
    fractions = [Fraction(weight).limit_denominator(64) for weight in solution]
    divisor = math.lcm(*(fraction.denominator for fraction in fractions))
    weights = [int(fraction * divisor) for fraction in fractions]
    totals = (sum(weight * entry for weight, entry in zip(weights, row, strict=True)) for row in rows)
    if rank <= len(terms) or any(total != value * divisor for total, value in zip(totals, values, strict=True)):
        return None
    return Formula(list(zip(weights, terms, strict=False)), weights[-1], divisor)
