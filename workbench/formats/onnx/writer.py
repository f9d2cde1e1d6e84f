"""From a graph to an ONNX model: the source itself if nothing has changed, or else a new one."""

from __future__ import annotations

from google.protobuf import text_format
from onnx import FunctionProto, GraphProto, ModelProto, helper

from workbench.common.files import PathLike, as_path
from workbench.formats.onnx.ops.custom import OUR_DOMAIN
from workbench.formats.onnx.read.ordering import in_order
from workbench.formats.onnx.reader import MODEL_FIELDS
from workbench.formats.onnx.registry import NEWEST_OPSET, is_same_version
from workbench.formats.onnx.types import first_opset_with, type_proto
from workbench.formats.onnx.write.declarations import Declarations, shapes_differ
from workbench.formats.onnx.write.lowering import Lowering, Target
from workbench.formats.onnx.write.planned import Body, NeedsOpset, Wire
from workbench.formats.onnx.write.serializing import Serializer
from workbench.formats.onnx.write.source_file import SourceFile, subgraphs, with_inner_nodes
from workbench.formats.onnx.write.storage import Weight, embed_weights, save_model
from workbench.formats.onnx.write.untouched import needs_repair
from workbench.ir import (
    Constant,
    DType,
    FormatError,
    Graph,
    InputError,
    TensorType,
    UnsupportedError,
)
from workbench.ir.table import with_bodies
from workbench.ops.defaults import InputWithDefault

USUAL_OPSET, LOWEST_OPSET = 17, 11
LARGEST_SINGLE_FILE = 2**31 - 2**20  # protobuf's limit, less room for the weights' headers
_USUAL_IR = 8
_LOWEST_IR = 4  # before it, every initializer had to be an input too


def to_model(graph: Graph, opset: int | None = None) -> ModelProto:
    """The graph as a model in memory, weights included."""
    model, weights = _without_weights(graph, opset)
    embed_weights(weights)
    return model


def write_onnx(graph: Graph, path: PathLike, opset: int | None = None) -> None:
    """Save atomically. Past 2 GB, the weights go beside the model, in NAME.onnx.data."""
    target = as_path(path)
    save_model(*_without_weights(graph, opset), target, LARGEST_SINGLE_FILE)


def _without_weights(graph: Graph, opset: int | None) -> tuple[ModelProto, list[Weight]]:
    if opset is not None and opset not in range(LOWEST_OPSET, NEWEST_OPSET + 1):
        raise InputError(f"`opset` must be from {LOWEST_OPSET} to {NEWEST_OPSET}; got {opset!r}.")
    file = SourceFile(graph)
    has_new_shapes = shapes_differ(
        file.model.graph.input, {node.name: node.type for node in graph.parameters}
    )
    is_same_opset = opset in (None, file.notes.get("opsets", {}).get(""))
    weights: list[Weight] = []
    if is_same_opset and file.is_unchanged and not _needs_repair(graph, file):
        model = _as_read(graph, file, has_new_shapes)
    else:
        model, weights = _written_afresh(graph, file, opset, has_new_shapes)
    _apply_notes(model, file)
    return model, weights + file.weights_in(model)


def _needs_repair(graph: Graph, file: SourceFile) -> bool:
    """Few engines read the functions in our own domain, which earlier releases wrote."""
    calls_ours = any(domain == OUR_DOMAIN for domain, _, _ in file.functions)
    return calls_ours or any(needs_repair(graph, node) for node in graph.nodes.values())


def _as_read(graph: Graph, file: SourceFile, has_new_shapes: bool) -> ModelProto:
    """The source, but that its nodes are in order and its declared shapes are true."""
    model = file.model
    main = model.graph
    main.name = graph.name or "graph"
    Declarations(main, has_new_shapes).correct(main, _named_types(graph))
    for inner in list(subgraphs(main.node)) if has_new_shapes else ():
        _forget_shapes(inner)
    _sort_nodes(main)
    if not {t.name for t in main.initializer} <= {x.name for x in main.input}:
        model.ir_version = max(model.ir_version, _LOWEST_IR)
    return model


def _named_types(graph: Graph) -> dict[str, TensorType]:
    """Of the inputs and the computed values. Engines ignore what is declared of a constant."""
    return {
        name: type
        for node in graph.nodes.values()
        if not isinstance(node.op, Constant)
        for names, type in zip(node.tensor_names, node.types, strict=True)
        for name in names
    } | dict(zip(graph.output_names, graph.output_types, strict=True))


def _forget_shapes(graph: GraphProto) -> None:
    del graph.value_info[:]
    for info in (*graph.input, *graph.output):
        for dim in info.type.tensor_type.shape.dim:
            dim.ClearField("value")


def _sort_nodes(graph: GraphProto) -> None:
    nodes = list(graph.node)
    ordered, _ = in_order(nodes, ())
    if any(a is not b for a, b in zip(nodes, ordered, strict=True)):
        copy = GraphProto(node=ordered)
        del graph.node[:]
        graph.node.extend(copy.node)


