"""The candidate for elementwise ops, alone or fused into a chain."""

from __future__ import annotations

from workbench import ops
from workbench.backends.opencl.codegen.elementwise import elementwise_launch
from workbench.backends.opencl.codegen.epilogue import ElementwiseStep, Epilogue, as_operand
from workbench.backends.opencl.codegen.expressions import EXPRESSIONS
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.lowered_ops import FusedKernel
from workbench.backends.opencl.plan.candidates import Site, kernel
from workbench.ir import Op


@kernel([*EXPRESSIONS, ops.Convert, FusedKernel], any_layout=True)
def elementwise(op: Op, site: Site) -> Launch:
    """Reads each operand once, in whatever layout it lies, and writes only the last value."""
    return elementwise_launch(epilogue_of(op, site), site.output, site.device)


def add_expression(op: type[Op], template: str) -> None:
    """Let a user's elementwise op run, and fuse, on the device. See `expressions`."""
    EXPRESSIONS[op] = template
    kernel(op, any_layout=True)(elementwise)


def epilogue_of(op: Op, site: Site) -> Epilogue:
    """All that an elementwise node computes, whether it is one op or many."""
    if isinstance(op, FusedKernel):
        return op.epilogue(site.inputs)
    step = ElementwiseStep(op, tuple(range(len(site.inputs))), site.output.dtype)
    return Epilogue(tuple(map(as_operand, site.inputs)), (step,))
