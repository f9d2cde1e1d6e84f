"""Einstein summation, as transposes and matrix products."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from workbench.ir import FusedOp, Value, constant, dims, require
from workbench.ir.types import same_dim
from workbench.ops.arrangement import positions
from workbench.ops.logic import convert, equal, select, widened
from workbench.ops.operands import permuted, reshaped
from workbench.ops.reduction import Sum
from workbench.ops.shapes import unsqueeze

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


class _Labelled(NamedTuple):
    value: Value
    labels: list[str]

    def extents(self, labels: Sequence[str]) -> list[dims.Dim]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: Sequence[str]) -> Value:
        """With its axes in this order, and one of extent 1 for each label that it lacks."""
        value = permuted(self.value, [self.labels.index(x) for x in labels if x in self.labels])
        missing = [axis for axis, label in enumerate(labels) if label not in self.labels]
        return unsqueeze(value, missing) if missing else value

    def summed_to(self, kept: Container[str]) -> _Labelled:
        gone = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        value = Sum(gone)(self.value) if gone else self.value
        return _Labelled(value, [label for label in self.labels if label in kept])


class Einsum(FusedOp):
    """`numpy.einsum`. Operands are contracted from left to right."""

    family = "matrix"
    compute_bound = True
    uniform_operands = True
    equation: str

    def decompose(self, first: Value, *others: Value) -> Value:
        terms, output = self._parsed((first, *others))
        operands = [_diagonal(widened(x), t) for x, t in zip((first, *others), terms, strict=True)]
        result = operands[0]
        for place, operand in enumerate(operands[1:], start=2):
            needed = {*output, *(label for later in operands[place:] for label in later.labels)}
            left = result.summed_to({*needed, *operand.labels})
            result = _contracted(left, operand.summed_to({*needed, *left.labels}), needed)
        return convert(result.summed_to(output).arranged(output), first.dtype)

    def _parsed(self, operands: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
        """The labels of each operand and of the output. Those for "..." count from the right."""
        equation = self.equation.replace(" ", "")
        is_valid = re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", equation)
        require(is_valid, f"{self.equation!r} is not an equation")
        left, arrow, right = equation.partition("->")
        require(left.count(",") + 1 == len(operands), "the equation needs a term for each operand")

        def labels(term: str, spare: int) -> list[str]:
            before, dots, after = term.partition("...")
            return [*before, *(str(-n) for n in range(spare if dots else 0, 0, -1)), *after]

        pairs = list(zip(left.split(","), operands, strict=True))
        spares = [x.rank - len(term.replace("...", "")) for term, x in pairs]
        terms = [labels(term, spare) for (term, _), spare in zip(pairs, spares, strict=True)]
        fits = all(len(term) == x.rank for term, x in zip(terms, operands, strict=True))
        require(fits, "a term does not have a label for each axis")
        if not arrow:
            right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
        output = labels(right, max(spares))
        is_sound = len(set(output)) == len(output) and set(output) <= set().union(*terms)
        require(is_sound, "the output repeats a label, or has one that no operand has")
        return terms, output


def _diagonal(x: Value, labels: list[str]) -> _Labelled:
    for axis in reversed(range(len(labels))):
        if (twin := labels.index(labels[axis])) != axis:
            same_dim(x.shape[twin], x.shape[axis], f"the extents of {labels[axis]!r}")
            on_diagonal = equal(positions(x, twin), positions(x, axis))
            x = Sum((axis,))(select(on_diagonal, x, constant(0, x.dtype)))
    return _Labelled(x, list(dict.fromkeys(labels)))


def _contracted(a: _Labelled, b: _Labelled, needed: set[str]) -> _Labelled:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    pairs = zip(a.extents(inner), b.extents(inner), strict=True)
    if not inner or any(m != n and 1 in (m, n) for m, n in pairs):
        every = [*batch, *rows, *columns, *inner]
        return _Labelled(a.arranged(every) * b.arranged(every), every).summed_to(needed)

    def matrices(x: _Labelled, first: list[str], second: list[str]) -> Value:
        value = x.arranged([*batch, *first, *second])
        shape = (*x.extents(batch), *(dims.product(x.extents(side)) for side in (first, second)))
        return reshaped(value, shape)

    product = matrices(a, rows, inner) @ matrices(b, inner, columns)
    shape = (*product.shape[:-2], *a.extents(rows), *b.extents(columns))
    return _Labelled(reshaped(product, shape, a.value, b.value), [*batch, *rows, *columns])


def einsum(equation: str, *operands: Any) -> Value:
    return Einsum(equation)(*operands)
