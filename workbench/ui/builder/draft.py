"""A module that may be unfinished: operands can be open, and nodes can fail to type-check."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from workbench.drawing.describe import operand_names
from workbench.ir import (
    Change,
    Constant,
    DType,
    Graph,
    GraphError,
    InputError,
    Module,
    Node,
    Op,
    Origin,
    Parameter,
    Ref,
    Result,
    Step,
    TensorType,
    Terminal,
    WorkbenchError,
    infer_types,
    postorder,
)
from workbench.ir.storing import CallStore

OPEN = Ref(-1)  # an operand that nothing feeds yet
# Told by identity from the unknown type that a sound node, such as a custom op, may have.
_NO_TYPE = TensorType(DType.unknown, None)


def operand_name(op: Op, position: int) -> str:
    names = operand_names(op)
    return names[position] if position < len(names) else f"operand {position + 1}"


def is_typed(node: Node) -> bool:
    """False for a node with a problem, and for all that follow from it."""
    return not node.types or node.types[0] is not _NO_TYPE


class Draft(Module):
    """Change it with `put` and `drop` inside a `step`, which infers types again at its end."""

    def __init__(self, graph: Graph | None = None) -> None:
        super().__init__(graph or Graph.from_nodes({}))
        self._original = graph
        self._finished: tuple[Step | None, Graph] | None = None
        self._before: dict[int, Node | None] | None = None

    @property
    def order(self) -> tuple[Node, ...]:
        roots = (*self.parameters, *self.results, *(self.nodes[id] for id in sorted(self.nodes)))
        return tuple(postorder(roots, self.sources))

    def sources(self, node: Node) -> list[Node]:
        return [self.nodes[ref.node] for ref in node.edges if ref != OPEN]

    def above(self, nodes: Iterable[Node]) -> set[Node]:
        """These nodes and all that they need."""
        return set(postorder(nodes, self.sources))

    def below(self, nodes: Iterable[Node]) -> set[Node]:
        """These nodes and all that need them."""
        return set(postorder(nodes, self.dependents))

    @contextmanager
    def step(self, description: str) -> Iterator[None]:
        """One thing to undo. Steps within it are part of it; if it raises, nothing has changed."""
        if self._before is not None:
            yield
            return
        before = self._before = {}
        try:
            yield
            self._infer_from(before)
        except BaseException:
            for id, node in before.items():
                self._put(id, node)
            raise
        finally:
            self._before = None
        changes = (Change(id, node, self.nodes.get(id)) for id, node in before.items())
        if real := tuple(change for change in changes if change.before is not change.after):
            self.steps[self.position :] = [Step("edit", description, changes=real)]
            self.position += 1

    def create(self, op: Op, inputs: Iterable[Ref] = (), name: str = "", scope: str = "") -> Node:
        id = self._new_id()
        name = name or f"{op.label}_{id}"
        origin = Origin(name, id, is_constant=isinstance(op, Constant))
        self._record(id, Node(id, op, tuple(inputs), (_NO_TYPE,), name, origin, scope=scope))
        self._infer(self.nodes[id])
        return self.nodes[id]

    def put(self, id: int, **fields: object) -> None:
        old = self.nodes[id]
        if any(getattr(old, name) != value for name, value in fields.items()):
            if "name" in fields:
                fields["origin"] = replace(old.origin, name=str(fields["name"]))
            self._record(id, replace(old, **fields))  # type: ignore[arg-type]

    def rewire(self, old: Ref, new: Ref, sparing: int | None = None) -> None:
        """Let the users of `old` read `new` instead."""
        for user in self.users(old):
            if user.id != sparing:
                self.put(user.id, inputs=tuple(new if ref == old else ref for ref in user.inputs))

    def drop(self, id: int) -> None:
        """Remove a node. Whatever read it is left open."""
        node = self.nodes[id]
        for ref in node.outputs:
            self.rewire(ref, OPEN)
        for follower in self.dependents(node):
            self.put(follower.id, after=tuple(other for other in follower.after if other != id))
        self._record(id, None)

    def problem(self, node: Node) -> str | None:
        """What is wrong with this node itself, as opposed to one before it."""
        if is_typed(node):
            return None
        outcome = self._outcome(node)
        return outcome if isinstance(outcome, str) else None

    @property
    def problems(self) -> dict[int, str]:
        found = ((id, self.problem(node)) for id, node in sorted(self.nodes.items()))
        return {id: problem for id, problem in found if problem}

    @property
    def ends(self) -> list[Node]:
        """The outputs. Until one is added, every op that nothing reads is an output."""
        work = (node for node in self.nodes.values() if not isinstance(node.op, Terminal))
        loose = sorted((node for node in work if not self.is_used(node)), key=lambda n: n.id)
        return list(self.results) or loose

    @property
    def needed(self) -> set[Node]:
        return self.above(
            [*self.ends, *(node for node in self.nodes.values() if node.op.keep_alive)]
        )

    @property
    def graph(self) -> Graph:
        """The nodes that the outputs need. It is the same object until the next change."""
        last = self.steps[self.position - 1] if self.position else None
        if last is None and self._original is not None:
            return self._original
        if self._finished is None or self._finished[0] is not last:
            self._finished = last, self._finish_graph()
        return self._finished[1]

    def part(self, nodes: Iterable[Node], outputs: Iterable[Node] = ()) -> Graph:
        """These nodes, which must hold all that they need, and `outputs`, as a graph."""
        table = {node.id: node for node in nodes}
        for id in sorted(table):
            if problem := self.problem(table[id]):
                raise GraphError(f"{table[id]} has an error: {problem}")
        table |= {node.id: node for node in outputs}
        return Graph.from_nodes(table, self.name, self.metadata, self._next_id)

    def _finish_graph(self) -> Graph:
        if not self.ends:
            raise GraphError("The graph has no output yet: add an op.")
        refs = [] if self.results else [ref for node in self.ends for ref in node.outputs]
        results = []
        for index, ref in enumerate(refs):
            id, name = self._next_id + index, f"output_{index}" if len(refs) > 1 else "output"
            results.append(Node(id, Result(), (ref,), (self.type_of(ref),), name, Origin(name, id)))
        return self.part(self.needed, results)

    def _record(self, id: int, node: Node | None) -> None:
        assert self._before is not None, "a draft changes only inside a step"
        self._before.setdefault(id, self.nodes.get(id))
        self._put(id, node)

    def _infer_from(self, changed: Iterable[int]) -> None:
        """Afresh: what was known of the old shapes must not outlive a change of input."""
        stale = set(changed)
        for id in [node.id for node in self.order]:
            if id in stale and self._infer(self.nodes[id]):
                stale.update(user.id for user in self.dependents(self.nodes[id]))

    def _infer(self, node: Node) -> bool:
        """Whether the node's types changed."""
        outcome = self._outcome(node)
        types = outcome if isinstance(outcome, tuple) else (_NO_TYPE,) * len(node.types)
        if types == node.types and isinstance(outcome, tuple) == is_typed(node):
            return False
        for lost in node.outputs[len(types) :]:
            self._open_users(lost)
        op = Parameter(types[0]) if isinstance(node.op, Parameter) else node.op
        self._record(node.id, replace(node, op=op, types=types))
        return True

    def _open_users(self, ref: Ref) -> None:
        users = self.users(ref)
        self.rewire(ref, OPEN)
        for later in self.below(self.nodes[user.id] for user in users):
            self._record(later.id, replace(later, types=(_NO_TYPE,) * len(later.types)))

    def _outcome(self, node: Node) -> tuple[TensorType, ...] | str | None:
        """The node's types, or its problem, or None if a node before it has one."""
        if missing := [
            operand_name(node.op, i) for i, ref in enumerate(node.inputs) if ref == OPEN
        ]:
            return f"nothing is connected to {', '.join(missing)}"
        if not all(is_typed(self.nodes[ref.node]) for ref in node.inputs):
            return None
        try:
            types = infer_types(node.op, self.input_types(node))
        except WorkbenchError as error:
            return str(error).partition("): ")[2] or str(error)  # the box shows the rest
        except Exception as error:  # an op need not expect every attribute that can be typed in
            return f"its attributes do not suit its operands ({error})"
        return CallStore(self._new_id).named(types, node.id)

    def find(self, key: int | str | Node) -> Node:
        """Like `node`, but a name must be unambiguous."""
        if isinstance(key, str):
            named = [node for node in self.nodes.values() if node.name == key]
            # An output often has the name of the node that it reads.
            named = [node for node in named if not isinstance(node.op, Result)] or named
            if len(named) > 1:
                ids = ", ".join(f"#{node.id}" for node in named[:6])
                raise InputError(f"Several nodes are named {key!r}; give an id: {ids}.")
            key = named[0] if named else key
        return self.own_node(key)