def _written_afresh(
    graph: Graph, file: SourceFile, opset: int | None, has_new_shapes: bool
) -> tuple[ModelProto, list[Weight]]:
    target, body = _lowered(graph, opset, file)
    serializer = Serializer(file, _edge_names(graph, body), has_new_shapes)
    model = ModelProto() if "file" in file.notes else ModelProto(producer_name="graph-workbench")
    serializer.write_model(body, model.graph)
    file.restore_annotations(model.graph)
    if "file" not in file.notes:
        _declare_from_notes(model.graph, file)
    model.functions.extend(file.functions_for(model.graph.node))
    for function in model.functions:
        _move_to_opset(function, target.opset)
    model.configuration.extend(file.model.configuration)
    opsets = {"": target.opset} | {
        d: n for d, n in target.opsets.items() if d not in ("", OUR_DOMAIN)
    }
    for node in with_inner_nodes(model.graph.node):
        opsets.setdefault("" if node.domain == "ai.onnx" else node.domain, 1)
    model.opset_import.extend(helper.make_opsetid(*item) for item in opsets.items())
    model.ir_version = _ir_version(file, target.opset)
    return model, serializer.weights


def _move_to_opset(function: FunctionProto, opset: int) -> None:
    """A function that an opaque node's body calls cannot be inlined, nor converted."""
    for entry in (entry for entry in function.opset_import if entry.domain in ("", "ai.onnx")):
        for node in with_inner_nodes(function.node) if entry.version != opset else ():
            if not node.domain and not is_same_version(node.op_type, entry.version, opset):
                raise UnsupportedError(
                    f"The function {function.name!r} is of opset {entry.version}, and its "
                    f"{node.op_type} node cannot be converted to opset {opset}."
                )
        entry.version = opset


def _ir_version(file: SourceFile, opset: int) -> int:
    """The source's, since an engine refuses one that is newer than it knows."""
    if file.model.ir_version and opset == file.notes.get("opsets", {}).get(""):
        return max(file.model.ir_version, _LOWEST_IR)
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)], True)
    return max(file.model.ir_version or _USUAL_IR, needed)


def _lowered(graph: Graph, opset: int | None, file: SourceFile) -> tuple[Target, Body]:
    """With no `opset` it is the source's, or a higher one if the graph needs that."""
    opsets = file.notes.get("opsets") or _opsets_of_nodes(graph)
    version = int(opset or min(max(LOWEST_OPSET, opsets.get("", USUAL_OPSET)), NEWEST_OPSET))
    dtypes = {t.dtype for node in with_bodies(graph.nodes.values()) for t in node.types}
    while True:
        target = Target(version, dict(opsets), file)
        try:
            for dtype in sorted(dtypes, key=first_opset_with, reverse=True):
                if first_opset_with(dtype) > version:
                    raise NeedsOpset(first_opset_with(dtype), f"The element type {dtype}")
            return target, Lowering(target).body(graph, [None] * len(graph.parameters))
        except NeedsOpset as need:
            if opset is not None or need.version > NEWEST_OPSET:
                raise UnsupportedError(
                    f"{need.what} needs ONNX opset {need.version}, and this is {version}."
                ) from None
            version = need.version


def _opsets_of_nodes(graph: Graph) -> dict[str, int]:
    """A part that was cut out of a model has no metadata, but its nodes know their opset."""
    sources = (node.origin.source for node in graph.nodes.values())
    versions = [s.opset for s in sources if s and s.opset and not s.domain]
    return {"": max(versions)} if versions else {}


def _edge_names(graph: Graph, body: Body) -> dict[Wire, str]:
    """The names of the inputs and outputs. An output that repeats a name is that same value."""
    defaults = (node for node in body.borrowed if node.is_input)
    wires = {node.name: Wire(node) for node in (*defaults, *body.inputs)}
    values = dict(zip(graph.input_names, graph.inputs, strict=True))
    for place, (name, value) in enumerate(zip(graph.output_names, graph.outputs, strict=True)):
        wire, type = body.outputs[place]
        is_default = isinstance(value.op, InputWithDefault) and value.op.name == name
        if wires.setdefault(name, wire) != wire:
            if not is_default and values.get(name) != value:
                raise FormatError(
                    f"ONNX cannot have two different inputs or outputs named {name!r}."
                )
            body.nodes.remove(wire.node)
            body.outputs[place] = wires[name], type
        values.setdefault(name, value)
    return {wire: name for name, wire in wires.items()}


def _apply_notes(model: ModelProto, file: SourceFile) -> None:
    """What the graph's metadata says of the model, which a user may have changed."""
    notes = file.notes
    for field in MODEL_FIELDS:
        if field in notes:
            setattr(model, field, notes[field])
    if "graph_doc_string" in notes:
        model.graph.doc_string = notes["graph_doc_string"]
    properties = notes.get("properties", {})
    if properties != {entry.key: entry.value for entry in model.metadata_props}:
        helper.set_model_props(model, properties)


def _declare_from_notes(graph: GraphProto, file: SourceFile) -> None:
    """A .wbg file of version 1 has these two notes in place of the source file."""
    notes = file.notes
    for info in (*graph.input, *graph.output):
        if not info.HasField("type") and info.name in notes.get("other_types", {}):
            text_format.Parse(notes["other_types"][info.name], info.type)
    for info in graph.output:
        declared, ours = notes.get("output_shapes", {}).get(info.name), info.type.tensor_type
        if declared is None or not ours.elem_type:
            continue
        if not ours.HasField("shape"):
            ours.shape.CopyFrom(type_proto(DType.f32, declared).tensor_type.shape)
        for dim, extent in zip(ours.shape.dim, declared, strict=False):
            if isinstance(extent, str) and not dim.HasField("dim_value"):
                dim.dim_param = extent
