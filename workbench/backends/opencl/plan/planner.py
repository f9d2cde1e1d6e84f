"""From a graph and concrete inputs to a list of kernels. Nothing here touches the device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench.backends.opencl.codegen.epilogue import Epilogue
from workbench.backends.opencl.codegen.sizes import DynamicSize
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.lowered_ops import FusedKernel
from workbench.backends.opencl.plan.candidates import Site
from workbench.backends.opencl.plan.concat_elision import find_parts, place_of
from workbench.backends.opencl.plan.kernel import Assembled, Kernel, as_kernels
from workbench.backends.opencl.plan.lowering_cache import LoweringCache
from workbench.backends.opencl.plan.selection import Selection, Selector
from workbench.backends.opencl.plan.shape_arithmetic import find_shape_arithmetic
from workbench.backends.opencl.plan.views import VIEWS
from workbench.ir import (
    Constant,
    Cost,
    FusedOp,
    Graph,
    GraphError,
    Node,
    Op,
    Parameter,
    Ref,
    Result,
    RunError,
    Tensor,
    TensorType,
    UnsupportedError,
    evaluate_node,
    infer_types,
)

_LONGEST_STRUCTURAL_AXIS = 2  # an axis that broadcasts, or holds a pair, shapes a kernel's text


@dataclass
class Plan:
    """How one graph runs on inputs of one set of shapes."""

    graph: Graph
    inputs: list[TensorView] = field(default_factory=list)
    outputs: list[TensorView] = field(default_factory=list)
    """Each is known already, or is dense and alone in its storage."""
    kernels: list[Kernel] = field(default_factory=list)
    values: dict[Ref, TensorView] = field(default_factory=dict)
    types: dict[Ref, TensorType] = field(default_factory=dict)
    costs: dict[int, Cost] = field(default_factory=dict)
    """By node id; filled in by the first run with counters."""


class _Value(NamedTuple):
    view: TensorView
    type: TensorType
    """With concrete extents, and with its content if that is known."""
    folded: tuple[Node, ...] = ()
    """The nodes since the last kernel, which only changed the view."""


class _Planned(NamedTuple):
    operands: list[_Value]
    outputs: list[_Value]
    kernels: list[Kernel]


class Planner:
    """Makes the plans of one graph, all of whose nodes the device supports.

    A node whose operands are as in the plan before is not planned again. When only a cache of
    keys has grown, that is most of them.
    """

    def __init__(self, graph: Graph, selector: Selector) -> None:
        self.graph, self.selector = graph, selector
        arithmetic = find_shape_arithmetic(graph)
        self.host_inputs = [
            position
            for position, node in enumerate(graph.parameters)
            if Ref(node.id) in arithmetic.needed
        ]
        """The inputs whose contents, and not only whose shapes, a plan depends on."""
        self._arithmetic = arithmetic.nodes
        self._parts = find_parts(graph, selector)
        self._expansions: dict[int, Planner] = {}
        self._latest: dict[int, _Planned] = {}
        self._allocated: dict[Ref, TensorView] = {}
        # Of the latest plan, whose layers mostly repeat each other.
        self._inferred: dict[tuple[Op, tuple[TensorType, ...]], Sequence[TensorType]] = {}
        self._repeats = LoweringCache(selector)

    def plan(self, shapes: Sequence[tuple[int, ...]], contents: Mapping[int, np.ndarray]) -> Plan:
        """`contents` has the array of each of `host_inputs`."""
        plan, inputs = Plan(self.graph), []
        for position, (node, shape) in enumerate(zip(self.graph.parameters, shapes, strict=True)):
            if position in contents:
                inputs.append(self._known(np.array(contents[position]), node.type))
            else:
                view = self._allocate(Ref(node.id), shape)
                inputs.append(_Value(view, TensorType(node.type.dtype, tuple(shape))))
        values = self._walk(inputs, plan.kernels, owner=None)
        plan.inputs = [value.view for value in inputs]
        plan.values = {ref: value.view for ref, value in values.items()}
        plan.types = {ref: value.type for ref, value in values.items()}
        taken = {view.storage for view in plan.inputs}
        for node in self.graph.results:
            plan.outputs.append(self._output(node, values[Ref(node.id)], taken, plan.kernels))
        counts: Counter[int] = Counter()
        for kernel in plan.kernels:
            kernel.ordinal = counts[kernel.node.id]
            counts[kernel.node.id] += 1
        return plan

    def _walk(
        self, inputs: Sequence[_Value], kernels: list[Kernel], owner: Node | None
    ) -> dict[Ref, _Value]:
        """Plan every node. In a decomposition, the kernels are put down to its `owner`."""
        values = {Ref(node.id): x for node, x in zip(self.graph.parameters, inputs, strict=True)}
        self._inferred, self._repeats = {}, LoweringCache(self.selector)
        for node in self.graph.order:
            if isinstance(node.op, Parameter):
                continue
            operands = [values[ref] for ref in node.inputs]
            planned = self._latest.get(node.id)
            if planned is None or planned.operands != operands or node.op.effectful:
                planned = self._latest[node.id] = self._planned(node, operands, owner or node)
            kernels += planned.kernels
            values.update(zip(node.outputs, planned.outputs, strict=True))
        return values

    def _planned(self, node: Node, operands: list[_Value], owner: Node) -> _Planned:
        kernels: list[Kernel] = []
        if isinstance(node.op, Result):
            outputs = operands
        elif isinstance(node.op, Constant):
            outputs = [self._constant(node.op.tensor)]
        elif node.id in self._arithmetic:
            outputs = self._evaluated(node, operands)
            before = self._latest.get(node.id)
            if before and all(x.type.integers is not None for x in outputs):
                pairs = zip(before.outputs, outputs, strict=True)
                outputs = [old if old.type == new.type else new for old, new in pairs]
        else:
            outputs = self._computed(node, operands, kernels, owner)
        return _Planned(operands, outputs, kernels)

    def _allocate(self, ref: Ref, shape: tuple[int, ...]) -> TensorView:
        view, declared = self._allocated.get(ref), self.graph.type_of(ref)
        if view is None or view.shape != shape:
            marked = self._marked(shape, declared)
            view = TensorView.allocate(declared.dtype, marked, declared.layout)
            self._allocated[ref] = view
        return view

    def _computed(
        self, node: Node, operands: list[_Value], kernels: list[Kernel], owner: Node
    ) -> list[_Value]:
        types = self._concrete_types(node, [x.type for x in operands])
        pairs = zip(node.outputs, types, strict=True)
        outputs = [self._allocate(ref, type.static_shape) for ref, type in pairs]
        folded = tuple(dict.fromkeys(each for x in operands for each in x.folded))
        if all(output.size == 0 for output in outputs):
            return list(map(_Value, outputs, types))
        if type(node.op) in VIEWS:
            return self._viewed(node, operands, outputs, types, kernels, owner)
        outputs[0] = place_of(node, outputs[0], self._parts, self._allocate)
        selection, launches = self._select(node, [x.view for x in operands], outputs, owner)
        if selection.choice is None:
            return self._expanded(node, operands, selection, kernels, owner)
        kernels += as_kernels(launches, owner, folded, selection)
        folded = () if launches else (*folded, owner)
        return [_Value(view, type, folded) for view, type in zip(outputs, types, strict=True)]

    def _concrete_types(self, node: Node, inputs: list[TensorType]) -> Sequence[TensorType]:
        declared = self.graph.input_types(node)
        is_settled = all(t.is_static for t in node.types) and all(
            (now.dims, now.content) == (was.dims, was.content)
            for now, was in zip(inputs, declared, strict=True)
        )
        problem = node.op, tuple(inputs)
        try:
            known = node.types if is_settled else self._inferred.get(problem)
            types = self._inferred[problem] = known or infer_types(node.op, inputs, node.name)
        except GraphError as error:
            raise RunError(str(error)) from None
        if not all(type.is_static for type in types):
            raise RunError(f"The shape of {node} does not follow from inputs {inputs}.")
        return types

    def _viewed(
        self,
        node: Node,
        operands: list[_Value],
        outputs: list[TensorView],
        types: Sequence[TensorType],
        kernels: list[Kernel],
        owner: Node,
    ) -> list[_Value]:
        """Outputs that are the operand's memory seen another way, after a copy if need be."""
        (source, _, folded), others = operands[0], [x.view for x in operands[1:]]
        shapes, make = [output.shape for output in outputs], VIEWS[type(node.op)]
        views = make(node.op, shapes, source, *others)
        if None in views:
            site = Site(node.op, (source,), (), Epilogue(()), self.selector.device)
            views = make(node.op, shapes, site.dense(source), *others)
            for pair in site.copies:
                kernels += as_kernels(self._repeats.copied(*pair), owner, folded)
            folded = ()
        pairs = zip(filter(None, views), types, strict=True)
        return [_Value(view, type, (*folded, owner)) for view, type in pairs]

    def _select(
        self, node: Node, inputs: list[TensorView], outputs: list[TensorView], owner: Node
    ) -> tuple[Selection, list[Assembled]]:
        op, types = node.op, self.graph.input_types(node)
        epilogue = Epilogue((outputs[0].dtype,))
        if isinstance(op, FusedKernel) and op.anchor:
            epilogue = op.epilogue(inputs)
            inputs = [inputs[position] for position in op.anchor_operands]
            types = [types[position] for position in op.anchor_operands]
            op = op.anchor.op
        site = Site(op, tuple(inputs), tuple(outputs), epilogue, self.selector.device)
        override = self.selector.overrides.get(node.id) if node is owner else None
        return self._repeats.selected(site, types, override)

    def _expanded(
        self,
        node: Node,
        operands: list[_Value],
        selection: Selection,
        kernels: list[Kernel],
        owner: Node,
    ) -> list[_Value]:
        """A fused op that no candidate takes at these shapes runs as its decomposition."""
        if not isinstance(node.op, FusedOp):
            reasons = "; ".join(f"{name}: {why}" for name, why in selection.declined.items())
            raise UnsupportedError(f"No kernel runs {owner} ({reasons or node.op.label}).")
        if node.id not in self._expansions:
            expansion = node.op.expansion(
                [t.with_layout(None) for t in self.graph.input_types(node)]
            )
            self._expansions[node.id] = Planner(expansion, self.selector)
        planner, first = self._expansions[node.id], len(kernels)
        values = planner._walk(operands, kernels, owner)
        for kernel in kernels[first:]:
            kernel.declined = {**selection.declined, **kernel.declined}
        return [values[Ref(result.id)] for result in planner.graph.results]

    def _output(
        self, node: Node, value: _Value, taken: set[Storage], kernels: list[Kernel]
    ) -> TensorView:
        view = value.view
        if view.storage.load is not None:
            return view
        fills_storage = view.is_dense and view.size * view.dtype.itemsize == view.storage.nbytes
        if not fills_storage or view.storage in taken:
            view = TensorView.allocate(view.dtype, view.shape)
            *folded, owner = value.folded or (self.graph.nodes[node.inputs[0].node],)
            copies = self._repeats.copied(value.view, view) if view.size else []
            kernels += as_kernels(copies, owner, tuple(folded))
        taken.add(view.storage)
        return view

    def _marked(self, shape: Sequence[int], declared: TensorType) -> tuple[int, ...]:
        if declared.dims is None or len(declared.dims) != len(shape):
            return tuple(map(DynamicSize, shape))
        if self.selector.all_sizes_vary:
            return tuple(DynamicSize(n) if n > _LONGEST_STRUCTURAL_AXIS else n for n in shape)
        pairs = zip(shape, declared.dims, strict=True)
        return tuple(size if type(dim) is int else DynamicSize(size) for size, dim in pairs)

    def _constant(self, tensor: Tensor) -> _Value:
        if self.selector.all_sizes_vary:
            return self._known(tensor.array, tensor.type)
        view = TensorView.allocate(tensor.type.dtype, tensor.type.static_shape)
        view.storage.load, view.storage.constant_key = lambda: tensor.array, tensor
        return _Value(view, tensor.type)

    def _known(self, array: np.ndarray, declared: TensorType) -> _Value:
        view = TensorView.allocate(declared.dtype, self._marked(array.shape, declared))
        view.storage.load = lambda: array
        return _Value(view, TensorType.of_array(array))

    def _evaluated(self, node: Node, operands: Sequence[_Value]) -> list[_Value]:
        def array(view: TensorView) -> np.ndarray:
            if node.op.reads_shapes_only:
                return np.broadcast_to(np.zeros((), view.dtype.numpy), view.shape)
            value = view.value
            assert value is not None
            return value

        arrays = evaluate_node(node, [array(x.view) for x in operands])
        is_fixed = not node.op.reads_shapes_only and all(x.view.is_constant for x in operands)
        return [
            self._constant(Tensor(y))
            if is_fixed or declared.integers is not None
            else self._known(y, declared)
            for y, declared in zip(arrays, node.types, strict=True)
        ]
