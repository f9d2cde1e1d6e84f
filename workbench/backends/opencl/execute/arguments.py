"""Where each argument of each kernel of a plan comes from."""

from __future__ import annotations

import enum
from typing import NamedTuple

from workbench.backends.opencl.codegen.sizes import formula_of, shape_formula
from workbench.backends.opencl.codegen.tensors import Storage
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.plan import Plan


class Supply(enum.Enum):
    """The list that an argument's `number` is a position in."""

    LASTING = enum.auto()
    """The fault flag, the constants, and then the slots. They rarely change."""
    PASSING = enum.auto()
    """`CallSizes.contents`, the inputs, and then the outputs."""
    SCALAR = enum.auto()
    """`CallSizes.scalars`."""
    FAULT_CODE = enum.auto()
    """The plan's kernels: it is the number itself."""


class Argument(NamedTuple):
    supply: Supply
    number: int


class Arguments:
    """For each kernel of a plan, by position: its arguments, and its work in `CallSizes.works`."""

    def __init__(self, plan: Plan) -> None:
        formulas = plan.formulas
        self.constants = [each for each in plan.storages if each.load and not each.content]
        self._scalars = {size: n for n, size in enumerate(formulas.scalars)}
        contents = {content: n for n, content in enumerate(formulas.contents)}
        callers = enumerate((*plan.inputs, *plan.outputs), len(contents))
        slots = plan.slots.number_of.items()
        self._buffers: dict[Storage, Argument] = {
            **{view.storage: Argument(Supply.PASSING, n) for n, view in callers},
            **{
                s: Argument(Supply.PASSING, contents[s.content]) for s in plan.storages if s.content
            },
            **{s: Argument(Supply.LASTING, n) for n, s in enumerate(self.constants, 1)},
            **{s: Argument(Supply.LASTING, 1 + len(self.constants) + n) for s, n in slots},
        }
        self.of_kernel = [self._list(*each) for each in enumerate(plan.kernels)]
        works = {work: n for n, work in enumerate(formulas.works)}
        self.work_of_kernel = [works[shape_formula(kernel.work)] for kernel in plan.kernels]

    def _list(self, position: int, kernel: Kernel) -> list[Argument]:
        parameters = kernel.parameters
        sizes = map(formula_of, parameters.sizes.values())
        fault = Argument(Supply.LASTING, 0), Argument(Supply.FAULT_CODE, position)
        return [
            *(self._buffers[tensor.storage] for tensor in parameters.tensors),
            *(Argument(Supply.SCALAR, self._scalars[size]) for size in sizes),
            *(fault if parameters.fault else ()),
        ]
