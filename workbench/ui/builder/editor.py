"""The edits that the builder offers. Each is one step to undo, or else changes nothing."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.ir import (
    Constant,
    DType,
    Graph,
    InputError,
    Node,
    Op,
    Parameter,
    Ref,
    Result,
    Step,
    Tensor,
    TensorType,
    Terminal,
    dims,
    suggest,
)
from workbench.ir.inference import operand_counts
from workbench.runtime.inputs import given_inputs
from workbench.ui.builder import catalog, fields
from workbench.ui.builder.cutting import Cut, fitting_inputs
from workbench.ui.builder.draft import OPEN, Draft, is_typed, operand_name
from workbench.ui.builder.fields import Fill

# A node by id or name, or one of its outputs as (node, index).
Key = int | str | Node
Source = Key | tuple[Key, int]

_DEFAULT_SHAPE = (1, 8)


class Editor:
    """`fills` tells how the constants that were made here came about."""

    def __init__(self, graph: Graph | None, inputs: Any = None) -> None:
        self.draft = Draft(graph)
        self.fills: dict[Tensor, Fill] = {}
        given = {}
        if inputs is not None:
            if graph is None:
                raise InputError("`inputs` are for a graph, and none was given.")
            given = dict(zip(graph.input_names, given_inputs(graph, inputs), strict=True))
        # By the cut that recorded them, so that undoing the cut takes them away too.
        self._inputs: dict[Step | None, dict[str, np.ndarray]] = {None: given}

    @property
    def last_cut(self) -> Step | None:
        done = reversed(self.draft.steps[: self.draft.position])
        return next((step for step in done if step in self._inputs), None)

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """The arrays that were given, with the values that reached each cut."""
        return self._inputs[self.last_cut]

    @inputs.setter
    def inputs(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._inputs[self.last_cut] = dict(arrays)

    def suitable_inputs(self) -> dict[str, np.ndarray]:
        """Of `inputs`, all that the graph takes, or else none."""
        own = fitting_inputs(self.draft.graph, self.inputs)
        return own if len(own) == len(self.draft.graph.parameters) else {}

    def keep_only(self, cut: Cut) -> None:
        earlier = self.inputs
        recorded = cut.recorded_inputs(earlier) if earlier else {}
        self._replace_all(cut.graph, "Cut out the selection")
        others = {name: x for name, x in earlier.items() if name not in cut.graph.input_names}
        self._inputs[self.draft.steps[-1]] = others | recorded

    def add(
        self, op: str | Op, operands: Sequence[Source], name: str, attributes: Mapping[str, Any]
    ) -> Node:
        """Operands that are not given stay open."""
        refs = [self.ref(source) for source in operands]
        if isinstance(op, str):
            op = _make_op(catalog.op_class(op), self._type(refs[0]) if refs else None, attributes)
        elif attributes:
            op = _changed_op(op, attributes)
        refs += [OPEN] * (_fewest_operands(op) - len(refs))
        scope = self.draft.nodes[refs[0].node].scope if operands else ""
        with self.draft.step(f"Add {op.label}"):
            return self.draft.create(op, refs, name, scope)

    def add_after(self, op: str, earlier: Node | None, insert: bool) -> Node:
        """As the palette does. With `insert`, or before an output, it takes over the users."""
        if earlier is not None and isinstance(earlier.op, Result):
            earlier = self.draft.nodes.get(earlier.inputs[0].node)
        takes_operands = operand_counts(catalog.op_class(op))[1] != 0
        if earlier is None or not takes_operands:
            return self.add(op, [], "", {})
        users = self.draft.users(Ref(earlier.id))
        with self.draft.step(f"Add {op}"):
            node = self.add(op, [earlier], "", {})
            if insert or all(isinstance(user.op, Result) for user in users):
                self.draft.rewire(Ref(earlier.id), Ref(node.id), sparing=node.id)
        return node

    def add_input(self, name: str, dtype: Any, shape: Any = _DEFAULT_SHAPE) -> Node:
        op = Parameter(TensorType(DType.of(dtype), fields.read_shape(shape)))
        with self.draft.step("Add an input"):
            return self.draft.create(op, name=self._terminal_name(Parameter, name, "x"))

    def add_output(self, source: Source | None, name: str) -> Node:
        refs = [OPEN if source is None else self.ref(source)]
        with self.draft.step("Add an output"):
            return self.draft.create(Result(), refs, self._terminal_name(Result, name, "y"))

    def add_constant(
        self, values: Any, dtype: Any = None, shape: Any = None, name: str = ""
    ) -> Node:
        tensor = self._tensor(values, dtype and DType.of(dtype), shape)
        with self.draft.step("Add a constant"):
            return self.draft.create(Constant(tensor), name=name)

    def connect(self, source: Source, target: Key, operand: int | str | None = None) -> None:
        """With no `operand`, it is the only one that `free_operands` offers."""
        ref, node = self.ref(source), self.draft.find(target)
        if self.draft.nodes[ref.node] in self.draft.below([node]):
            raise InputError(
                f"{self.draft.nodes[ref.node]} needs {node}, so this would be a cycle."
            )
        if operand is None and len(choices := self.free_operands(node)) != 1:
            names = ", ".join(operand_name(node.op, position) for position in choices)
            raise InputError(
                f"Say which operand of {node}: {names}." if names else f"{node} takes no operands."
            )
        with self.draft.step(f"Connect {node.name}"):
            self._set_operand(
                node, choices[0] if operand is None else _position(node, operand), ref
            )

    def free_operands(self, node: Node) -> list[int]:
        """Where a new edge may go: the first open operand, or else any."""
        return (
            [node.inputs.index(OPEN)] if OPEN in node.inputs else list(range(operand_slots(node)))
        )

    def disconnect(self, target: Key, operand: int | str) -> None:
        node = self.draft.find(target)
        with self.draft.step(f"Disconnect {node.name}"):
            self._set_operand(node, _position(node, operand), OPEN)

    def type_operand(self, node: Node, position: int, text: str) -> None:
        """From an operand's field: nothing, a node as the form names it, or numbers."""
        names = {each.name for each in self.draft.nodes.values()}
        match = re.fullmatch(r"(.*?)(?: ?#(\d+))?(?:\[(\d+)\])?", text.strip(), re.DOTALL)
        if not text.strip():
            self.disconnect(node, position)
        elif text in names:
            self.connect(text, node, position)
        elif match and (match[2] or match[1][:1].isalpha() or match[1] in names):
            self.connect(
                (int(match[2]) if match[2] else match[1], int(match[3] or 0)), node, position
            )
        else:
            data = fields.read_literal(text, operand_name(node.op, position))
            self._feed_constants(node, {position: data})

    def fill(self, target: Key, operand: int | str | None = None) -> None:
        """Give one operand, or all that are open, a new constant of a shape that suits."""
        node = self.draft.find(target)
        inputs = list(node.inputs)
        if operand is not None:
            position = _position(node, operand)
            inputs[position : position + 1] = [OPEN]
        types = [None if ref == OPEN else self.draft.type_of(ref) for ref in inputs]
        guesses = catalog.guess_operands(node.op, types, seed=len(self.fills))
        self._feed_constants(node, guesses if operand is None else {position: guesses[position]})

    def edit(self, key: Key, changes: Mapping[str, Any]) -> None:
        """Set `name`, `op` or attributes; or `dtype` and `shape`, and a constant's `values`."""
        node, rest = self.draft.find(key), dict(changes)
        with self.draft.step(f"Set {', '.join(changes)} of {node.name}"):
            if "name" in rest:
                self._rename(node, str(rest.pop("name")))
            if "op" in rest and not isinstance(node.op, Terminal):
                self._change_kind(node, catalog.op_class(rest.pop("op")))
                node = self.draft.nodes[node.id]
            if rest and isinstance(node.op, Parameter):
                self._retype_input(node, **_only(rest, node, "dtype", "shape"))
            elif rest and isinstance(node.op, Constant):
                self._refill(node, node.op.tensor, **_only(rest, node, "dtype", "shape", "values"))
            elif rest:
                self.draft.put(node.id, op=_changed_op(node.op, rest))

    def delete(self, keys: Iterable[Key]) -> None:
        """The users of a node read its first operand instead, if that has the same type."""
        doomed = {self.draft.find(key).id for key in keys}
        ids = [node.id for node in self.draft.order if node.id in doomed]
        what = self.draft.nodes[ids[0]].name if len(ids) == 1 else f"{len(ids)} nodes"
        with self.draft.step(f"Delete {what}"):
            for node in filter(None, map(self.draft.nodes.get, ids)):
                if self._can_bypass(node):
                    self.draft.rewire(Ref(node.id), node.inputs[0])
                self.draft.drop(node.id)
                self._drop_unused_constants(node.inputs)

    def ref(self, source: Source) -> Ref:
        key, index = source if isinstance(source, tuple) else (source, 0)
        node = self.draft.find(key)
        if isinstance(node.op, Result):
            raise InputError(f"{node.name!r} is an output; connect the node that it reads.")
        if not 0 <= index < len(node.types):
            raise InputError(f"{node} has no output {index}.")
        return Ref(node.id, index)

    def _replace_all(self, graph: Graph, description: str) -> None:
        with self.draft.step(description):
            for node in reversed(self.draft.order):
                self.draft.drop(node.id)
            ids: dict[int, int] = {}
            # Inputs and outputs stand in the order of their ids.
            inner = (node for node in graph.order if not isinstance(node.op, Result))
            for node in (*inner, *graph.results):
                inputs = (Ref(ids[ref.node], ref.output) for ref in node.inputs)
                ids[node.id] = self.draft.create(node.op, inputs, node.name, node.scope).id
                self.draft.put(ids[node.id], after=tuple(ids[id] for id in node.after))

    def _type(self, ref: Ref) -> TensorType | None:
        is_known = ref != OPEN and is_typed(self.draft.nodes[ref.node])
        return self.draft.type_of(ref) if is_known else None

    def _can_bypass(self, node: Node) -> bool:
        if not node.inputs or node.inputs[0] == OPEN or len(node.types) != 1:
            return False
        return not is_typed(node) or self.draft.type_of(node.inputs[0]).plain() == node.type.plain()

    def _set_operand(self, node: Node, position: int, ref: Ref) -> None:
        inputs = list(self.draft.nodes[node.id].inputs)
        inputs[position : position + 1] = [ref]
        while len(inputs) > _fewest_operands(node.op) and inputs[-1] == OPEN:
            inputs.pop()
        self.draft.put(node.id, inputs=tuple(inputs))

    def _feed_constants(self, node: Node, data: Mapping[int, Any]) -> None:
        beside = [type for ref in node.inputs if (type := self._type(ref))]
        with self.draft.step(f"Give {node.name} constants"):
            for position, values in data.items():
                if isinstance(values, Fill):
                    tensor = self._filled(values)
                else:
                    # Shapes and indices stay integers, whatever they stand beside.
                    follows = node.op.uniform_operands or isinstance(values, float)
                    tensor = fields.literal_tensor(values, None, beside if follows else ())
                name = f"{node.name}.{operand_name(node.op, position).replace(' ', '_')}"
                constant = self.draft.create(Constant(tensor), name=name, scope=node.scope)
                self._set_operand(node, position, Ref(constant.id))
            self._drop_unused_constants(node.inputs[p] for p in data if p < len(node.inputs))

    def _drop_unused_constants(self, refs: Iterable[Ref]) -> None:
        for node in filter(None, (self.draft.nodes.get(ref.node) for ref in refs)):
            if isinstance(node.op, Constant) and not self.draft.is_used(node):
                self.draft.drop(node.id)

    def _rename(self, node: Node, name: str) -> None:
        if not name.strip():
            raise InputError("A node needs a name.")
        if isinstance(node.op, Parameter | Result) and name != node.name:
            self._terminal_name(type(node.op), name, "")
        self.draft.put(node.id, name=name)

    def _terminal_name(self, kind: type[Op], name: str, stem: str) -> str:
        """Callers find inputs and outputs by name, so those must differ."""
        taken = {node.name for node in self.draft.nodes.values() if isinstance(node.op, kind)}
        if name in taken:
            raise InputError(f"There is already an {kind.family} named {name!r}.")
        numbered = (f"{stem}{number if number > 1 else ''}" for number in itertools.count(1))
        return name or next(each for each in numbered if each not in taken)

    def _change_kind(self, node: Node, kind: type[Op]) -> None:
        """Attributes of the same name and type carry over, and so do the operands that fit."""
        old = {field.name: field.type for field in dataclasses.fields(node.op)}
        shared = [
            field.name for field in dataclasses.fields(kind) if old.get(field.name) == field.type
        ]
        kept = {name: value for name, value in node.op.stated_attributes.items() if name in shared}
        op = _make_op(kind, self._type(node.inputs[0]) if node.inputs else None, kept)
        fewest, most = operand_counts(kind)
        inputs = (*node.inputs, *[OPEN] * (fewest - len(node.inputs)))[:most]
        self.draft.put(node.id, op=op, inputs=inputs)
        if self.draft.nodes[node.id].name == f"{node.op.label}_{node.id}":
            self.draft.put(node.id, name=f"{op.label}_{node.id}")

    def _retype_input(self, node: Node, **changes: Any) -> None:
        """As with `shapes=` of `load`, a symbol that this fixes is fixed in all inputs."""
        old = node.type
        shape = fields.read_shape(changes["shape"]) if "shape" in changes else old.dims
        self.draft.put(
            node.id, op=Parameter(TensorType(DType.of(changes.get("dtype", old.dtype)), shape))
        )
        if old.dims is not None and shape is not None and len(old.dims) == len(shape):
            pairs = zip(map(dims.symbol_name, old.dims), shape, strict=True)
            binding = {name: extent for name, extent in pairs if name and isinstance(extent, int)}
            for other in self.draft.parameters:
                if other.id != node.id:
                    self.draft.put(other.id, op=Parameter(other.type.substitute(binding)))

    def _refill(self, node: Node, old: Tensor, **changes: Any) -> None:
        fill = self.fills.get(old)
        values = changes.get("values", fill.kind if fill else old.array)
        dtype = DType.of(changes.get("dtype", old.type.dtype))
        keeps_shape = isinstance(values, str) and values.strip() in fields.FILLS
        shape = changes.get("shape", old.type.dims if keeps_shape else None)
        self.draft.put(node.id, op=Constant(self._tensor(values, dtype, shape)))

    def _tensor(self, values: Any, dtype: DType | None, shape: Any) -> Tensor:
        """`values` is one of `FILLS`, numbers, or their text. Numbers are reshaped or repeated."""
        extents: Any = None if shape is None else fields.read_shape(shape)
        if isinstance(values, str) and values.strip() in fields.FILLS:
            return self._filled(
                Fill(values.strip(), extents or (), dtype or DType.f32, len(self.fills))
            )
        data = fields.read_literal(values, "A constant") if isinstance(values, str) else values
        tensor = fields.literal_tensor(data, dtype)
        return tensor if extents is None else fields.reshaped(tensor, extents)

    def _filled(self, fill: Fill) -> Tensor:
        tensor = fill.tensor
        self.fills[tensor] = fill
        return tensor


