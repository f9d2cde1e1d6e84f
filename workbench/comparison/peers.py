"""Running parts of a graph on another engine, which shows nothing but a model's outputs."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from workbench.comparison.cutting import as_model, constant_for, input_for, rebuilt, unused
from workbench.comparison.structure import Structure, is_layer_output, tensor_name
from workbench.ir import (
    Constant,
    Graph,
    Node,
    Parameter,
    Ref,
    RunError,
    Terminal,
    UnsupportedError,
    Value,
    WorkbenchError,
    evaluate_node,
)
from workbench.ir.evaluation import Arrays
from workbench.ir.table import with_bodies
from workbench.runtime.executable import Observer
from workbench.runtime.inputs import bind_dims

if TYPE_CHECKING:
    from workbench.backends.peers import PeerBackend

_SEGMENT_BYTES = 32 * 2**20  # of tensors that one session shows
_SEGMENT_WEIGHT_BYTES = 128 * 2**20
_UNKNOWN_BYTES = 2**20


def run_on(peer: PeerBackend, graph: Graph, inputs: Arrays) -> list[np.ndarray]:
    from workbench.formats.onnx import write_onnx

    with tempfile.TemporaryDirectory(prefix="workbench-", ignore_cleanup_errors=True) as folder:
        write_onnx(graph, path := Path(folder, "model.onnx"))
        return peer.run_file(path, dict(zip(graph.input_names, inputs, strict=True)))


def part_of(
    structure: Structure,
    ends: Sequence[Ref],
    inside: Container[int],
    value_of: Callable[[Ref], np.ndarray],
    keeps_symbols: bool = False,
) -> tuple[Graph, list[np.ndarray]]:
    """The nodes `inside` as a model, and its inputs. A shape or weight from outside is a constant.

    With `keeps_symbols`, the graph's own inputs keep the types that they were declared with.
    """
    graph = structure.graph
    outputs: dict[str, Ref] = {}
    for end in ends:
        outputs[unused(tensor_name(graph.nodes[end.node], end.output), outputs)] = end
    fed: dict[str, tuple[Value, np.ndarray]] = {}

    def given(ref: Ref) -> Value | None:
        node = graph.nodes[ref.node]
        is_input = isinstance(node.op, Parameter)
        if isinstance(node.op, Constant) or (node.id in inside and not is_input):
            return None
        array = np.asarray(value_of(ref), order="C")
        if node.id in structure.static:
            return constant_for(array)
        name = unused(tensor_name(node, ref.output), {*outputs, *fed})
        value = node.op(name=name) if is_input and keeps_symbols else input_for(array, name)
        fed[name] = value, array
        return value

    values = rebuilt(graph, ends, given)
    model = as_model(graph, [x for x, _ in fed.values()], values, list(outputs))
    return model, [array for _, array in fed.values()]


def evaluate_with(peer: PeerBackend, graph: Graph) -> Callable[[Node, Arrays], Arrays]:
    """The interpreter, but that `peer` runs the nodes of `graph` that only it knows."""
    structure = Structure(graph)

    def evaluate(node: Node, operands: Arrays) -> Arrays:
        if all(x.op.can_evaluate or isinstance(x.op, Terminal) for x in with_bodies([node])):
            return evaluate_node(node, operands)
        known = dict(zip(node.inputs, operands, strict=True))
        alone = part_of(structure, node.outputs, {node.id}, known.__getitem__)
        return run_on(peer, *alone)

    return evaluate


def run_observed(
    peer: PeerBackend,
    structure: Structure,
    inputs: Arrays,
    observe: Observer,
    refused: Callable[[Ref, str], None],
) -> None:
    """Shows each layer's output. To bound the memory, the graph runs as a series of models.

    `refused` is told of a node that the engine does not run alone; the interpreter stands in.
    """
    graph = structure.graph
    values = {Ref(node.id): x for node, x in zip(graph.parameters, inputs, strict=True)}
    expired = {node.id: refs for node, refs in graph.schedule}
    pending = list(_segments(graph, bind_dims(graph, [x.shape for x in inputs])))[::-1]
    while pending:
        nodes = pending.pop()
        ids = {node.id for node in nodes}
        ends = [
            ref
            for node in nodes
            for ref in node.outputs
            if is_layer_output(node, ref.output) or any(x.id not in ids for x in graph.users(ref))
        ]
        try:
            part = part_of(structure, ends, ids, values.__getitem__)
            arrays = run_on(peer, *part) if ends else []
        except WorkbenchError as error:
            if len(nodes) > 1:
                pending += [nodes[len(nodes) // 2 :], nodes[: len(nodes) // 2]]
                continue
            _stand_in(graph, nodes[0], values, error, refused)
        else:
            for ref, array in zip(ends, arrays, strict=True):
                values[ref] = array
                if is_layer_output(graph.nodes[ref.node], ref.output):
                    observe(ref, array)
            del part, arrays
        for ref in (ref for id in ids for ref in expired[id]):
            values.pop(ref, None)


def _stand_in(
    graph: Graph,
    node: Node,
    values: dict[Ref, np.ndarray],
    error: WorkbenchError,
    refused: Callable[[Ref, str], None],
) -> None:
    def value_of(ref: Ref) -> np.ndarray:
        op = graph.nodes[ref.node].op
        return op.tensor.array if isinstance(op, Constant) else values[ref]

    try:
        outputs = evaluate_node(node, list(map(value_of, node.inputs)))
    except (RunError, UnsupportedError):
        raise error from None
    values.update(zip(node.outputs, outputs, strict=True))
    for ref in node.outputs:
        if is_layer_output(node, ref.output):
            refused(ref, f"the engine does not run {node.op.label} alone")


def _segments(graph: Graph, extents: Mapping[str, int]) -> Iterator[list[Node]]:
    nodes: list[Node] = []
    sizes = {True: 0, False: 0}  # by whether they are weights
    for node in graph.order:
        for type in (type.substitute(extents) for type in node.types):
            size = math.prod(type.static_shape) * type.dtype.itemsize if type.is_static else None
            sizes[isinstance(node.op, Constant)] += _UNKNOWN_BYTES if size is None else size
        if isinstance(node.op, Terminal):
            continue
        nodes.append(node)
        is_full = sizes[False] > _SEGMENT_BYTES or sizes[True] > _SEGMENT_WEIGHT_BYTES
        if is_full and is_layer_output(node, 0):
            yield nodes
            nodes, sizes = [], {True: 0, False: 0}
    if nodes:
        yield nodes
