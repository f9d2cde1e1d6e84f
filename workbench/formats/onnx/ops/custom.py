"""Ops that ONNX lacks: a user's own classes, and our fused ops saved as local functions."""

from __future__ import annotations

import dataclasses
from typing import Any

from onnx import FunctionProto

from workbench.formats.onnx.read.source import FileNode
from workbench.formats.onnx.types import dtype_of
from workbench.ir import DType, GraphError, Op, Tensor
from workbench.ops.foreign import Foreign

OUR_DOMAIN = "workbench"
USERS_DOMAIN = "workbench.custom"


def onnx_name(kind: type[Op]) -> str:
    """A user's class cannot have the name of one of ours, so it may state another."""
    return getattr(kind, "onnx_name", kind.__name__)


def _find_class(source: FileNode, function: FunctionProto | None) -> type[Op] | None:
    if function is not None:
        return Op.registry.get(function.doc_string) if source.domain == OUR_DOMAIN else None
    own = {onnx_name(kind): kind for kind in Op.registry.values() if not kind.is_built_in()}
    return None if source.has_body else own.get(source.op_type)


def user_op(source: FileNode, function: FunctionProto | None, domains: dict[str, str]) -> Op | None:
    """The op whose class the node names, if any. `domains` learns where a user's op came from."""
    kind, is_ours = _find_class(source, function), function is not None
    if kind is None:
        return None
    fields = {field.name: str(field.type) for field in dataclasses.fields(kind)}
    options = {name: _typed(x, fields.get(name, "")) for name, x in source.attributes.items()}
    try:
        op = kind(**options)
    except TypeError as error:
        if is_ours:
            return None  # another version wrote it, and its body says what it means
        raise GraphError(f"the class {kind.__name__} cannot take its attributes: {error}") from None
    if not is_ours:
        domains[source.op_type] = source.domain
    return op


def _typed(value: Any, annotation: str) -> Any:
    if isinstance(value, int) and "DType" in annotation:
        return dtype_of(value)
    return bool(value) if annotation in ("bool", str(bool)) else value


def plain_attributes(op: Op) -> dict[str, Any] | None:
    """The attributes of `op`, if a node can hold them so that `user_op` gets the same op back."""
    if isinstance(op, Foreign):
        return None
    stated = op.stated_attributes

    def is_plain(value: Any) -> bool:
        if isinstance(value, tuple):
            return all(isinstance(item, int | float | str) for item in value)
        return isinstance(value, int | float | str | DType | Tensor)

    return stated if all(map(is_plain, stated.values())) else None
