"""Dimensions: integers, or canonical polynomials over symbols.

A symbol stands for an extent, so it is never negative; it may be zero. `==` on dims means
"provably equal". The provers return None when they cannot tell.

On integers alone, the functions here only compute and compare. They never hash or convert one, so
a backend can trace them.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TypeAlias

from workbench.common.errors import GraphError
from workbench.ir.limits import MAX_TERMS

Dim: TypeAlias = "int | SymbolicDim"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"


@dataclass(frozen=True, order=True)
class Atom:
    """A symbol (no arguments), or one of FUNCTIONS applied to dims. Identified by its text."""

    text: str
    name: str = field(compare=False)
    arguments: tuple[Dim, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class SymbolicDim:
    """A sum of monomials with integer coefficients, at least one of which holds a symbol."""

    terms: tuple[tuple[Monomial, int], ...]

    @cached_property
    def symbols(self) -> frozenset[str]:
        found: set[str] = set()
        for monomial, _ in self.terms:
            for atom in monomial:
                found |= symbols_of(atom.arguments) if atom.arguments else {atom.name}
        return frozenset(found)

    @property
    def atom(self) -> Atom | None:
        """The one symbol or function call that this dim consists of, if it does."""
        monomial, coefficient = self.terms[0]
        return monomial[0] if len(self.terms) == len(monomial) == coefficient == 1 else None

    def __add__(self, other: Dim) -> Dim:
        return _collect((*self.terms, *terms_of(other)))

    def __mul__(self, other: Dim) -> Dim:
        factor = terms_of(other)
        if len(self.terms) * len(factor) > MAX_TERMS:
            raise GraphError(f"a formula for an extent passes the limit of {MAX_TERMS:,} terms")
        pairs = itertools.product(self.terms, factor)
        return _collect((tuple(sorted(m + n)), c * d) for (m, c), (n, d) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [atom.text for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            text += (" - " if coefficient < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]


def symbol(name: str) -> SymbolicDim:
    return from_atom(Atom(name if name.isidentifier() else repr(name), name))


def symbol_name(dim: Dim | None) -> str | None:
    """The name of `dim` if it is one bare symbol."""
    atom = dim.atom if isinstance(dim, SymbolicDim) else None
    return atom.name if atom and not atom.arguments else None


_PROVISIONAL = "?new"
_provisional_numbers = itertools.count()


def unknown_dim() -> SymbolicDim:
    """A dim that only running can tell. It is renamed after its node on entering a graph."""
    return symbol(f"{_PROVISIONAL}{next(_provisional_numbers)}")


def is_provisional(name: str | None) -> bool:
    return name is not None and name.startswith(_PROVISIONAL)


def symbols_of(dims: Iterable[Dim | None]) -> frozenset[str]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, SymbolicDim)))


def terms_of(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    return dim.terms if isinstance(dim, SymbolicDim) else (((), int(dim)),)


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)  # type: ignore[arg-type, unused-ignore]


def substitute(dim: Dim, binding: Mapping[str, Dim]) -> Dim:
    """Replace symbols. With an integer for each of its symbols, the result is an integer."""
    if not isinstance(dim, SymbolicDim) or not any(name in binding for name in dim.symbols):
        return dim

    def value(atom: Atom) -> Dim:
        if atom.arguments:
            return FUNCTIONS[atom.name](*(substitute(a, binding) for a in atom.arguments))
        return binding[atom.name] if atom.name in binding else from_atom(atom)

    return sum((c * product(map(value, monomial)) for monomial, c in dim.terms), start=0)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial q with q * divisor == dividend, if there is one."""
    if divisor == 0:
        return None
    if _are_integers(dividend, divisor):
        return None if dividend % divisor else dividend // divisor
    leading, leading_coefficient = terms_of(divisor)[0]
    quotient: Dim = 0
    while dividend != 0:
        monomial, coefficient = terms_of(dividend)[0]
        if coefficient % leading_coefficient or Counter(leading) - Counter(monomial):
            return None
        rest = tuple(sorted((Counter(monomial) - Counter(leading)).elements()))
        term = _collect([(rest, coefficient // leading_coefficient)])
        quotient, dividend = quotient + term, dividend - term * divisor
    return quotient


def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if divisor == 0:
        raise GraphError("a dimension is divided by zero")
    if isinstance(divisor, SymbolicDim):
        exact = exact_quotient(dividend, divisor)
        return _call("floordiv", (dividend, divisor)) if exact is None else exact
    if not isinstance(dividend, SymbolicDim):
        return dividend // divisor
    if divisor < 0:
        return floor_divide(-dividend, -divisor)
    whole = _collect((m, c // divisor) for m, c in dividend.terms if not m or c % divisor == 0)
    rest = dividend - whole * divisor
    if not isinstance(rest, SymbolicDim):
        return whole
    common = math.gcd(divisor, *(c for m, c in rest.terms if m))
    if common > 1:
        return whole + floor_divide(
            _collect((m, c // common) for m, c in rest.terms), divisor // common
        )
    # (a // p + c) // q is (a + c*p) // (p*q), which keeps chains of strided layers short.
    inner = SymbolicDim(rest.terms[:1]).atom
    if (
        inner
        and inner.name == "floordiv"
        and inner.arguments
        and isinstance(rest - from_atom(inner), int)
    ):
        numerator, step = inner.arguments
        if isinstance(step, int):
            return whole + floor_divide(
                numerator + (rest - from_atom(inner)) * step, step * divisor
            )
    return whole + _call("floordiv", (rest, divisor))


def ceil_divide(dividend: Dim, divisor: Dim) -> Dim:
    """For a positive divisor."""
    return (dividend + divisor - 1) // divisor


def minimum(*dims: Dim) -> Dim:
    return _extreme("min", dims, lambda a, b: is_at_most(a, b))


def maximum(*dims: Dim) -> Dim:
    return _extreme("max", dims, lambda a, b: is_at_most(b, a))


def broadcast_dim(*dims: Dim) -> Dim:
    """The extent that NumPy broadcasting gives. It is not their maximum: 0 with 1 gives 0."""
    stretched = [dim for dim in _flattened("broadcast", dims) if dim != 1]
    fixed = [dim for dim in stretched if isinstance(dim, int)]
    if len(fixed) > 1:
        raise GraphError(f"extents {fixed[0]} and {fixed[1]} do not broadcast")
    if fixed or not stretched:
        return fixed[0] if fixed else 1
    # min(n, 512) broadcasts with n only by being equal to it, or by being 1.
    kept = [dim for dim in stretched if not any(_caps(dim, other) for other in stretched)]
    return kept[0] if len(kept) == 1 else _call("broadcast", tuple(sorted(kept, key=repr)))


def broadcast_dims(columns: Sequence[Sequence[Dim]]) -> tuple[Dim, ...]:
    """`broadcast_dim` on each axis, which also uses what another axis proves.

    If n broadcasts with min(n, 512), then n is at most 512. That settles the extents of a causal
    mask that was cut from a buffer, as `buffer[n - new : n, :n]`.
    """
    extents = tuple(broadcast_dim(*column) for column in columns)
    for column in (column for column in columns if not _are_integers(*column)):
        for capped, bounded in itertools.permutations(_flattened("broadcast", column), 2):
            caps = set(_arguments("min", capped)) - {bounded} if _caps(capped, bounded) else set()
            for cap in (cap for cap in caps if isinstance(cap, int) and cap > 1):
                extents = tuple(_uncapped(extent, bounded, cap) for extent in extents)
    return extents


def _uncapped(dim: Dim, bounded: Dim, cap: int) -> Dim:
    """`dim`, given that bounded <= cap."""

    def value(atom: Atom) -> Dim:
        arguments = [_uncapped(argument, bounded, cap) for argument in atom.arguments]
        if atom.name == "min" and any(is_at_most(a, bounded) for a in arguments if a != cap):
            arguments = [argument for argument in arguments if argument != cap]
        return FUNCTIONS[atom.name](*arguments) if arguments else from_atom(atom)

    return sum((c * product(map(value, monomial)) for monomial, c in terms_of(dim)), start=0)


FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "floordiv": floor_divide,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast_dim,
}


def is_at_most(left: Dim, right: Dim) -> bool | None:
    """Whether left <= right for every value of the symbols (True), or for none (False)."""
    if _are_integers(left, right):
        return bool(left <= right)  # type: ignore[operator]
    if _is_nonnegative(right - left):
        return True
    return False if _is_nonnegative(left - right - 1) else None


def are_equal(left: Dim, right: Dim) -> bool | None:
    """Whether left == right for every value of the symbols (True), or for none (False)."""
    if left == right:
        return True
    if _are_integers(left, right):
        return False
    return False if _is_nonnegative(left - right - 1) or _is_nonnegative(right - left - 1) else None


# No tensor has this many elements on an axis, so min(n, INT64_MAX) is n.
_LARGEST_EXTENT = 2**48


@lru_cache(maxsize=4096)
def _is_nonnegative(dim: Dim, depth: int = 3) -> bool:
    if not isinstance(dim, SymbolicDim):
        return dim >= 0
    if _bounds(dim)[0] >= 0:
        return True
    for monomial, coefficient in dim.terms if depth else ():
        if len(monomial) != 1 or not monomial[0].arguments:
            continue
        atom = monomial[0]
        rest = dim - coefficient * from_atom(atom)
        if atom.name == "floordiv":
            numerator, divisor = atom.arguments
            if isinstance(divisor, int):
                worst = numerator - (divisor - 1 if coefficient > 0 else 0)
                if _is_nonnegative(rest * divisor + coefficient * worst + divisor - 1, depth - 1):
                    return True
            continue
        # The atom equals one of its arguments. Where it is the best of them, any one bounds it.
        enough = any if atom.name == ("max" if coefficient > 0 else "min") else all
        if enough(_is_nonnegative(rest + coefficient * a, depth - 1) for a in atom.arguments):
            return True
    return False


def _bounds(dim: Dim) -> tuple[int, int]:
    low = high = 0
    for monomial, coefficient in terms_of(dim):
        ends = [coefficient]
        for atom in monomial:
            products = [end * bound for end in ends for bound in _atom_bounds(atom)]
            ends = [min(products), max(products)]
        low, high = low + ends[0], high + ends[-1]
    return low, high


@lru_cache(maxsize=4096)
def _atom_bounds(atom: Atom) -> tuple[int, int]:
    if not atom.arguments:
        return 0, _LARGEST_EXTENT
    lows, highs = zip(*map(_bounds, atom.arguments), strict=True)
    if atom.name == "floordiv":
        if isinstance(divisor := atom.arguments[1], int):
            return lows[0] // divisor, highs[0] // divisor
        reach = max(abs(lows[0]), abs(highs[0]))
        return (0 if min(lows) >= 0 else -reach), reach
    return (max if atom.name == "max" else min)(lows), (min if atom.name == "min" else max)(highs)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    # Highest degree first: a monomial order, which long division relies on.
    kept = sorted(((m, c) for m, c in totals.items() if c), key=lambda t: (-len(t[0]), t[0]))
    return SymbolicDim(tuple(kept)) if kept and kept[0][0] else totals.get((), 0)


def from_atom(atom: Atom) -> SymbolicDim:
    return SymbolicDim((((atom,), 1),))


def _call(function: str, arguments: tuple[Dim, ...]) -> SymbolicDim:
    return from_atom(Atom(f"{function}({', '.join(map(repr, arguments))})", function, arguments))


def _arguments(function: str, dim: Dim) -> tuple[Dim, ...]:
    atom = dim.atom if isinstance(dim, SymbolicDim) else None
    return atom.arguments if atom and atom.name == function else ()


def _flattened(function: str, dims: Iterable[Dim]) -> list[Dim]:
    parts = [part for dim in dims for part in _arguments(function, dim) or (dim,)]
    if _are_integers(*parts):
        return [part for place, part in enumerate(parts) if part not in parts[:place]]
    return list(dict.fromkeys(parts))


def _are_integers(*dims: Dim) -> bool:
    return SymbolicDim not in map(type, dims)


def _caps(dim: Dim, other: Dim) -> bool:
    arguments = _arguments("min", dim)
    return other in arguments and all(a == other or is_at_most(1, a) for a in arguments)


def _extreme(function: str, dims: Shape, beats: Callable[[Dim, Dim], bool | None]) -> Dim:
    kept: list[Dim] = []
    for dim in dims if _are_integers(*dims) else _flattened(function, dims):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    return kept[0] if len(kept) == 1 else _call(function, tuple(sorted(kept, key=repr)))
