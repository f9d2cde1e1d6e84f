"""Which nodes the device can run, judged before any shape is known."""

from __future__ import annotations

from workbench.backends.opencl.lowered_ops import FusedKernel
from workbench.backends.opencl.plan.candidates import PORTABLE
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.plan.shape_arithmetic import reads_only_extents
from workbench.backends.opencl.plan.views import VIEWS
from workbench.ir import DType, FusedOp, Op, StoredCall, Terminal, Types, UnknownRank
from workbench.runtime.placement import is_control_flow


def declines(selector: Selector, call: StoredCall) -> str | None:
    """Why the device cannot run a node as it stands."""
    if isinstance(call.op, Terminal | FusedKernel) or reads_only_extents(call.node):
        return None
    return lacks_kernel(selector, call.op, [x.type for x in call.inputs], call.types)


def declines_parts(selector: Selector, call: StoredCall) -> str | None:
    """Why the device can run neither a node nor what legalizing would make of it."""
    reason = None if is_control_flow(call.op) else declines(selector, call)
    if reason is None or not isinstance(call.op, FusedOp):
        return reason
    try:
        parts = call.op.expansion([x.type.with_layout(None) for x in call.inputs])
    except UnknownRank:
        return reason
    reasons = (declines_parts(selector, parts.call(node.id)) for node in parts.order)
    return next(filter(None, reasons), None)


def lacks_kernel(selector: Selector, op: Op, inputs: Types, outputs: Types) -> str | None:
    """Why no kernel is sure to run `op` as it is, if none is."""
    if op.data_dependent:
        return f"the shape of {op.label}'s output depends on the data"
    if type(op) in VIEWS:
        return None
    dtypes = {type.dtype for type in (*inputs, *outputs)}
    if DType.unknown in dtypes:
        return "an element type is unknown"
    if DType.f64 in dtypes and not selector.device.has_doubles:
        return "the device has no 64-bit floats"
    # A tuned kernel may decline some shapes, so a portable one or a decomposition must follow.
    can_fall_back = isinstance(op, FusedOp) and all(type.dims is not None for type in inputs)
    candidates = [c for c in selector.candidates(op) if can_fall_back or c.family == PORTABLE]
    objections = [selector.objection(candidate, op, inputs) for candidate in candidates]
    if None in objections:
        return None
    if objections:
        return f"the kernel {candidates[-1].name} declines: {objections[-1]}"
    if isinstance(op, FusedOp) and not can_fall_back:
        return f"{op.label} cannot be decomposed while the rank of an operand is unknown"
    return f"there is no kernel for {op.label}"