def operand_slots(node: Node) -> int:
    """The operands that a node has, and one more if it can take one."""
    most = operand_counts(type(node.op))[1]
    can_grow = OPEN not in node.inputs and (most is None or len(node.inputs) < most)
    return len(node.inputs) + can_grow


def _fewest_operands(op: Op) -> int:
    """An op that takes any number still shows one, to connect to."""
    fewest, most = operand_counts(type(op))
    return max(fewest, 1) if most is None else fewest


def _position(node: Node, operand: int | str) -> int:
    names = [operand_name(node.op, position) for position in range(operand_slots(node))]
    if operand in names or operand in range(len(names)):
        return names.index(operand) if isinstance(operand, str) else operand
    raise InputError(f"{node} has no operand {operand!r}. {suggest(str(operand), names)}")


def _only(changes: dict[str, Any], node: Node, *known: str) -> dict[str, Any]:
    for name in changes.keys() - set(known):
        raise InputError(f"{node} has no field {name!r}. {suggest(name, known)}")
    return changes


def _make_op(kind: type[Op], operand: TensorType | None, given: Mapping[str, Any]) -> Op:
    return kind(**catalog.first_attributes(kind, operand) | _attributes(kind, given))


def _changed_op(op: Op, given: Mapping[str, Any]) -> Op:
    return dataclasses.replace(op, **_attributes(type(op), given))


def _attributes(kind: type[Op], given: Mapping[str, Any]) -> dict[str, Any]:
    for name in given.keys() - set(kind.attribute_names):
        hint = suggest(name, kind.attribute_names)
        raise InputError(f"{kind.__name__} has no attribute {name!r}. {hint}")
    return {name: fields.read_attribute(kind, name, value) for name, value in given.items()}
