"""Writing `Dims` as few nodes. Whatever has been computed once in a graph is not computed again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from workbench import ops
from workbench.formats.onnx.registry import writes
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.formats.onnx.write.planned import Wire
from workbench.ir import Dim, Shape, SymbolicDim, Value, dims


@writes(ops.Dims)
def write_dims(out: Lowering, op: ops.Dims, *sources: Value) -> Written:
    names: dict[str, Dim]
    shapes = [out.extents(x) for x in sources]
    if None in shapes:
        # There are no extents to recognise, so only this node's own symbols name them.
        names = {f"d{n}": dims.unknown_dim() for n in range(len(op.reads))}
    else:
        names = {f"d{n}": (shapes[i] or ())[axis] for n, (i, axis) in enumerate(op.reads)}
    places = {f"d{n}": (sources[i], axis) for n, (i, axis) in enumerate(op.reads)}
    reader = _Extents(out, names, places)
    if op.shape == ():
        return reader.scalar(op.values[0])
    vector = reader.vector(op.values)
    return (
        vector if op.shape is None or len(op.shape) == 1 else out.node("Reshape", vector, op.shape)
    )


class _Extents:
    """Computes formulas over the symbols of one `Dims`. They are shared by what they mean."""

    def __init__(
        self, out: Lowering, meanings: dict[str, Dim], places: dict[str, tuple[Value, int]]
    ) -> None:
        self._out, self._meanings, self._places = out, meanings, places

    def vector(self, values: Sequence[Dim]) -> Wire:
        return self._shared(tuple(map(self._meaning, values)), lambda: self._joined(values))

    def scalar(self, value: Dim) -> Wire:
        def build() -> Wire:
            if place := self._place(value):
                return self._out.node("Gather", self._shape(place[0]), place[1])
            return self._out.node("Squeeze", self.vector([value]))

        return self._shared(self._meaning(value), build)

    def _shared(self, key: Any, build: Callable[[], Wire]) -> Wire:
        if not dims.symbols_of(key if isinstance(key, tuple) else [key]):
            return self._out.wire(key)
        if key not in self._out.memo:
            self._out.memo[key] = build()
        return self._out.memo[key]

    def _meaning(self, value: Dim) -> Dim:
        return dims.substitute(value, self._meanings)

    def _place(self, value: Dim) -> tuple[Value, int] | None:
        return self._places.get(dims.symbol_name(value) or "")

    def _shape(self, x: Value) -> Wire:
        if (shape := self._out.extents(x)) is None:
            return self._out.node("Shape", x)
        return self._shared(shape, lambda: self._out.node("Shape", x))

    def _joined(self, values: Sequence[Dim]) -> Wire:
        meanings = tuple(map(self._meaning, values))
        for x, _ in self._places.values():
            if (shape := self._out.extents(x)) is not None and set(meanings) <= set(shape):
                return self._picked(x, shape, meanings)
        if len(values) == 1:
            return self._computed(values[0])
        runs = [[values[0]]]
        for value in values[1:]:
            if self._are_together([*runs[-1], value]):
                runs[-1].append(value)
            else:
                runs.append([value])
        return self._out.node("Concat", *map(self.vector, runs), axis=0)

    def _are_together(self, values: Sequence[Dim]) -> bool:
        """Whether one constant, or one node, gives them all at no more cost than singly."""
        meanings = tuple(map(self._meaning, values))
        if not dims.symbols_of(meanings):
            return True
        shapes = (self._out.extents(x) or () for x, _ in self._places.values())
        is_run = any(_find(meanings, shape) is not None for shape in shapes)
        return is_run and all(isinstance(meaning, SymbolicDim) for meaning in meanings)

    def _picked(self, x: Value, shape: Shape, extents: Shape) -> Wire:
        start = _find(extents, shape)
        if extents == shape:
            return self._out.node("Shape", x)
        if start is not None and self._out.opset >= 15:
            return self._out.node("Shape", x, start=start, end=start + len(extents))
        return self._out.node("Gather", self._shape(x), [shape.index(n) for n in extents])

    def _computed(self, value: Dim) -> Wire:
        assert isinstance(value, SymbolicDim)
        if place := self._place(value):
            return self._out.node("Gather", self._shape(place[0]), [place[1]])
        if value.atom:
            return self._called(value.atom.name, value.atom.arguments)
        *others, (monomial, coefficient) = value.terms
        last = coefficient * dims.product(map(dims.from_atom, monomial))
        if others and coefficient < 0:
            return self._apply("Sub", value - last, -last)
        if others:
            return self._apply("Add", value - last, last)
        factor = coefficient if coefficient != 1 else dims.from_atom(monomial[-1])
        return self._apply("Mul", value // factor, factor)

    def _apply(self, op_type: str, *values: Dim) -> Wire:
        return self._out.node(op_type, *(self.vector([value]) for value in values))

    def _called(self, function: str, arguments: Sequence[Dim]) -> Wire:
        node = self._out.node
        if function in ("min", "max"):
            return self._apply(function.title(), *arguments)
        wires = [self.vector([argument]) for argument in arguments]
        if function == "broadcast":
            return functools.reduce(lambda a, b: node("Where", node("Equal", a, [1]), b, a), wires)
        if all(dims.is_at_most(0, self._meaning(argument)) for argument in arguments):
            return node("Div", *wires)
        return node("Div", node("Sub", wires[0], node("Mod", *wires)), wires[1])


def _find(run: tuple[Dim, ...], shape: tuple[Dim, ...]) -> int | None:
    return next((i for i in range(len(shape)) if shape[i : i + len(run)] == run), None)
