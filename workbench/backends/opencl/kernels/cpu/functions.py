"""Elementwise code that calls our own exp, erf and tanh in place of the built-in ones."""

from __future__ import annotations

import re
from typing import Any

from workbench import ops
from workbench.backends.opencl.codegen.elementwise import elementwise_launch
from workbench.backends.opencl.codegen.expressions import EXPRESSIONS, Term
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.kernels.cpu.tasks import FAMILY_NAME
from workbench.backends.opencl.kernels.portable.elementwise import epilogue_of
from workbench.backends.opencl.lowered_ops import FusedKernel
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site, kernel
from workbench.ir import DType, Op

_BUILT_IN = re.compile(r"\b(exp|erf|tanh)\(")
_BY_SIGMOID: dict[type[Op], str] = {
    ops.Sigmoid: "1 / sigmoid_divisor({0})",
    ops.Silu: "{0} / sigmoid_divisor({0})",
}


def _with_own_functions(op: Op, x: Term) -> str:
    form: Any = EXPRESSIONS[type(op)]
    template: str = form(op, x) if callable(form) else form
    if x.dtype.widened is not DType.f32:
        return template
    return _BY_SIGMOID.get(type(op)) or _BUILT_IN.sub(r"vector_\1(", template)


FUNCTIONS = Code('#include "cpu/functions.cl"\n')
VECTOR_EXPRESSIONS: dict[type[Op], Any] = dict.fromkeys(
    (ops.Exp, ops.Erf, ops.Tanh, ops.Sigmoid, ops.Silu, ops.Gelu), _with_own_functions
)


@kernel(
    (*VECTOR_EXPRESSIONS, FusedKernel), family=FAMILY_NAME, priority=Priority.GOOD, any_layout=True
)
def elementwise_functions(op: Op, site: Site) -> Launch | Declined:
    """The portable elementwise kernel, with exp, erf and tanh inlined on whole vectors."""
    epilogue = epilogue_of(op, site)
    if not any(type(step.op) in VECTOR_EXPRESSIONS for step in epilogue.steps):
        return Declined("nothing here calls exp, erf or tanh")
    launch = elementwise_launch(epilogue, site.output, site.device, VECTOR_EXPRESSIONS, [FUNCTIONS])
    return launch if (launch.width or 1) >= 4 else Declined("the rows are shorter than a vector")
