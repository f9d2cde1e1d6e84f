"""Cases with smaller tensors. The interpreter vets each, so an impossible one costs no try."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from workbench import ops
from workbench.comparison.cutting import as_model, input_for
from workbench.comparison.structure import tensor_name
from workbench.ir import (
    Constant,
    DType,
    Graph,
    Node,
    Parameter,
    Ref,
    Tensor,
    UnsupportedError,
    Value,
    WorkbenchError,
    evaluate_graph,
)
from workbench.ir.cutting import cut_values
from workbench.ir.evaluation import Arrays
from workbench.reduction.case import Case
from workbench.reduction.cuts import input_like, weight
from workbench.reduction.recording import interpret
from workbench.reduction.source_form import in_source_form
from workbench.runtime.inputs import bind_dims

Axis = tuple[str, int]  # an input's or a weight's name, and one of its axes
_MOST_APART = 6  # axes of one extent, of which every subset is considered


@dataclass(frozen=True)
class Crop:
    """Axes of one `extent`, which are to keep `length` elements from `start` on."""

    axes: frozenset[Axis]
    extent: int
    length: int
    start: int = 0


def with_fixed_shapes(case: Case) -> Case:
    graph = case.graph
    pairs = zip(graph.parameters, case.inputs, strict=True)
    stand_ins = {Ref(node.id): input_for(array, node.name) for node, array in pairs}
    return case.derive(_rebuilt(graph, stand_ins), case.inputs)


def axes_by_extent(case: Case) -> dict[int, frozenset[Axis]]:
    """The axes that could be shorter, the longest first."""
    found: dict[int, set[Axis]] = {}
    for node in _tensors(case.graph):
        for axis, extent in enumerate(_shape(case, node)):
            if extent > 1:
                found.setdefault(extent, set()).add((node.name, axis))
    return {extent: frozenset(found[extent]) for extent in sorted(found, reverse=True)}


def subsets(axes: Collection[Axis]) -> Iterator[frozenset[Axis]]:
    """For axes that are equal by chance, as those of a square weight. The larger come first."""
    sizes = range(len(axes) - 1, 0, -1) if len(axes) <= _MOST_APART else [1]
    for size in sizes:
        yield from map(frozenset, itertools.combinations(sorted(axes), size))


def cropped(case: Case, crop: Crop) -> Case | None:
    """None if the ops, or their attributes in the ONNX file, cannot take it."""
    for windows, numbers in _ways(case, crop):
        try:
            smaller = _with_windows(case, windows, numbers, crop)
            bind_dims(smaller.graph, [x.shape for x in smaller.inputs])
            graph = in_source_form(smaller.graph, case.graph) if _runs(smaller) else None
            if graph is not None:
                return case.derive(graph, smaller.inputs)
        except WorkbenchError:
            continue
    return None


def _ways(case: Case, crop: Crop) -> Iterator[tuple[dict[Axis, slice], dict[int, int]]]:
    """The windows to keep, each with the changes to the numbers in shape operands.

    A Reshape ties an extent to its multiples, as heads to features, so those may have to follow.
    """
    extent, length = crop.extent, crop.length
    windows = dict.fromkeys(crop.axes, slice(crop.start, crop.start + length))
    yield windows, {}
    stated = {int(n) for array in _shape_operands(case.graph).values() for n in array.flat}
    if not stated:
        return
    yield windows, {extent: length}
    for factor in (n for n in sorted(stated, reverse=True) if 1 < n < extent):
        if factor * length % extent == 0:
            yield windows, {extent: length, factor: factor * length // extent}
    if length == 1:
        yield windows, {n: 1 for n in stated if n > 1 and extent % n == 0}
    by_extent = axes_by_extent(case)
    for multiple in (n for n in sorted({*stated, *by_extent}) if n > extent and n % extent == 0):
        shorter = multiple // extent * length
        more = dict.fromkeys(by_extent.get(multiple, ()), slice(shorter))
        yield windows | more, {extent: length, multiple: shorter}


def _with_windows(
    case: Case, windows: Mapping[Axis, slice], numbers: Mapping[int, int], crop: Crop
) -> Case:
    graph = case.graph
    stand_ins: dict[Ref, Value] = {}
    inputs = dict(zip(graph.input_names, case.inputs, strict=True))
    indices = _indices_into(graph, crop.axes)
    for node in _tensors(graph):
        index = [windows.get((node.name, axis)) for axis in range(len(_shape(case, node)))]
        if isinstance(node.op, Constant) and not any(index) and node.id not in indices:
            continue
        (array,) = case.values([Ref(node.id)])
        array = np.array(array[tuple(window or slice(None) for window in index)], order="C")
        if node.id in indices:
            array = np.asarray(array % crop.length, array.dtype)
        if isinstance(node.op, Parameter):
            stand_ins[Ref(node.id)], inputs[node.name] = (
                input_like(node.type, array, node.name),
                array,
            )
        else:
            stand_ins[Ref(node.id)] = weight(Tensor(array), tensor_name(node, 0))
    for node, old in _shape_operands(graph).items() if numbers else ():
        new = np.array([numbers.get(int(n), n) for n in old.flat], old.dtype).reshape(old.shape)
        stand_ins[Ref(node.id)] = weight(Tensor(new), tensor_name(node, 0))
    return case.derive(_rebuilt(graph, stand_ins), list(inputs.values()))


def _rebuilt(graph: Graph, stand_ins: Mapping[Ref, Value]) -> Graph:
    values = cut_values(graph.nodes, [Ref(y.id) for y in graph.results], stand_ins.get)
    inputs = [stand_ins[Ref(x.id)] for x in graph.parameters]
    return as_model(graph, inputs, values, graph.output_names)


def _tensors(graph: Graph) -> list[Node]:
    shapes = set(_shape_operands(graph))
    return [x for x in graph.order if isinstance(x.op, Parameter | Constant) and x not in shapes]


def _shape(case: Case, node: Node) -> tuple[int, ...]:
    is_weight = isinstance(node.op, Constant)  # which need not be read for this
    return node.type.static_shape if is_weight else case.values([Ref(node.id)])[0].shape


def _shape_operands(graph: Graph) -> dict[Node, np.ndarray]:
    """The integer constants that state a shape, or a part of one."""
    found: dict[Node, None] = {}
    pending = [
        node.inputs[slot]
        for node in graph.order
        for slot in node.op.shape_operands
        if slot < len(node.inputs)
    ]
    while pending:
        node = graph.nodes[pending.pop().node]
        if node not in found and not node.op.reads_shapes_only:
            found[node] = None
            pending += node.inputs
    integers = (node for node in found if node.type.dtype is DType.i64)
    return {node: node.op.tensor.array for node in integers if isinstance(node.op, Constant)}


def _indices_into(graph: Graph, axes: Collection[Axis]) -> set[int]:
    """The inputs and weights that a Gather takes as positions along one of `axes`."""
    return {
        node.inputs[1].node
        for node in graph.order
        if isinstance(node.op, ops.Gather)
        and (table := graph.nodes[node.inputs[0].node]).type.dims
        and (table.name, node.op.axis % table.type.rank) in axes
    }


def _runs(case: Case) -> bool:
    """Only running an opaque op would tell which shapes it takes, so that is left to the test."""
    is_empty = False

    def run(node: Node, operands: Arrays) -> Arrays:
        nonlocal is_empty
        outputs = interpret(node, operands)
        if operands and all(x.size for x in operands):
            is_empty |= not all(y.size for y in outputs)
        return outputs

    try:
        evaluate_graph(case.graph, case.inputs, run)
    except UnsupportedError:
        return True
    return not is_empty
