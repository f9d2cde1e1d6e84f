"""Which nodes the device can run, judged before any shape is known."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from workbench.backends.opencl.candidates import PORTABLE
from workbench.backends.opencl.device_tensor import DeviceArray
from workbench.backends.opencl.fused_kernel import FusedKernel
from workbench.backends.opencl.kernels.portable.views import VIEWS
from workbench.backends.opencl.loops import run_counted_loop
from workbench.backends.opencl.memory import Memory
from workbench.backends.opencl.runner import DeviceRunner, Stopwatch
from workbench.backends.opencl.selection import Selector
from workbench.backends.opencl.shape_arithmetic import find_shape_arithmetic, reads_only_extents
from workbench.ir import DType, FusedOp, Graph, Op, Ref, StoredCall, Terminal, Types, UnknownRank
from workbench.ops.control import Loop
from workbench.runtime.placement import Datum, Place, is_control_flow
from workbench.runtime.stages import PlacedGraph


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
    # A tuned kernel may decline some shapes, so it needs a portable one or a decomposition behind.
    can_fall_back = isinstance(op, FusedOp) and all(type.dims is not None for type in inputs)
    candidates = [c for c in selector.candidates(op) if can_fall_back or c.family == PORTABLE]
    objections = [candidate.objection(op, inputs) for candidate in candidates]
    if None in objections:
        return None
    if objections:
        return f"the kernel {candidates[-1].name} declines: {objections[-1]}"
    if isinstance(op, FusedOp) and not can_fall_back:
        return f"{op.label} cannot be decomposed while the rank of an operand is unknown"
    return f"there is no kernel for {op.label}"


class DevicePlace(Place):
    """The device, for one executable: its stages share constants and temporaries."""

    name = "device"

    def __init__(self, selector: Selector) -> None:
        self.selector = selector
        self.memory = Memory(selector.device)
        self.stopwatch = Stopwatch()

    def declines(self, call: StoredCall) -> str | None:
        return declines(self.selector, call)

    def prepare(self, stage: Graph, whole: Graph) -> DeviceRunner:
        # Each runner has its own choices, as ids in a body may repeat those outside it.
        return DeviceRunner(
            stage, whole, replace(self.selector, overrides={}), self.memory, self.stopwatch
        )

    def receive(self, datum: Datum) -> DeviceArray:
        device = self.selector.device
        if isinstance(datum, DeviceArray) and datum.device.handle == device.handle:
            return datum
        return DeviceArray.of(device, np.asarray(datum))

    def run_loop(
        self, op: Loop, body: PlacedGraph, operands: Sequence[Datum]
    ) -> Sequence[Datum] | None:
        with self.selector.device.reporting_failures():
            return run_counted_loop(op, body, operands, self.selector.device)

    def needed_first(self, graph: Graph) -> Collection[Ref]:
        return find_shape_arithmetic(graph).needed
