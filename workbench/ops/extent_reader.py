"""Finding a symbolic dim in the shapes of tensors, so that a graph can compute it as it runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from workbench.ir import Dim, GraphError, SymbolicDim, Value, dims


class ExtentReader:
    """Rewrites dims in terms of extents of `like`, or else of the values upstream of them.

    `reads` maps each (value, axis) that it has used to the symbol that stands for it.
    """

    def __init__(self, like: Sequence[Value]) -> None:
        self._like = like
        self.reads: dict[tuple[Value, int], Dim] = {}

    def express(self, dim: Dim) -> Dim:
        if not isinstance(dim, SymbolicDim):
            return dim
        near = list(self._extents(self._like))
        for extent, place in near:
            if isinstance(offset := dim - extent, int):
                return self._read(place) + offset
        for extent, place in near:
            if (quotient := dims.exact_quotient(dim, extent)) is not None:
                return self._read(place) * self.express(quotient)
        if dim.atom is None:
            factors = ((c, map(dims.from_atom, monomial)) for monomial, c in dim.terms)
            return sum(
                (c * dims.product(map(self.express, atoms)) for c, atoms in factors), start=0
            )
        if dim.atom.arguments:
            return dims.FUNCTIONS[dim.atom.name](*map(self.express, dim.atom.arguments))
        for extent, place in self._extents(self._upstream()):
            linear = dims.terms_of(extent)
            scale, offset = linear[0][1], extent - linear[0][1] * dim
            if isinstance(offset, int):
                return (self._read(place) - offset) // scale
        raise GraphError(f"No tensor at hand has the extent {dim}.")

    def _read(self, place: tuple[Value, int]) -> Dim:
        return self.reads.setdefault(place, dims.symbol(f"d{len(self.reads)}"))

    def _extents(self, values: Iterable[Value]) -> Iterator[tuple[Dim, tuple[Value, int]]]:
        for value in values:
            for axis, extent in enumerate(value.type.dims or ()):
                if isinstance(extent, SymbolicDim):
                    yield extent, (value, axis)

    def _upstream(self) -> Iterator[Value]:
        pending, seen = deque(self._like), set(self._like)
        while pending:
            yield (value := pending.popleft())
            fresh = [x for x in value.inputs if x not in seen]
            seen.update(fresh)
            pending.extend(fresh)
