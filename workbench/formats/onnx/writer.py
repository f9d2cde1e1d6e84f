"""From a graph to an ONNX model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.protobuf import text_format
from onnx import ModelProto, TensorProto, helper

from workbench.formats.onnx.lowering import Body, Lowering, NeedsOpset, Target, Wire
from workbench.formats.onnx.reader import MODEL_FIELDS
from workbench.formats.onnx.registry import NEWEST_OPSET
from workbench.formats.onnx.serializing import Library, Serializer
from workbench.formats.onnx.storage import Weight, embed_weights, save_model
from workbench.formats.onnx.types import CODES, first_opset_with, type_proto
from workbench.ir import DType, FormatError, Graph, InputError, UnsupportedError
from workbench.ir.files import PathLike, as_path

USUAL_OPSET, LOWEST_OPSET = 17, 13
LARGEST_SINGLE_FILE = 2**31 - 2**20  # protobuf's limit, less room for the weights' headers


def to_model(graph: Graph, opset: int | None = None) -> ModelProto:
    """The graph as a model in memory, weights included."""
    model, weights = _without_weights(graph, opset)
    embed_weights(model, weights)
    return model


def write_onnx(graph: Graph, path: PathLike, opset: int | None = None) -> None:
    """Save atomically. Past 2 GB, the weights go beside the model, in NAME.onnx.data."""
    target = as_path(path)
    save_model(*_without_weights(graph, opset), target, LARGEST_SINGLE_FILE)


def _without_weights(graph: Graph, opset: int | None) -> tuple[ModelProto, list[Weight]]:
    if opset is not None and opset not in range(LOWEST_OPSET, NEWEST_OPSET + 1):
        raise InputError(f"`opset` must be from {LOWEST_OPSET} to {NEWEST_OPSET}; got {opset!r}.")
    notes = graph.metadata.get("onnx", {})
    target, body = _lowered(graph, opset, notes)
    library = Library(target)
    serializer = Serializer(library, _edge_names(graph, body))
    model = ModelProto(producer_name="graph-workbench")
    serializer.write_graph(body, model.graph)
    _restore(model, notes)
    model.functions.extend(library.functions.values())
    model.opset_import.extend(helper.make_opsetid(*item) for item in library.opsets.items())
    model.ir_version = max(8, helper.find_min_ir_version_for(model.opset_import, True))
    weights = []
    for node in body.borrowed:
        tensor, name = node.attributes["value"], serializer.name(Wire(node))
        code, shape = CODES[tensor.type.dtype], tensor.type.static_shape
        weights.append((TensorProto(name=name, data_type=code, dims=shape), tensor))
    return model, weights


def _lowered(graph: Graph, opset: int | None, notes: Mapping[str, Any]) -> tuple[Target, Body]:
    """With no `opset`, a higher one than usual is taken if the graph needs it."""
    opsets = notes.get("opsets", {})
    version = int(opset or min(max(USUAL_OPSET, opsets.get("", 0)), NEWEST_OPSET))
    while True:
        target = Target(version, dict(opsets), notes.get("custom_domains", {}))
        try:
            for dtype in sorted(_dtypes(graph), key=first_opset_with, reverse=True):
                if first_opset_with(dtype) > version:
                    raise NeedsOpset(first_opset_with(dtype), f"The element type {dtype}")
            return target, Lowering(target).body(graph, [None] * len(graph.parameters))
        except NeedsOpset as need:
            if opset is not None or need.version > NEWEST_OPSET:
                raise UnsupportedError(
                    f"{need.what} needs ONNX opset {need.version}, and this is {version}."
                ) from None
            version = need.version


def _dtypes(graph: Graph) -> set[DType]:
    nodes = graph.nodes.values()
    inner = (_dtypes(body) for node in nodes for body in node.op.bodies.values())
    return {t.dtype for node in nodes for t in node.types}.union(*inner)


def _edge_names(graph: Graph, body: Body) -> dict[Wire, str]:
    """The names of the inputs and outputs. An output that repeats a name is that same value."""
    wires = {node.name: Wire(node) for node in body.inputs}
    values = dict(zip(graph.input_names, graph.inputs, strict=True))
    for place, (name, value) in enumerate(zip(graph.output_names, graph.outputs, strict=True)):
        wire, type = body.outputs[place]
        if wires.setdefault(name, wire) != wire:
            if values[name] != value:
                raise FormatError(
                    f"ONNX cannot have two different inputs or outputs named {name!r}."
                )
            body.nodes.remove(wire.node)
            body.outputs[place] = wires[name], type
        values.setdefault(name, value)
    return {wire: name for name, wire in wires.items()}


def _restore(model: ModelProto, notes: Mapping[str, Any]) -> None:
    """Put back what the source file said and the graph does not hold."""
    for field in MODEL_FIELDS:
        if field in notes:
            setattr(model, field, notes[field])
    model.graph.doc_string = notes.get("graph_doc_string", "")
    helper.set_model_props(model, notes.get("properties", {}))
    for info in (*model.graph.input, *model.graph.output):
        if not info.HasField("type") and info.name in notes.get("other_types", {}):
            text_format.Parse(notes["other_types"][info.name], info.type)
    for info in model.graph.output:
        declared, ours = notes.get("output_shapes", {}).get(info.name), info.type.tensor_type
        if declared is None or not ours.elem_type:
            continue
        if not ours.HasField("shape"):
            ours.shape.CopyFrom(type_proto(DType.f32, declared).tensor_type.shape)
        for dim, extent in zip(ours.shape.dim, declared, strict=False):
            if isinstance(extent, str) and not dim.HasField("dim_value"):
                dim.dim_param = extent
