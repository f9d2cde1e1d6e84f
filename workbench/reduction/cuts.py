"""A case with some of its nodes dropped."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from workbench.comparison.cutting import as_model, unused
from workbench.comparison.structure import tensor_name
from workbench.ir import (
    Constant,
    DType,
    Graph,
    Node,
    Origin,
    Parameter,
    Ref,
    Tensor,
    TensorType,
    Value,
    dims,
    postorder,
)
from workbench.ir.cutting import cut_values
from workbench.reduction.case import Case, Unit, unit_of


def keeping(case: Case, units: Collection[Unit], bridge: bool = False) -> Case:
    """Only `units`, fed with the recorded values of the others.

    With `bridge`, a dropped value is instead an earlier one of its type, where there is
    one. That keeps the two sides of a gap connected.
    """
    cut = Cut(case, units, bridge)
    return cut.as_case(cut.outputs())


def without_output(case: Case, name: str) -> Case:
    cut, graph = Cut(case, case.units), case.graph
    return cut.as_case({y.name: y.inputs[0] for y in graph.results if y.name != name})


def input_like(declared: TensorType, array: np.ndarray, name: str) -> Value:
    """Symbolic extents stay so, since an engine takes other paths for them."""
    shape = declared.dims if len(declared.dims or ()) == array.ndim else None
    pairs = zip(shape or array.shape, array.shape, strict=True)
    extents = tuple(dim if dims.symbol_name(dim) else extent for dim, extent in pairs)
    return Parameter(TensorType(DType.of(array.dtype), extents))(name=name)


def weight(tensor: Tensor, name: str) -> Value:
    """A constant that is saved as an initializer, with the name of the value that it stands for."""
    value = Constant(tensor)(name=name)
    value.call.origin = Origin(name, is_constant=True, tensors=((name,),))
    return value


class Cut:
    """One choice of units to keep, as a model or as the body of a control-flow op."""

    def __init__(self, case: Case, units: Collection[Unit], bridge: bool = False) -> None:
        self._case, self._graph = case, case.graph
        chosen = set(units)
        self._kept = [node for node in self._graph.order if unit_of(node) in chosen]
        chosen.add(None)
        self._dropped = {node.id for node in self._graph.order if unit_of(node) not in chosen}
        self._bridges: dict[Ref, Ref] = {}
        self._bridge = bridge

    def outputs(self) -> dict[str, Ref]:
        """The graph's own, and what no kept node reads. More would keep an engine from fusing."""
        graph, kept = self._graph, {node.id for node in self._kept}
        found = {y.name: y.inputs[0] for y in graph.results if y.inputs[0].node in kept}
        readers = [node for node in self._kept if not node.op.reads_shapes_only]
        taken = {*found.values(), *(self._bridged(ref) for node in readers for ref in node.inputs)}
        for node in self._kept:
            used = [ref for ref in node.outputs if graph.user_count(ref)] or node.outputs[:1]
            for ref in used:
                if ref not in taken and not self._only_gives_its_shape(ref, kept):
                    found[unused(tensor_name(node, ref.output), found)] = ref
        return found

    def as_case(self, outputs: Mapping[str, Ref]) -> Case:
        graph, recorded = self._graph, self._recorded(list(outputs.values()))
        own = {Ref(x.id): data for x, data in zip(graph.parameters, self._case.inputs, strict=True)}
        taken = {*outputs, *graph.input_names}
        fed: dict[Ref, tuple[Value, np.ndarray]] = {}

        def given(ref: Ref) -> Value | None:
            node = graph.nodes[ref.node]
            if ref in own:
                fed[ref] = node.op(name=node.name), own[ref]
            elif ref in recorded:
                taken.add(name := unused(tensor_name(node, ref.output), taken))
                if node.id in self._case.structure.static:
                    return weight(Tensor(recorded[ref]), name)
                fed[ref] = input_like(graph.type_of(ref), recorded[ref], name), recorded[ref]
            else:
                return _as_initializer(node)
            return fed[ref][0]

        values = cut_values(self._nodes(), list(outputs.values()), given, control_dependencies=True)
        inputs = [fed[ref] for ref in sorted(fed)]
        model = as_model(graph, [x for x, _ in inputs], values, list(outputs))
        return self._case.derive(model, [data for _, data in inputs])

    def as_body(self) -> Graph:
        """With the same inputs and outputs, which its op relies on. The cuts are constants."""
        graph = self._graph
        ends = [Ref(node.id) for node in graph.results]
        stand_ins = {Ref(x.id): x.op(name=x.name) for x in graph.parameters}
        parameters = list(stand_ins.values())
        for ref, array in self._recorded([y.inputs[0] for y in graph.results]).items():
            name = tensor_name(graph.nodes[ref.node], ref.output)
            stand_ins[ref] = weight(Tensor(array), name)
        values = cut_values(self._nodes(), ends, stand_ins.get)
        return as_model(graph, parameters, values, graph.output_names)

    def _recorded(self, ends: Sequence[Ref]) -> dict[Ref, np.ndarray]:
        read = [*ends, *(ref for node in self._kept for ref in node.inputs)]
        cuts = [ref for ref in dict.fromkeys(map(self._bridged, read)) if ref.node in self._dropped]
        arrays = (np.array(array, order="C") for array in self._case.values(cuts))
        return dict(zip(cuts, arrays, strict=True))

    def _nodes(self) -> dict[int, Node]:
        nodes = dict(self._graph.nodes)
        for node in (*self._kept, *self._graph.results):
            inputs = tuple(map(self._bridged, node.inputs))
            after = tuple(id for id in node.after if id not in self._dropped)
            nodes[node.id] = replace(node, inputs=inputs, after=after)
        return nodes

    def _only_gives_its_shape(self, ref: Ref, kept: Collection[int]) -> bool:
        users = self._graph.users(ref)
        return bool(users) and all(user.id in kept for user in users)

    def _bridged(self, ref: Ref) -> Ref:
        if (
            not self._bridge
            or ref.node not in self._dropped
            or ref.node in self._case.structure.static
        ):
            return ref
        if ref not in self._bridges:
            self._bridges[ref] = self._latest_like(ref)
        return self._bridges[ref]

    def _latest_like(self, ref: Ref) -> Ref:
        """The latest, since the most of the kept nodes lie behind it."""
        graph, wanted, static = (
            self._graph,
            self._graph.type_of(ref).plain(),
            self._case.structure.static,
        )

        def operands(at: Ref) -> list[Ref]:
            inputs = graph.nodes[at.node].inputs if at.node in self._dropped else ()
            return [x for x in inputs if x.node not in static]

        kept = (x for x in postorder([ref], operands) if x.node not in self._dropped)
        alike = (x for x in kept if graph.type_of(x).plain() == wanted)
        return max(alike, key=lambda x: self._case.structure.position[x.node], default=ref)


def _as_initializer(node: Node) -> Value | None:
    """A Constant node's data becomes a weight, which leaves only the nodes that compute."""
    source = node.origin.source
    if isinstance(node.op, Constant) and source and source.op_type == "Constant":
        return weight(node.op.tensor, tensor_name(node, 0))
    return None
