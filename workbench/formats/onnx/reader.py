"""From an ONNX model to a graph."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto

from workbench.common.collector import collector_paused
from workbench.common.files import as_path
from workbench.formats.onnx.names import with_valid_text
from workbench.formats.onnx.ops.sequences import as_operand
from workbench.formats.onnx.read.nodes import InvalidNode, Model, Namespace, read_opsets
from workbench.formats.onnx.read.ordering import inlined_size
from workbench.formats.onnx.read.skeleton import RememberingWeights, make_skeleton, put_back_small
from workbench.formats.onnx.registry import Unreadable
from workbench.formats.onnx.types import read_type
from workbench.formats.onnx_file import OnnxFile
from workbench.ir import (
    Constant,
    FormatError,
    Graph,
    GraphError,
    InputError,
    Node,
    Origin,
    Parameter,
    UnsupportedError,
    Value,
    with_input_shapes,
)
from workbench.ir.limits import check_node_count

Shapes = Mapping[str, Any]
MODEL_FIELDS = ("producer_name", "producer_version", "domain", "model_version", "doc_string")


def read_onnx(source: Any, shapes: Shapes | None = None, strict: bool = True) -> Graph:
    """Read a path, a `ModelProto`, or torch's `ONNXProgram`.

    `shapes` applies before any node is read, as readers build on the extents that they see.
    Unless `strict`, an ill-typed node becomes an opaque one that holds its fault.
    """
    if isinstance(source, str | os.PathLike):
        source = OnnxFile(as_path(source))
    file = source if isinstance(source, OnnxFile) else None
    path = file and file.path
    model = _parsed(file) if file else getattr(source, "model_proto", source)
    if not isinstance(model, ModelProto):
        raise InputError(
            "Expected a path, an ONNX ModelProto or torch's ONNXProgram; "
            f"got {type(source).__name__}."
        )
    try:
        return _read_model(with_valid_text(model), file, shapes, strict)
    except InvalidNode as error:
        where = f"Cannot load {path}. " if path else ""
        hint = "To look at it all the same, load it with `strict=False`."
        raise GraphError(f"{where}{str(error).removesuffix('.')}. {hint}") from None
    except (GraphError, FormatError, UnsupportedError) as error:
        if path is None:
            raise
        raise type(error)(f"Cannot load {path}. {error}") from error.__cause__


def _parsed(file: OnnxFile) -> ModelProto:
    path = file.path
    try:
        model = ModelProto.FromString(file.message)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise FormatError(f"{path} has subgraphs that nest deeper than the limit.") from None
        raise FormatError(f"{path} is truncated or damaged, or is not an ONNX model.") from None
    put_back_small(model, file.cut)
    return model


@collector_paused()
def _read_model(
    proto: ModelProto, file: OnnxFile | None, shapes: Shapes | None, strict: bool
) -> Graph:
    opsets = read_opsets(proto)
    if not proto.HasField("graph") or not opsets:
        missing = "opset" if proto.HasField("graph") else "graph"
        raise FormatError(f"It has no {missing}: it is truncated, or is not an ONNX model.")
    opsets.setdefault("", 1)
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}
    check_node_count(inlined_size(proto.graph.node, functions))
    source = proto.graph
    weights = {
        t.name for t in (*source.initializer, *(s.values for s in source.sparse_initializer))
    }
    inputs = [
        Parameter(read_type(x.type, x.name))(name=x.name)
        for x in source.input
        if x.name not in weights
    ]
    if shapes:
        shaped = with_input_shapes(Graph(inputs, []), shapes)
        inputs = [Parameter(x.type)(name=x.name) for x in shaped.inputs]
    data = RememberingWeights(file)
    # Before IR version 4, every initializer had to be listed as an input, so that meant nothing.
    defaults = {x.name: x.type for x in source.input if x.name in weights and proto.ir_version >= 4}
    model = Model(data, functions, defaults, is_strict=strict)
    namespace, results = _read_nodes(source, model, opsets, inputs)
    graph = Graph(
        inputs,
        results,
        source.name or (file.path.stem if file else "graph"),
        output_names=[y.name for y in source.output],
        keep=[call for call in namespace.unused if not isinstance(call.op, Constant)],
        metadata={"onnx": _metadata(proto, namespace.model.custom_domains)},
    )
    graph = _with_origins(graph)
    notes = {**graph.metadata["onnx"], "file": tuple(make_skeleton(proto, data, graph))}
    return Graph.from_nodes(graph.nodes, graph.name, {"onnx": notes})


def _read_nodes(
    source: GraphProto, model: Model, opsets: Mapping[str, int], inputs: Sequence[Value]
) -> tuple[Namespace, list[Value]]:
    """If a ragged sequence reaches an output or an opaque node, all is read again without them."""
    for allows_ragged in (True, False):
        for x in inputs:
            model.mark_named(x.call)
            x.call.origin = Origin(x.name, tensors=((x.name,),))
        values = {x.name: x for x in inputs}
        namespace = Namespace(replace(model, allows_ragged=allows_ragged), opsets, values)
        with contextlib.suppress(Unreadable):
            return namespace, [as_operand(y) for y in namespace.read_graph(source)]
    raise UnsupportedError("One of its outputs is an input that a function's call leaves out.")


def _metadata(proto: ModelProto, domains: dict[str, str]) -> dict[str, Any]:
    """What the file says of itself."""
    found = {
        **{field: getattr(proto, field) for field in MODEL_FIELDS},
        "opsets": read_opsets(proto),
        "graph_doc_string": proto.graph.doc_string,
        "properties": {entry.key: entry.value for entry in proto.metadata_props},
        "custom_domains": domains,
    }
    return {key: value for key, value in found.items() if value}


def _with_origins(graph: Graph) -> Graph:
    """Number the origins. Where one ONNX node became several of ours, each has that node's name."""
    nodes = {}
    for id, node in graph.nodes.items():
        op, origin = node.op, node.origin
        if op.bodies and op.is_built_in():
            op = replace(op, **{role: _with_origins(body) for role, body in op.bodies.items()})
        name, is_constant = origin.name or node.name, isinstance(op, Constant)
        origin = Origin(name, id, (), is_constant, origin.source, origin.tensors)
        nodes[id] = Node(id, op, node.inputs, node.types, node.name, origin, node.after, node.scope)
    return Graph.from_nodes(nodes, graph.name, graph.metadata)
