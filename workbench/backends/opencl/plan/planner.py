"""From a lowered graph to a plan, by tracing it on the shapes of one call."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from workbench.backends.opencl.codegen.epilogue import Epilogue
from workbench.backends.opencl.codegen.formulas import (
    DONATED_OUTPUTS,
    INPUT_CONTENTS,
    INPUT_RESERVES,
    INPUT_SHAPES,
    Bindings,
    Formula,
    formula,
    guard,
    tracing,
)
from workbench.backends.opencl.codegen.sizes import dynamic, shape_formula
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.lowered_ops import FusedKernel
from workbench.backends.opencl.plan.candidates import Selection, Site
from workbench.backends.opencl.plan.concat_elision import find_parts, place_of
from workbench.backends.opencl.plan.donation import Extension, Reserve, find_extensions
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.lowering_cache import LoweringCache
from workbench.backends.opencl.plan.plan import Plan
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.plan.shape_arithmetic import find_shape_arithmetic
from workbench.backends.opencl.plan.shape_tracing import ShapeTracer
from workbench.backends.opencl.plan.views import VIEWS
from workbench.ir import (
    Constant,
    FusedOp,
    Graph,
    Node,
    Parameter,
    Ref,
    Result,
    Tensor,
    TensorType,
    UnsupportedError,
)

Replacements = dict[tuple[int, int], tuple[KernelSource, KernelSource]]
"""By node id and ordinal: what a kernel was, and what the user has put in its place."""


class _Value(NamedTuple):
    view: TensorView
    type: Any
    """The exact type, with its content if that is known; or a formula for it."""
    folded: tuple[Node, ...] = ()
    """The nodes since the last kernel, which only changed the view."""


class Planner:
    """Makes the plans of one graph, all of whose nodes the device supports.

    If `graph` is a stage of `whole`, kernels name the nodes of `whole`, which users know.
    """

    def __init__(
        self,
        graph: Graph,
        selector: Selector,
        whole: Graph | None = None,
        edits: Replacements | None = None,
    ) -> None:
        self.graph, self.selector = graph, selector
        self._whole, self.edits = whole or graph, {} if edits is None else edits
        self._root = _Scope(graph)
        self._lowerings = LoweringCache(selector)
        self.host_inputs = [
            position
            for position, node in enumerate(graph.parameters)
            if Ref(node.id) in self._root.arithmetic.needed
        ]
        """The inputs whose contents, and not only whose shapes, a plan depends on."""
        self.extensions = find_extensions(graph)

    def plan(self, bindings: Bindings) -> Plan:
        """A plan that fits the call of `bindings`, and every other call that passes its guards."""
        guards: dict[Formula, None] = {}
        walk = _Walk(self.selector, self._lowerings, bindings)
        with tracing(guards.setdefault):
            inputs = [
                walk.input(position, node.type, position in self.host_inputs)
                for position, node in enumerate(self.graph.parameters)
            ]
            walk.donate(self.extensions[n] for n in walk.fixed(DONATED_OUTPUTS))
            values = walk.through(self._root, inputs)
            outputs = walk.outputs(self.graph, inputs, values)
            self._finish(walk.kernels, bindings)
        return Plan.of(
            walk.kernels,
            [value.view for value in inputs],
            outputs,
            bindings,
            guards=list(guards),
            values={ref: value.view for ref, value in values.items()},
            types={ref: value.type for ref, value in values.items()},
        )

    def _finish(self, kernels: Sequence[Kernel], bindings: Bindings) -> None:
        counts: Counter[int] = Counter()
        for kernel in kernels:
            id = kernel.node.id
            kernel.node, kernel.ordinal = self._whole.nodes[id], counts[id]
            counts[id] += 1
            if edit := self.edits.get((id, kernel.ordinal)):
                kernel.replacement = _replacement(kernel.original, *edit, bindings)


def _replacement(
    original: KernelSource, was: KernelSource, edit: KernelSource, bindings: Bindings
) -> KernelSource | None:
    """An edit's text applies to the text that it was made from, at any extents.

    Its launch sizes apply only at the extents that they were chosen for: they may not cover others.
    """
    if was.source != original.source:
        return None
    if (edit.work, edit.group) != (was.work, was.group) and was.group == original.group:
        same_work = formula(operator.eq, shape_formula(original.work), was.work)
        guard(same_work, bindings[same_work])
        if bindings[same_work]:
            return edit
    return original._replace(source=edit.source)


class _Scope:
    """What all plans share about one graph: the stage itself, or a decomposition inside it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.arithmetic = find_shape_arithmetic(graph)
        self.parts = find_parts(graph)
        self.constants: dict[int, list[_Value]] = {}
        """The outputs that are the same in every call, by node id."""
        self.decompositions: dict[int, _Scope] = {}


