"""Telling whether a saved model is its source, by ONNX's own reading of both."""

import hashlib

import onnx
from onnx import numpy_helper


def differences(source, saved):
    """The fields in which two models differ. How a tensor's data is stored does not count."""
    source, saved = _with_digests(source), _with_digests(saved)
    found = [f"graph.{name}" for name in _differing(source.graph, saved.graph)]
    return found + [name for name in _differing(source, saved) if name != "graph"]


def _differing(first, second):
    names = (field.name for field in first.DESCRIPTOR.fields)
    return [name for name in names if getattr(first, name) != getattr(second, name)]


def _with_digests(model):
    """`model` is a path or a ModelProto. A copy of it has a digest for each tensor's data."""
    is_loaded = isinstance(model, onnx.ModelProto)
    copy = onnx.ModelProto.FromString(model.SerializeToString()) if is_loaded else onnx.load(model)
    pending = [copy]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            _digest(message)
            continue
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if hasattr(value, "ListFields") else value
    return onnx.ModelProto.FromString(copy.SerializeToString())  # which frees the data


def _digest(tensor):
    if tensor.data_type != onnx.TensorProto.STRING:
        digest = hashlib.sha256(numpy_helper.to_array(tensor).tobytes()).digest()
        for name in ("float", "double", "int32", "int64", "uint64", "external"):
            tensor.ClearField(f"{name}_data")
        tensor.ClearField("data_location")
        tensor.raw_data = digest
