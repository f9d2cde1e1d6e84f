"""The source model without its large tensors, which a graph carries so that saving is faithful.

A large tensor stays behind as a header that says where its data is. If the data is a constant of
the graph, it is found there again, so that nothing keeps weights that passes have replaced.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import Message
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto

from workbench.formats.onnx.read.weights import Weights
from workbench.formats.onnx.types import dtype_of
from workbench.ir import Constant, FormatError, Graph, Node, Tensor
from workbench.ir.table import with_bodies

_SMALL = 1024  # bytes of data that stay in the skeleton
_NODES_AT_ONCE = 100
_EMBEDDED = "<embedded>"  # the location of a tensor that was inside the model
_FIELDS_WITH_TENSORS = frozenset({
    "graph", "functions", "training_info", "initialization", "algorithm", "node", "initializer",
    "sparse_initializer", "attribute", "attribute_proto", "t", "g", "tensors", "graphs",
    "sparse_tensor", "values", "indices",
})  # fmt: skip
_KINDS_WITH_TENSORS = frozenset(
    AttributeProto.AttributeType.Value(kind)
    for kind in ("TENSORS", "GRAPH", "GRAPHS", "SPARSE_TENSOR")
)


class Skeleton(NamedTuple):
    """An entry of the graph's metadata. `.wbg` gives it back as a plain tuple.

    Of the large tensors, by `data_key`, `places` has those that are nodes of the graph, as
    positions in `all_nodes`. `others` has the rest, such as weights that nothing reads.
    """

    packed: str
    fingerprint: str
    places: Mapping[str, int]
    others: Mapping[str, Tensor]

    def model(self) -> ModelProto:
        return ModelProto.FromString(zlib.decompress(base64.b64decode(self.packed)))


class RememberingWeights(Weights):
    """Gives the same `Tensor` each time that one message is read, as in a body that is retried."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Holding the message keeps its id from being used again.
        self._read: dict[int, tuple[TensorProto, Tensor | None]] = {}

    def read(self, proto: TensorProto) -> Tensor | None:
        if id(proto) not in self._read:
            self._read[id(proto)] = proto, super().read(proto)
        return self._read[id(proto)][1]


def put_back_small(model: ModelProto, cut: Mapping[bytes, np.ndarray]) -> None:
    """A tensor that stays in the skeleton needs its data, as does one of a type that we lack."""
    for proto in model.graph.initializer if cut else ():
        if not _is_large(proto) and proto.raw_data in cut:
            proto.raw_data = cut[proto.raw_data].tobytes()


def make_skeleton(model: ModelProto, weights: RememberingWeights, graph: Graph) -> Skeleton:
    """`graph` is what has just been read from `model` with `weights`."""
    nodes = all_nodes(graph)
    positions = {id(n.op.tensor): i for i, n in enumerate(nodes) if isinstance(n.op, Constant)}
    copy, places, others = ModelProto(), {}, {}
    in_functions = {id(t): t for function in model.functions for t in tensors_of(function)}
    for number, (proto, header) in enumerate(_copy_without_data(model, copy)):
        if proto.data_location != TensorProto.EXTERNAL:
            header.external_data.add(key="location", value=f"{_EMBEDDED}{number}")
        # Nothing has needed a tensor that fails here. Saving it reports that it is missing.
        with contextlib.suppress(FormatError):
            if (tensor := weights.read(proto)) is None:
                continue
            if id(tensor) in positions and id(proto) not in in_functions:
                places[data_key(header)] = positions[id(tensor)]
            else:
                others[data_key(header)] = tensor
    return Skeleton(_packed(copy), fingerprint(nodes, places), places, others)


def _packed(model: ModelProto) -> str:
    """Empties `model.graph.node`. Protobuf merges messages that follow each other, so the nodes go
    a few at a time: with torch's stack traces, they are megabytes of text.
    """
    packer, nodes, parts = zlib.compressobj(1), model.graph.node, []
    for start in range(0, len(nodes), _NODES_AT_ONCE):
        some = ModelProto()
        some.graph.node.extend(nodes[start : start + _NODES_AT_ONCE])
        parts.append(packer.compress(some.SerializeToString()))
    del nodes[:]
    parts += [packer.compress(model.SerializeToString()), packer.flush()]
    return base64.b64encode(b"".join(parts)).decode()