class _Walk:
    """The making of one plan. Each method adds to `kernels`."""

    def __init__(self, selector: Selector, lowerings: LoweringCache, bindings: Bindings) -> None:
        self.kernels: list[Kernel] = []
        self._selector, self._lowerings, self._bindings = selector, lowerings, bindings
        self._shapes = ShapeTracer(bindings, selector.all_sizes_vary)
        self._wholes: dict[Node, TensorView] = {}
        self._reserves: dict[int, Reserve] = {}
        self._capacities: dict[int, int] = {}
        self._donated: dict[Ref, Reserve] = {}
        self._extended: set[Ref] = set()

    def fixed(self, of: Any) -> Any:
        """The value of a formula, which it must have in every call of this plan."""
        guard(of, value := self._bindings[of])
        return value

    def input(self, position: int, declared: TensorType, is_on_host: bool) -> _Value:
        if is_on_host:
            return self._known(formula(operator.getitem, INPUT_CONTENTS, position), declared)
        view = self._allocate(formula(operator.getitem, INPUT_SHAPES, position), declared)
        axes = self.fixed(formula(_reserved_axes, INPUT_RESERVES))
        if axes and axes[position] is not None:
            reserve = self._reserves[position] = Reserve(axes[position], self._capacity(position))
            view = replace(
                TensorView.allocate(view.dtype, reserve.padded(view.shape)), shape=view.shape
            )
        return _Value(view, _type_of(view))

    def _capacity(self, position: int) -> int:
        """Equal capacities get one formula, so that the layers of a model share their lowering."""
        own = formula(_capacity_at, INPUT_RESERVES, position)
        size = dynamic(self._bindings[own], own)
        first = self._capacities.setdefault(self._bindings[own], size)
        return first if size == first else size

    def donate(self, extensions: Iterable[Extension]) -> None:
        """Have these outputs written behind their inputs, if there is room."""
        self._donated = {each.value: self._reserves[each.input] for each in extensions}

    def through(
        self, scope: _Scope, inputs: Sequence[_Value], owner: Node | None = None
    ) -> dict[Ref, _Value]:
        """Plan every node. The kernels of a decomposition are put down to its `owner`."""
        graph = scope.graph
        values = {Ref(node.id): x for node, x in zip(graph.parameters, inputs, strict=True)}
        for node in graph.order:
            if isinstance(node.op, Parameter):
                continue
            operands = [values[ref] for ref in node.inputs]
            if isinstance(node.op, Result):
                outputs = operands
            elif isinstance(node.op, Constant) or node.id in scope.arithmetic.nodes:
                outputs = self._on_host(scope, node, operands)
            else:
                outputs = self._on_device(scope, node, operands, owner or node)
            values.update(zip(node.outputs, outputs, strict=True))
        return values

    def outputs(
        self, graph: Graph, inputs: Sequence[_Value], values: dict[Ref, _Value]
    ) -> list[TensorView]:
        """Each output in a dense buffer of its own, copied there unless it lies so already."""
        taken, outputs = {value.view.storage for value in inputs}, []
        for node in graph.results:
            view, _, folded = values[Ref(node.id)]
            is_alone = view.storage not in taken and _fills_storage(view)
            if not (view.storage.load or is_alone or node.inputs[0] in self._extended):
                source, view = view, TensorView.allocate(view.dtype, view.shape)
                *views, owner = folded or (graph.nodes[node.inputs[0].node],)
                if view.size:
                    self._add(self._lowerings.copied(owner, source, view, self._bindings), views)
            taken.add(view.storage)
            outputs.append(view)
        return outputs

    def _on_host(self, scope: _Scope, node: Node, operands: Sequence[_Value]) -> list[_Value]:
        if node.id in scope.constants:
            return scope.constants[node.id]
        if isinstance(node.op, Constant):
            outputs = [self._constant(node.op.tensor)]
        else:
            is_fixed = not node.op.reads_shapes_only and all(x.view.is_constant for x in operands)
            arrays = self._shapes.evaluated(node, [x.view for x in operands])
            outputs = [
                self._constant(Tensor(self._bindings[array]))
                if is_fixed or declared.integers is not None
                else self._known(array, declared)
                for array, declared in zip(arrays, node.types, strict=True)
            ]
        if all(output.view.is_constant for output in outputs):
            scope.constants[node.id] = outputs
        return outputs

    def _constant(self, tensor: Tensor) -> _Value:
        if self._selector.all_sizes_vary:
            return self._known(tensor.array, tensor.type)
        return _Value(TensorView.of_constant(tensor), tensor.type)

    def _known(self, content: Any, declared: TensorType) -> _Value:
        """A value that the host computes. `content` is its array, or the formula for that."""
        array = self._bindings[content]
        view = self._allocate(formula(np.shape, content), declared.with_layout(None))
        view.storage.load = lambda: array
        view.storage.content = content if type(content) is Formula else None
        return _Value(view, formula(TensorType.of_array, content))

    def _on_device(
        self, scope: _Scope, node: Node, operands: Sequence[_Value], owner: Node
    ) -> list[_Value]:
        inferred = self._inferred(scope.graph, node, [x.type for x in operands])
        outputs = [
            self._allocate(formula(getattr, type, "static_shape"), declared)
            for type, declared in zip(inferred, node.types, strict=True)
        ]
        types = [
            _type_of(view) if type(found) is Formula else found
            for view, found in zip(outputs, inferred, strict=True)
        ]
        if all(output.size == 0 for output in outputs):
            return list(map(_Value, outputs, types))
        if type(node.op) in VIEWS:
            return self._viewed(node, operands, outputs, types, owner)
        outputs[0] = place_of(node, self._wholes.pop(node, outputs[0]), scope.parts, self._whole)
        extended = self._extend(node, operands, outputs) if node is owner else []
        selection, kernels = self._select(scope.graph, node, operands, outputs, owner)
        if selection.choice is None:
            return self._decomposed(scope, node, operands, selection, owner)
        self._extended.update(extended)
        folded = tuple(dict.fromkeys(each for x in operands for each in x.folded))
        self._add(kernels, folded)
        folded = () if kernels else (*folded, owner)
        return [_Value(view, type, folded) for view, type in zip(outputs, types, strict=True)]

    def _extend(
        self, node: Node, operands: Sequence[_Value], outputs: list[TensorView]
    ) -> list[Ref]:
        """Turn the donated ones of `outputs` into longer views of their operands."""
        extended = []
        for output, operand in node.op.extends.items():
            past, shape = operands[operand].view, outputs[output].shape
            reserve = self._donated.get(node.outputs[output])
            if reserve and reserve.holds(past.shape, shape):
                outputs[output] = replace(past, shape=shape)
                extended.append(node.outputs[output])
        return extended

    def _inferred(self, graph: Graph, node: Node, inputs: Sequence[Any]) -> Sequence[Any]:
        is_as_declared = all(t.is_static for t in node.types) and all(
            type(now) is not Formula and (now.dims, now.content) == (was.dims, was.content)
            for now, was in zip(inputs, graph.input_types(node), strict=True)
        )
        return node.types if is_as_declared else self._shapes.inferred(node, inputs)

    def _allocate(self, shape: Any, declared: TensorType) -> TensorView:
        extents = self._shapes.extents(shape, declared)
        return TensorView.allocate(declared.dtype, extents, declared.layout)

    def _whole(self, concat: Node, shape: tuple[int, ...]) -> TensorView:
        """The output of an elided Concat, which its first part needs before the Concat's turn."""
        if concat not in self._wholes or self._wholes[concat].shape != shape:
            self._wholes[concat] = self._allocate(shape_formula(shape), concat.type)
        return self._wholes[concat]

    def _viewed(
        self,
        node: Node,
        operands: Sequence[_Value],
        outputs: Sequence[TensorView],
        types: Sequence[Any],
        owner: Node,
    ) -> list[_Value]:
        """Outputs that are the operand's memory seen another way, after a copy if need be."""
        (source, _, folded), others = operands[0], [x.view for x in operands[1:]]
        shapes, make = [output.shape for output in outputs], VIEWS[type(node.op)]
        views = make(node.op, shapes, source, *others)
        if None in views:
            site = Site(node.op, (source,), (), Epilogue(()), self._selector.device)
            views = make(node.op, shapes, site.dense(source), *others)
            for pair in site.copies:
                self._add(self._lowerings.copied(owner, *pair, self._bindings), folded)
            folded = ()
        pairs = zip(filter(None, views), types, strict=True)
        return [_Value(view, type, (*folded, owner)) for view, type in pairs]

    def _select(
        self,
        graph: Graph,
        node: Node,
        operands: Sequence[_Value],
        outputs: Sequence[TensorView],
        owner: Node,
    ) -> tuple[Selection, list[Kernel]]:
        op, inputs, types = node.op, [x.view for x in operands], graph.input_types(node)
        epilogue = Epilogue((outputs[0].dtype,))
        if isinstance(op, FusedKernel) and op.anchor:
            epilogue = op.epilogue(inputs)
            inputs = [inputs[position] for position in op.anchor_operands]
            types = [types[position] for position in op.anchor_operands]
            op = op.anchor.op
        site = Site(op, tuple(inputs), tuple(outputs), epilogue, self._selector.device)
        override = self._selector.overrides.get(node.id) if node is owner else None
        return self._lowerings.selected(owner, site, types, override, self._bindings)

    def _decomposed(
        self,
        scope: _Scope,
        node: Node,
        operands: Sequence[_Value],
        selection: Selection,
        owner: Node,
    ) -> list[_Value]:
        """Run the parts of a fused op that every candidate declines at these extents only.

        An empty KV cache is such a case. What they decline at all extents, a pass has decomposed.
        """
        if not isinstance(node.op, FusedOp):
            reasons = "; ".join(f"{name}: {why}" for name, why in selection.declined.items())
            raise UnsupportedError(f"No kernel runs {owner} ({reasons or node.op.label}).")
        if node.id not in scope.decompositions:
            types = [type.with_layout(None) for type in scope.graph.input_types(node)]
            scope.decompositions[node.id] = _Scope(node.op.expansion(types))
        parts, first = scope.decompositions[node.id], len(self.kernels)
        values = self.through(parts, operands, owner)
        for kernel in self.kernels[first:]:
            kernel.declined = {**selection.declined, **kernel.declined}
        return [values[Ref(result.id)] for result in parts.graph.results]

    def _add(self, kernels: Sequence[Kernel], folded: Sequence[Node]) -> None:
        for kernel in kernels:
            kernel.folded = tuple(folded)
        self.kernels += kernels


def _reserved_axes(reserves: Sequence[Reserve | None]) -> tuple[int | None, ...]:
    return tuple(reserve and reserve.axis for reserve in reserves)


def _capacity_at(reserves: Sequence[Reserve], position: int) -> int:
    return reserves[position].capacity


def _type_of(view: TensorView) -> Any:
    return formula(TensorType, view.dtype, shape_formula(view.shape))


def _fills_storage(view: TensorView) -> bool:
    return view.is_dense and view.size * view.dtype.itemsize == view.storage.nbytes
