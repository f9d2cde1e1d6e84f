"""Types that do not take two extents to be equal only because they have one name.

Exporters often call the length of the tokens and that of their mask both "sequence", and other
engines run such a model on inputs of two lengths. Our own backends refuse that at the call, but a
saved file has no such check, so a rewrite for it must hold whatever each input's extents are.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cache

from workbench.ir import (
    Call,
    Dim,
    GraphError,
    Node,
    Parameter,
    StoredCall,
    TensorType,
    Value,
    dims,
    postorder,
)
from workbench.ir.inference import infer_types

_Types = tuple[TensorType, ...]


class StrictTypes:
    """Infers a graph's types again, with a symbol of its own for each extent of each input."""

    def __init__(self, parameters: Iterable[Node] = ()) -> None:
        entries = (dim for node in parameters for dim in _entries(node.type))
        counts = Counter(name for dim in entries for name in dims.symbols_of([dim]))
        self.shared = frozenset(name for name, count in counts.items() if count > 1)
        self._known: dict[Node, _Types] = {}
        self._inferred = cache(infer_types)  # the layers of a model repeat, and some are costly

    def of(self, value: Value) -> TensorType:
        """The type of a stored value, or of a loose one that is built on stored ones."""
        if not self.shared:
            return value.type
        loose: dict[Call, _Types] = {}

        def found(call: Call) -> _Types | None:
            return self._known.get(call.node) if isinstance(call, StoredCall) else loose.get(call)

        def missing(calls: Iterable[Call]) -> list[Call]:
            return [call for call in calls if found(call) is None]

        for call in postorder(missing([value.call]), lambda c: missing(x.call for x in c.inputs)):
            types = self._infer(call, [found(x.call)[x.index] for x in call.inputs])  # type: ignore[index]
            if isinstance(call, StoredCall):
                self._known[call.node] = types
            else:
                loose[call] = types
        return found(value.call)[value.index]  # type: ignore[index]

    def are_alike(self, old: Value, new: Value) -> bool:
        """Whether `new` has the extents of `old`, and its content if that is made of extents."""
        if not self.shared:
            return True
        was, now = self.of(old), self.of(new)
        pairs = zip(was.dims or (), now.dims or (), strict=False)
        if any(a != b and _is_from_inputs(a, b) for a, b in pairs):
            return False
        if now.content is None or was == old.type == new.type:
            return True
        if was.content is None:  # and so `new` must not know more, unless the names played no part
            return old.type.content is None
        return all(a == b or b is None for a, b in zip(was.content, now.content, strict=True))

    def is_settled_by_names(self, value: Value) -> bool:
        """Whether the numbers in `value` are known only if extents of one name are equal."""
        return value.type.integers is not None and self.of(value).integers is None

    def _infer(self, call: Call, operands: list[TensorType]) -> _Types:
        if isinstance(call.op, Parameter):
            return self._set_apart(call)
        if all(strict == x.type for strict, x in zip(operands, call.inputs, strict=True)):
            return call.types
        try:
            inferred = self._inferred(call.op, tuple(operands))
        except GraphError:
            return self._set_apart(call)
        fallback = self._set_apart(call)
        return tuple(map(_completed, inferred, fallback))

    def _set_apart(self, call: Call) -> _Types:
        """The types of `call`, with a new symbol for each use of a shared one."""
        owner = call.node.id if isinstance(call, StoredCall) else f"new{id(call)}"

        def apart(dim: Dim, place: str) -> Dim:
            names = dims.symbols_of([dim]) & self.shared
            return dims.substitute(dim, {n: dims.symbol(f"{n}{_AT}{owner}.{place}") for n in names})

        return tuple(
            TensorType(
                type.dtype,
                type.dims and tuple(apart(d, f"{i}.{a}") for a, d in enumerate(type.dims)),
                type.content and tuple(apart(d, f"{i}:{a}") for a, d in enumerate(type.content)),  # type: ignore[arg-type]
            )
            for i, type in enumerate(call.types)
        )


_AT = "\0"  # joins a shared name to its place; no name in a file holds it


def _entries(type: TensorType) -> tuple[Dim | None, ...]:
    return (*(type.dims or ()), *(type.content or ()))


def _is_from_inputs(*extents: Dim) -> bool:
    return any(_AT in name for name in dims.symbols_of(extents))


def _completed(inferred: TensorType, fallback: TensorType) -> TensorType:
    """`inferred`, with the extents of `fallback` where inference could not tell."""
    if inferred.dims is None or fallback.dims is None or inferred.rank != fallback.rank:
        return fallback.plain()
    pairs = zip(inferred.dims, fallback.dims, strict=True)
    shape = tuple(other if _is_unknown(dim) else dim for dim, other in pairs)
    content = inferred.content and tuple(None if _is_unknown(n) else n for n in inferred.content)
    return TensorType(fallback.dtype, shape, content)


def _is_unknown(dim: Dim | None) -> bool:
    return any(map(dims.is_provisional, dims.symbols_of([dim])))