def all_nodes(graph: Graph) -> list[Node]:
    return list(with_bodies(graph.nodes[id] for id in sorted(graph.nodes)))


def data_key(header: TensorProto) -> str:
    entries = {entry.key: entry.value for entry in header.external_data}
    place = entries.get("location"), entries.get("offset")
    return repr((*place, header.name, header.data_type, *header.dims))


def fingerprint(nodes: list[Node], places: Mapping[str, int]) -> str:
    """A digest of all that the nodes say, except the data of the tensors at `places`."""
    large = {id(_tensor(nodes[place])): place for place in places.values() if place < len(nodes)}
    digest = hashlib.blake2b(digest_size=16)
    for node in nodes:
        op, tensor = node.op, _tensor(node)
        if tensor is None:
            stated: Any = [x for name, x in op.attributes.items() if name not in op.bodies]
        elif id(tensor) in large:
            stated = tensor.type.dtype, tensor.type.dims, large[id(tensor)]
        else:
            stated = tensor.type.dtype, tensor.type.dims
            digest.update(tensor.array.tobytes())
        edges = [(ref.node, ref.output) for ref in node.edges]
        digest.update(repr((node.id, op.label, stated, edges, node.name, node.scope)).encode())
    return digest.hexdigest()


def _tensor(node: Node) -> Tensor | None:
    return node.op.tensor if isinstance(node.op, Constant) else None


def tensors_of(message: Message) -> Iterator[TensorProto]:
    """The tensors in a message, at any depth, but for those of nodes that have only small ones."""
    if isinstance(message, TensorProto):
        yield message
    elif _may_hold_large_tensors(message):
        for field, value in message.ListFields():
            if field.name in _FIELDS_WITH_TENSORS and field.type == field.TYPE_MESSAGE:
                for item in [value] if isinstance(value, Message) else value:
                    yield from tensors_of(item)


def _may_hold_large_tensors(message: Message) -> bool:
    if not isinstance(message, NodeProto):
        return True
    return any(
        _is_large(a.t) if a.type == AttributeProto.TENSOR else a.type in _KINDS_WITH_TENSORS
        for a in message.attribute
    )


def _copy_without_data(source: Any, copy: Any) -> Iterator[tuple[TensorProto, TensorProto]]:
    """Fill `copy`. Gives each large tensor of `source` with the header that stands for it."""
    if isinstance(source, TensorProto) and _is_large(source):
        copy.dims.extend(source.dims)
        copy.data_type, copy.data_location = source.data_type, TensorProto.EXTERNAL
        for name in filter(source.HasField, ("name", "doc_string")):
            setattr(copy, name, getattr(source, name))
        copy.metadata_props.extend(source.metadata_props)
        if source.data_location == TensorProto.EXTERNAL:
            copy.external_data.extend(source.external_data)
        yield source, copy
    elif isinstance(source, TensorProto) or not _may_hold_large_tensors(source):
        copy.CopyFrom(source)
    else:
        copy.SetInParent()
        for field, value in source.ListFields():
            target = getattr(copy, field.name)
            is_searched = field.name in _FIELDS_WITH_TENSORS and field.type == field.TYPE_MESSAGE
            if isinstance(value, Message) and is_searched:
                yield from _copy_without_data(value, target)
            elif is_searched:
                for item in value:
                    yield from _copy_without_data(item, target.add())
            elif isinstance(value, Message):
                target.CopyFrom(value)
            elif isinstance(value, str | bytes | int | float):
                setattr(copy, field.name, value)
            else:
                target.extend(value)


def _is_large(proto: TensorProto) -> bool:
    """Lists of wide integers stay as they are, since they would grow as raw data."""
    if proto.data_location == TensorProto.EXTERNAL:
        return True
    size = math.prod(proto.dims) * dtype_of(proto.data_type).bits // 8
    is_wide_integer = proto.data_type in (TensorProto.INT32, TensorProto.INT64)
    return size > _SMALL and (proto.HasField("raw_data") or not is_wide_integer)
