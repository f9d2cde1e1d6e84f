"""Turning loose calls into nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from workbench.ir import dims
from workbench.ir.dims import Dim
from workbench.ir.node import Node, Ref
from workbench.ir.op import Types
from workbench.ir.provenance import Origin
from workbench.ir.table import NodeTable, postorder
from workbench.ir.terminals import Constant, Parameter
from workbench.ir.types import TensorType
from workbench.ir.value import Call, StoredCall, Value


class CallStore:
    """Gives each call that it reaches one node. Calls already in `home` keep theirs."""

    def __init__(self, new_id: Callable[[], int], home: NodeTable | None = None) -> None:
        self._new_id, self._home = new_id, home
        self._ids: dict[Call, int] = {}
        self.renamed: dict[str, Dim] = {}  # provisional symbols -> their lasting names

    def id(self, call: Call) -> int:
        return (
            call.node.id
            if isinstance(call, StoredCall) and self._is_home(call)
            else self._ids[call]
        )

    def ref(self, value: Value) -> Ref:
        return Ref(self.id(value.call), value.index)

    def store(
        self, calls: Iterable[Call], origin: Origin | None = None, scope: str = ""
    ) -> Iterator[Node]:
        """The new nodes behind `calls`, inputs first. `origin` and `scope` fill in for them."""
        for call in postorder(self._new(calls), self._needs):
            id = self._ids[call] = self._new_id()
            name = call.name or f"{call.op.label}_{id}"
            types = self.named(call.types, id)
            yield Node(
                id,
                Parameter(types[0]) if isinstance(call.op, Parameter) else call.op,
                tuple(map(self.ref, call.inputs)),
                types,
                name,
                call.origin
                or origin
                or Origin(name, id, (), isinstance(call.op, Constant), location=call.location),
                tuple(map(self.id, call.after)),
                call.scope or scope,
            )

    def named(self, types: Types, id: int) -> tuple[TensorType, ...]:
        """Name unknown dims after their node, so that inference is repeatable."""
        shapes = (dim for t in types for dim in (*(t.dims or ()), *(t.content or ())))
        fresh = (
            s for dim in shapes if type(dim) is not int for s in sorted(dims.symbols_of([dim]))
        )
        for name in fresh:
            if dims.is_provisional(name) and name not in self.renamed:
                self.renamed[name] = dims.symbol(f"?{id}.{len(self.renamed)}")
        return tuple(t.substitute(self.renamed) for t in types) if self.renamed else tuple(types)

    def _is_home(self, call: Call) -> bool:
        return isinstance(call, StoredCall) and call.table is self._home

    def _new(self, calls: Iterable[Call]) -> list[Call]:
        return [call for call in calls if call not in self._ids and not self._is_home(call)]

    def _needs(self, call: Call) -> list[Call]:
        return self._new((*(x.call for x in call.inputs), *call.after))
