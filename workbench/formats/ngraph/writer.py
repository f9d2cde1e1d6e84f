"""From a graph to JSON that versions 0.22 and 0.26 of nGraph both read."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from workbench.common.files import PathLike, atomic_write
from workbench.formats.ngraph.elements import dtype_name, value_texts
from workbench.formats.ngraph.mapping import (
    NEEDS_FIXED_SHAPES,
    WRITERS,
    Native,
    known_array,
    name_new_calls,
    native,
)
from workbench.ir import (
    Call,
    FusedOp,
    Graph,
    Parameter,
    UnknownRank,
    UnsupportedError,
    Value,
    WorkbenchError,
    evaluate_op,
    postorder,
)
from workbench.ops.collectives import Collective


def write_ngraph(graph: Graph, path: PathLike) -> None:
    """Ops that nGraph lacks are written as their parts, or refused by name before any writing."""
    try:
        records, signature = _translated(graph)
    except WorkbenchError as error:
        raise UnsupportedError(f"Cannot save {path} as nGraph JSON. {error}") from None
    with atomic_write(path) as file:
        file.write(f'[{json.dumps(signature)[:-1]}, "ops": ['.encode())
        for index, record in enumerate(records):
            file.write(b",\n" if index else b"\n")
            file.writelines(piece.encode() for piece in _pieces(record))
        file.write(b"\n]}]\n")


def _translated(graph: Graph) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    try:
        return _Translation().function(graph)
    except UnsupportedError:
        from workbench.passes import optimize
        from workbench.rewrite.defaults import fold_defaults

        # Shapes, axes and branches that only folding tells are common in exported models. nGraph
        # has no inputs with defaults.
        folding = ["fold_shapes", "fold_constants", "simplify_control_flow"]
        return _Translation().function(optimize(graph, [fold_defaults, *folding * 2]).graph)


def _pieces(record: dict[str, Any]) -> Iterator[str]:
    """A node as text. Weights go in runs, as the text of one can take gigabytes."""
    if record["op"] != "Constant":
        yield json.dumps(record)
        return
    yield json.dumps({**record, "value": []})[:-2]
    for index, texts in enumerate(value_texts(record["value"])):
        yield ("," if index else "") + '"' + '","'.join(texts) + '"'
    yield "]}"


class _Translation:
    """Translates on demand from the outputs, so shape arithmetic that was worked out drops away."""

    def __init__(self) -> None:
        self._translated: dict[Call, Sequence[Value]] = {}
        self._names: dict[Call, str] = {}
        self._elements: dict[Value, Value] = {}

    def function(self, graph: Graph) -> tuple[list[dict[str, Any]], dict[str, Any]]:
        parameters = [self._native(x).call for x in graph.inputs]
        collectives = [graph.call(n.id) for n in graph.order if isinstance(n.op, Collective)]
        results = [
            # nGraph drops what no result needs, so the results wait for every collective.
            Call(Native("Result", {}), (y,), (y.type,), name, after=tuple(collectives))
            for y, name in zip(graph.outputs, graph.output_names, strict=True)
        ]
        records = [self._record(call) for call in postorder([*parameters, *results], self._needs)]
        return records, {
            "name": graph.name,
            "parameters": [self._names[call] for call in parameters],
            "result": [self._names[call] for call in results],
        }

    def _needs(self, call: Call) -> list[Call]:
        return [*self._inputs(call), *self._waits(call)]

    def _inputs(self, call: Call) -> list[Call]:
        if call.op.label == "GetOutputElement":
            return [call.inputs[0].call]
        return [self._native(x).call for x in call.inputs]

    def _waits(self, call: Call) -> list[Call]:
        return [self._native(y).call for earlier in call.after for y in earlier.outputs]

    def _record(self, call: Call) -> dict[str, Any]:
        name = self._names[call] = f"{call.op.label}_{len(self._names)}"
        record: dict[str, Any] = {"name": name, "op": call.op.label}
        links = {
            "friendly_name": call.name,
            "inputs": [self._names[source] for source in self._inputs(call)],
            "control_deps": [self._names[source] for source in self._waits(call)],
            "outputs": [f"{name}_{index}" for index in range(len(call.types))],
        }
        return record | {k: v for k, v in links.items() if v} | call.op.attributes["keys"]

    def _native(self, value: Value) -> Value:
        """The native node, of one output, that stands for `value`."""
        while not isinstance(value.op, Native):
            if value.call not in self._translated:
                self._translated[value.call] = _translate(value.call)
            value = self._translated[value.call][value.index]
        if len(value.call.types) == 1:
            return value
        if value not in self._elements:
            self._elements[value] = native("GetOutputElement", [value], value.type, n=value.index)
        return self._elements[value]


def _translate(call: Call) -> Sequence[Value]:
    """One step toward native nodes, keeping the call's name and control edges."""
    try:
        for output in call.types:
            dtype_name(output.dtype)
        written = _written(call)
    except WorkbenchError as error:
        reason = NEEDS_FIXED_SHAPES if isinstance(error, UnknownRank) else str(error).rstrip(".")
        raise UnsupportedError(f"{call.op.label} node {call.name!r}: {reason}.") from None
    outputs = [written] if isinstance(written, Value) else written
    if call.after:
        outputs = _waiting(outputs, call.after)
    name_new_calls(outputs, call.name)
    return outputs


def _waiting(outputs: Sequence[Value], after: tuple[Call, ...]) -> Sequence[Value]:
    last = outputs[0].call
    if isinstance(last.op, Native) and tuple(outputs) == last.outputs:
        return Call(last.op, last.inputs, last.types, after=after).outputs
    copies = (native("Convert", [y], y.type, target_type=y.dtype) for y in outputs)
    return [_waiting([copy], after)[0] for copy in copies]


def _written(call: Call) -> Value | Sequence[Value]:
    op, operands = call.op, call.inputs
    if isinstance(op, Parameter):
        dims = call.types[0].dims
        shape = dims and [extent if isinstance(extent, int) else None for extent in dims]
        return native("Parameter", [], call.types[0], element_type=op.type.dtype, shape=shape)
    arrays: list[Any] = [_certain(y) for y in call.outputs]
    if op.effectful or any(array is None for array in arrays):
        written = WRITERS[type(op)](op, *operands) if type(op) in WRITERS else None
        if written is not None:
            return written
        if isinstance(op, FusedOp):
            return op.decomposed(operands)
        arrays = [known_array(x) for x in operands]
        if op.effectful or not op.can_evaluate or any(array is None for array in arrays):
            raise UnsupportedError("nGraph has no such op")
        arrays = evaluate_op(op, arrays, [output.dtype for output in call.types])
    return [
        native("Constant", [], output, element_type=output.dtype, shape=array.shape, value=array)
        for output, array in zip(call.types, arrays, strict=True)
    ]


def _certain(y: Value) -> np.ndarray | None:
    """The data of a value that need not be computed."""
    if y.type.is_static and y.type.size == 0:
        return np.empty(y.type.static_shape, y.dtype.numpy)
    return known_array(y)
