"""Writers use the forms of opset 13 and later. This gives the forms of opsets 11 and 12."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.formats.onnx.attributes import default_attributes
from workbench.formats.onnx.registry import find_schema
from workbench.ir import DType, Value, constant

if TYPE_CHECKING:
    from workbench.formats.onnx.write.lowering import Lowering
    from workbench.formats.onnx.write.planned import Wire

CURRENT_FORMS = 13
# Their second input was an attribute of this name.
_ONCE_ATTRIBUTES = {"ReduceSum": "axes", "Split": "split", "Squeeze": "axes", "Unsqueeze": "axes"}
_STRICT = {"GreaterOrEqual": "Greater", "LessOrEqual": "Less"}


def older_form(
    out: Lowering, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any]
) -> tuple[str, list[Any], dict[str, Any]]:
    """The last node of the same computation in `out.opset`. It asks for a later one if it must."""
    inputs, attributes = list(inputs), dict(attributes)
    # The writers give wires in place of values where they compute with extents.
    has_floats = any(isinstance(x, Value) and x.dtype.is_float for x in inputs)
    if op_type in _ONCE_ATTRIBUTES and inputs[1:]:
        listed = inputs.pop()
        listed = listed.type.integers if isinstance(listed, Value) else listed
        if listed is None:
            out.require_opset(CURRENT_FORMS)
        attributes[_ONCE_ATTRIBUTES[op_type]] = tuple(listed or ())
    elif op_type == "Resize":  # its region and scales could be empty, but not left out
        inputs[1:3] = [constant(np.zeros(0), DType.f32) if x is None else x for x in inputs[1:3]]
    elif op_type in ("Softmax", "LogSoftmax"):
        return _softmax(out, op_type, inputs[0], attributes["axis"])
    elif op_type in _STRICT and out.opset < 12:
        return "Or", [out.node(_STRICT[op_type], *inputs), out.node("Equal", *inputs)], {}
    elif op_type in ("Max", "Min") and out.opset < 12 and not has_floats:
        return "Where", [out.node("Greater" if op_type == "Max" else "Less", *inputs), *inputs], {}
    elif op_type == "Clip" and out.opset < 12 and inputs[0].dtype is not DType.f32:
        x, low, high = inputs
        raised: Wire = out.node("Where", out.node("Less", x, low), low, x)
        return "Where", [out.node("Greater", raised, high), high, raised], {}
    return op_type, inputs, _known_attributes(out, op_type, attributes)


def _softmax(
    out: Lowering, op_type: str, x: Value, axis: int
) -> tuple[str, list[Any], dict[str, Any]]:
    """It took all the axes from `axis` on, so any other than the last is moved there and back."""
    if axis != -1 and x.type.dims is None:
        out.require_opset(CURRENT_FORMS)
    if axis == -1 or axis == x.rank - 1:
        return op_type, [x], {"axis": -1 if x.type.dims is None else x.rank - 1}
    order = list(range(x.rank))
    order[axis], order[-1] = order[-1], order[axis]
    normalised = out.node("Transpose", x, perm=order)
    normalised = out.plain_node(op_type, [normalised], {"axis": x.rank - 1})[0]
    return "Transpose", [normalised], {"perm": order}


def _known_attributes(out: Lowering, op_type: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """An attribute that the opset lacks is left out if it is at its later default."""
    schema, defaults = find_schema("", op_type, out.opset), default_attributes("", op_type, 13)
    if schema is None:
        return attributes
    for name in attributes.keys() - schema.attributes.keys():
        if name not in defaults or attributes.pop(name) != defaults[name]:
            later = find_schema("", op_type, 12)
            out.require_opset(12 if later and name in later.attributes else CURRENT_FORMS)
    return attributes
