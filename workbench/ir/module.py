"""The mutable table that passes and the builder work on, with its journal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from workbench.common.errors import GraphError, InputError
from workbench.common.wording import plural
from workbench.ir import dims
from workbench.ir.graph import Graph
from workbench.ir.inference import infer_types, sharpened
from workbench.ir.journal import Change, Step
from workbench.ir.node import CONTROL, Node, Ref
from workbench.ir.op import Types
from workbench.ir.provenance import Origin, with_tensor_names
from workbench.ir.storing import CallStore
from workbench.ir.table import NodeTable, index_uses
from workbench.ir.terminals import Parameter
from workbench.ir.types import TensorType
from workbench.ir.value import Call, StoredCall, Value

REFINE_TYPES = ("refine_types", "Sharper types spread to the nodes that use them.")


class Module(NodeTable):
    """A graph under edit. It stands after `position` of its `steps`; only `edit` adds one."""

    def __init__(self, graph: Graph, steps: Sequence[Step] = ()) -> None:
        """Start at `graph`. Any `steps` that lead on from it are ready to redo."""
        self.nodes: dict[int, Node] = dict(graph.nodes)
        self._uses = index_uses(self.nodes.values())
        self.name, self.metadata = graph.name, dict(graph.metadata)
        self.steps = list(steps)
        self.position = 0
        self.pass_name = ""  # stamped on new steps
        self.has_stale_types = False
        self._settled: tuple[Step | None, tuple[Node, ...]] | None = None
        used = (change.id + 1 for step in steps for change in step.changes)
        self._next_id = max(graph.next_id, max(used, default=0))

    @property
    def settled_order(self) -> tuple[Node, ...]:
        """`order` as of the last finished step, kept until the next. Not for use inside an edit."""
        last = self.steps[self.position - 1] if self.position else None
        if self._settled is None or self._settled[0] is not last:
            self._settled = last, self.order
        return self._settled[1]

    def snapshot(self) -> Graph:
        return Graph.from_nodes(self.nodes, self.name, self.metadata, self._next_id)

    @contextmanager
    def edit(self, rule: str, description: str = "", location: str = "") -> Iterator[Edit]:
        """Make one step. If the block raises or is interrupted, the module is left as it was."""
        edit = Edit(self, rule)
        try:
            yield edit
            changes = edit._finish()
        except BaseException:
            edit._roll_back()
            raise
        if changes:
            edit.step = Step(
                rule, description, self.pass_name, location, self.position, changes, edit.replaced
            )
            self.steps[self.position :] = [edit.step]  # editing the past drops the redo tail
            self.position += 1

    def seek(self, position: int) -> None:
        """Undo or redo until `position` steps have been made."""
        if not 0 <= position <= len(self.steps):
            steps = plural(len(self.steps), "step")
            raise InputError(f"Step {position} is out of range: the journal has {steps}.")
        while self.position != position:
            self._cross_step(forward=self.position < position)

    def undo(self) -> None:
        self.seek(max(self.position - 1, 0))

    def redo(self) -> None:
        self.seek(min(self.position + 1, len(self.steps)))

    def refine_types(self) -> None:
        """Spread the sharper types that replacements brought, in one sweep and one step."""
        with self.edit(*REFINE_TYPES) as edit:
            for node in self.order:
                edit.reinfer(node.id)
        self.has_stale_types = False

    def _cross_step(self, forward: bool) -> None:
        """Redo or undo one step: wholly or, if interrupted, not at all."""
        start = self.position
        changes = self.steps[start if forward else start - 1].changes
        try:
            for id, before, after in changes:
                self._put(id, after if forward else before)
            self.position = start + (1 if forward else -1)
        except BaseException:
            for id, before, after in changes:
                self._put(id, before if forward else after)
            self._uses = index_uses(self.nodes.values())  # a `_put` may have been cut short
            self.position = start
            raise

    def _new_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def _put(self, id: int, node: Node | None) -> None:
        old = self.nodes.pop(id, None)
        had, has = set(old.edges if old else ()), set(node.edges if node else ())
        for ref in had - has:
            users = self._uses.get(ref, set())
            users.discard(id)
            if not users:
                self._uses.pop(ref, None)
        if node:
            self.nodes[id] = node
        for ref in has - had:
            self._uses.setdefault(ref, set()).add(id)


class Edit:
    """The changes of one step. Each shows in the module at once; dead nodes go at the end.

    New nodes derive from every node that the step removes, and from any given to `derive_from`.
    """

    def __init__(self, module: Module, rule: str) -> None:
        self.module, self._rule = module, rule
        self.step: Step | None = None  # set after the block, unless nothing changed
        self.replaced: tuple[tuple[Ref, Ref], ...] = ()
        self._store = CallStore(module._new_id, module)
        self._before: dict[int, Node | None] = {}
        self._maybe_dead: list[int] = []
        self._parents: dict[Origin, None] = {}
        self._pending_origin = Origin(rule)
        self._tensor_names: list[tuple[Ref, tuple[str, ...]]] = []  # that new values take over

    def add(self, item: Value | Call, scope: str = "") -> Node:
        """Store a loose call and the loose calls behind it. They stay even if nothing uses them."""
        call = item.call if isinstance(item, Value) else item
        for node in self._store.store([call], self._pending_origin, scope):
            self._put(node.id, node)
        return self.module.nodes[self._store.id(call)]

    def ref(self, value: Value, scope: str = "") -> Ref:
        """Where `value` is in the module, adding it if it is loose."""
        return Ref(self.add(value, scope).id, value.index)

    def replace(self, old: Value, new: Value) -> None:
        """Move every user of `old` to `new`, which may itself be built on `old`."""
        if new == old:
            return
        if not old.type.is_compatible(new.type):
            raise GraphError(f"{old.node} gives {old.type}, so {new.type} cannot replace it.")
        old_ref = old.ref
        users = self.module.users(old_ref)
        for was, now in zip(old.type.dims or (), new.type.dims or (), strict=False):
            if (name := dims.symbol_name(now)) and dims.is_provisional(name):
                self._store.renamed.setdefault(name, was)
        first_new_id = self.module._next_id
        ref = self.ref(new, old.node.scope)
        successor = self.module.nodes[ref.node]
        if isinstance(successor.op, Parameter) and ref.node >= first_new_id:
            raise GraphError(f"{successor.name!r} is not a parameter of this graph.")
        if ref.node >= first_new_id and not new.name and not self._builds_on(old, first_new_id):
            self.update(ref.node, name=old.name)
        if names := old.node.origin.tensor_names(old.index):
            self._tensor_names.append((ref, names))
        for user in users:
            if user.id != ref.node:
                inputs = tuple(ref if r == old_ref else r for r in user.inputs)
                self._put(user.id, replace(user, inputs=inputs))
        self._move_control_edges(old.node, ref.node, first_new_id)
        self.replaced += ((old_ref, ref),)
        self._maybe_dead += [old.node.id, ref.node]
        self.derive_from(old.node)
        if self.module.type_of(ref).with_layout(None) != old.type.with_layout(None):
            self.module.has_stale_types = True

    def update(self, id: int, **fields: Any) -> Node:
        """Change fields of a node in place. A new op or new inputs have their types inferred."""
        old = self.module.nodes[id]
        if "inputs" in fields:
            fields["inputs"] = tuple(
                self.ref(x, old.scope) if isinstance(x, Value) else x for x in fields["inputs"]
            )
        self._put(id, replace(old, **fields))
        if {"inputs", "after"} & fields.keys():
            self._maybe_dead += [ref.node for ref in old.edges]
            self.derive_from(old)
        if {"op", "inputs"} & fields.keys() and "types" not in fields and self.reinfer(id):
            self.module.has_stale_types = True
        return self.module.nodes[id]

    def reinfer(self, id: int) -> bool:
        """Infer a node's types again, and say whether they changed."""
        node = self.module.nodes[id]
        types = infer_types(node.op, self.module.input_types(node), node.name)
        if len(types) == len(node.types):
            types = sharpened(node.types, types)
        if types == node.types:
            return False
        self._put(id, replace(node, types=self.named_types(types, id)))
        return True

    def named_types(self, types: Types, id: int) -> tuple[TensorType, ...]:
        """`types` with their unknown dims named after node `id`."""
        return self._store.named(types, id)

    def remove(self, id: int) -> None:
        """Remove an unused node, and at the end whatever only it used."""
        node = self.module.nodes[id]
        if self.module.is_used(node):
            raise GraphError(
                f"{node} cannot be removed: {self.module.dependents(node)[0]} uses it."
            )
        self._put(id, None)
        self._maybe_dead += [ref.node for ref in node.edges]
        self.derive_from(node)

    def derive_from(self, *nodes: Node | StoredCall) -> None:
        self._parents.update((node.origin, None) for node in nodes if node.origin)

    def merge_origins(self, id: int, others: Iterable[Node]) -> None:
        """Record that a node now also stands for `others`."""
        own = self.module.nodes[id].origin
        parents = (own, *(node.origin for node in others))
        merged = Origin(self._rule, parents=parents, source=own.source, tensors=own.tensors)
        self.update(id, origin=merged)

    def _builds_on(self, old: Value, first_new_id: int) -> bool:
        return any(user.id >= first_new_id for user in self.module.users(old.ref))

    def _move_control_edges(self, old: Node, successor: int, first_new_id: int) -> None:
        if successor == old.id:
            return
        if old.after and successor >= first_new_id:
            waits = (*self.module.nodes[successor].after, *old.after)
            self.update(successor, after=tuple(dict.fromkeys(waits)))
        # An older successor may run before what `old` waited for, so its new users wait instead.
        elif old.after:
            for user in self.module.dependents(self.module.nodes[successor]):
                was = self._before.get(user.id)
                if was and any(ref.node == old.id for ref in was.inputs):
                    self.update(user.id, after=tuple(dict.fromkeys((*user.after, *old.after))))
        for follower in self.module.users(Ref(old.id, CONTROL)):
            waits = tuple(successor if id == old.id else id for id in (*follower.after, *old.after))
            self.update(
                follower.id, after=tuple(i for i in dict.fromkeys(waits) if i != follower.id)
            )

    def _put(self, id: int, node: Node | None) -> None:
        self._before.setdefault(id, self.module.nodes.get(id))
        self.module._put(id, node)

    def _finish(self) -> tuple[Change, ...]:
        nodes = self.module.nodes
        while self._maybe_dead:
            node = nodes.get(self._maybe_dead.pop())
            if node and not node.op.keep_alive and not self.module.is_used(node):
                self.remove(node.id)
        self._parents.pop(self._pending_origin, None)
        origin = Origin(self._rule, parents=tuple(self._parents))
        for id in self._before:
            if (node := nodes.get(id)) and node.origin is self._pending_origin:
                # A node that replaces nothing is a source in its own right.
                nodes[id] = replace(
                    node, origin=origin if origin.parents else Origin(node.name, id)
                )
        for (id, output), names in self._tensor_names:
            if (node := nodes.get(id)) and self._is_new(node):
                nodes[id] = replace(node, origin=with_tensor_names(node.origin, output, names))
        changes = (Change(id, before, nodes.get(id)) for id, before in self._before.items())
        return tuple(change for change in changes if change.before is not change.after)

    def _is_new(self, node: Node) -> bool:
        return node.id in self._before and self._before[node.id] is None and not node.origin.source

    def _roll_back(self) -> None:
        for id, before in self._before.items():
            self.module._put(id, before)
