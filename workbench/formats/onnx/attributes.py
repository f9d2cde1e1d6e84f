"""Attribute values, between ONNX's messages and the plain data that ops hold."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, defs, helper, numpy_helper

from workbench.formats.onnx.read.weights import Weights
from workbench.formats.onnx.registry import NEWEST_OPSET, find_schema
from workbench.formats.onnx.types import CODES
from workbench.ir import DType, GraphError, Tensor


def read_attribute(proto: AttributeProto, weights: Weights) -> Any:
    """A number, a string, a Tensor or a tuple of these; anything else as the message's bytes."""
    value: Any = None
    try:
        match proto.type:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.INTS:
                return tuple(proto.ints)
            case AttributeProto.STRING:
                return proto.s.decode()
            case AttributeProto.FLOATS:
                value = tuple(proto.floats) or None
            case AttributeProto.STRINGS:
                value = tuple(text.decode() for text in proto.strings) or None
            case AttributeProto.TENSOR:
                value = weights.read(proto.t)
            case AttributeProto.SPARSE_TENSOR:
                value = weights.read_sparse(proto.sparse_tensor)
    except UnicodeDecodeError:
        pass
    return proto.SerializeToString() if value is None else value


def check_attributes(node: NodeProto, schema: defs.OpSchema | None) -> None:
    """Each must be of the kind that the schema says, though a whole number will do for a float."""
    formals: Any = schema.attributes if schema and node.attribute else {}
    for proto in (proto for proto in node.attribute if proto.name in formals):
        kinds = proto.type, int(formals[proto.name].type)
        given, wanted = map(AttributeProto.AttributeType.Name, kinds)
        fits = wanted in (given, given.replace("INT", "FLOAT"))
        is_blank = wanted.endswith("S") and given in ("INTS", "FLOATS", "STRINGS")
        if not fits and not (is_blank and not getattr(proto, given.lower())):
            raise GraphError(f"its attribute {proto.name!r} is {given}, and must be {wanted}")


def is_empty_list(value: Any) -> bool:
    """A list with nothing in it is kept as its message, which remembers what it is a list of."""
    if not isinstance(value, bytes):
        return False
    proto = AttributeProto.FromString(value)
    is_list = proto.type in (AttributeProto.FLOATS, AttributeProto.STRINGS)
    return is_list and not proto.floats and not proto.strings


def write_attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, bytes):
        proto = AttributeProto.FromString(value)
        proto.name = name
        return proto
    if isinstance(value, Tensor):
        value = value.array
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    if isinstance(value, DType):
        value = CODES[value]
    if isinstance(value, tuple | list) and not value:
        return AttributeProto(name=name, type=AttributeProto.INTS)
    return helper.make_attribute(name, value)


@cache
def default_attributes(domain: str, op_type: str, opset: int) -> dict[str, Any]:
    # Runtimes took some ops, such as LayerNormalization, before any opset had them.
    schema = find_schema(domain, op_type, opset) or find_schema(domain, op_type, NEWEST_OPSET)
    defaults = {name: a.default_value for name, a in schema.attributes.items()} if schema else {}
    return {name: read_attribute(d, Weights()) for name, d in defaults.items() if d.type}
