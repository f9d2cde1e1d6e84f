"""Cutting a GPU's long launches into slices, each of which ends well before its watchdog acts.

Windows resets a GPU that is busy with one launch for 2 s, and Linux's drivers have such limits too.
A slice is a part of the launch's work-groups, started with a global offset.
"""

from __future__ import annotations

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyopencl as cl

from workbench.backends.opencl.codegen.formulas import Bindings, formula, tuple_of
from workbench.backends.opencl.codegen.sizes import ceil_div, formula_of, shape_formula
from workbench.backends.opencl.codegen.source import GROUP_ID_IN_SLICES
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.plan.candidates import PORTABLE
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.ir import DType, Op, TensorType

OPERATIONS_AN_ITEM = 2_000_000
"""What one launch may ask of each work-item that the device runs at a time. At a cautious 100 ns
an operation, that is 0.2 s."""

TOO_LONG = "its launch cannot be cut, and may outlast the GPU's watchdog"

_OPERATIONS_AN_ELEMENT = 16  # for each that is read or written
_HOPELESS = 16  # times `OPERATIONS_AN_ITEM`
_ANY_GROUP = 256  # a slice of a launch that leaves its groups to the driver is a multiple of this
_SEES_THE_WHOLE_LAUNCH = re.compile(r"\bget_(?:global_size|num_groups|global_linear_id)\b")

Sizes = tuple[int, ...]
_Described = tuple[tuple[DType, Sizes], ...]


class Slice(NamedTuple):
    work: Sizes
    offset: Sizes


class Watchdog:
    """Knows the modelled work of each kernel of a plan, as a formula of the call's shapes."""

    def __init__(self, kernels: Sequence[Kernel], device: DeviceInfo) -> None:
        # The import registers a family, which a CPU has no use for.
        from workbench.backends.opencl.kernels.gpu.occupancy import items_to_fill

        self._kernels, self._resident = kernels, items_to_fill(device)
        launches = Counter(kernel.node for kernel in kernels)
        self._efforts: dict[Any, list[int]] = {}
        for position, kernel in enumerate(kernels):  # The layers of a model share their formulas.
            flops, elements = _flops_of(kernel), _elements_of(kernel.parameters.tensors)
            # A kernel may touch only a few elements of an operand, as a gather does, or of an
            # output that another launch has filled.
            is_alone = launches[kernel.node] == 1 and kernel.family == PORTABLE
            written = _elements_of(kernel.parameters.writes.values() if is_alone else ())
            effort = formula(tuple_of, flops, elements, written)
            self._efforts.setdefault(effort, []).append(position)

    def slices(self, bindings: Bindings) -> dict[int, list[Slice]]:
        """For each launch of this call that is too long, by its position."""
        found = {}
        for position, slices, is_hopeless in self._long_launches(bindings):
            if len(slices) > 1:
                found[position] = slices
            if is_hopeless:
                advice = "With fixed shapes it runs on the host, unless you choose it by name."
                warnings.warn(f"{self._kernels[position]}: {TOO_LONG}. {advice}", stacklevel=2)
        return found

    def hopeless(self, bindings: Bindings) -> list[Kernel]:
        """The kernels with so few work-items that even a slice is far too long."""
        return [self._kernels[n] for n, _, is_so in self._long_launches(bindings) if is_so]

    def _long_launches(self, bindings: Bindings) -> Iterator[tuple[int, list[Slice], bool]]:
        for effort, positions in self._efforts.items():
            flops, elements, written = bindings[effort]
            operations = flops + elements * _OPERATIONS_AN_ELEMENT
            for position in positions if operations > OPERATIONS_AN_ITEM else ():
                kernel = self._kernels[position]
                work = bindings[shape_formula(kernel.work)]
                if not all(work):
                    continue
                slices = self._cut(kernel, work, operations)
                certain = flops + written * _OPERATIONS_AN_ELEMENT
                each_item = certain / len(slices) / self._busy_items(kernel, work)
                yield position, slices, each_item > _HOPELESS * OPERATIONS_AN_ITEM

    def _busy_items(self, kernel: Kernel, work: Sizes) -> int:
        """A portable kernel's only group may have been rounded up from a single work-item."""
        is_alone = kernel.family == PORTABLE and work == kernel.group
        return 1 if is_alone else min(self._resident, math.prod(work))

    def _cut(self, kernel: Kernel, work: Sizes, operations: int) -> list[Slice]:
        """A slice that no longer fills the device would take no less time than a larger one."""
        wanted = ceil_div(operations, self._resident * OPERATIONS_AN_ITEM)
        count = min(wanted, ceil_div(math.prod(work), self._resident))
        if count <= 1 or not _can_be_cut(kernel.source):
            return [Slice(work, (0,) * len(work))]
        group = kernel.group or (_ANY_GROUP,) * len(work)
        axis = max(range(len(work)), key=lambda n: work[n] / group[n])
        step = ceil_div(ceil_div(work[axis], group[axis]), count) * group[axis]
        return [
            Slice(
                (*work[:axis], min(step, work[axis] - start), *work[axis + 1 :]),
                tuple(start * (n == axis) for n in range(len(work))),
            )
            for start in range(0, work[axis], step)
        ]


class SlicedEvent:
    """Stands for the events of all slices of a launch, with the times of the whole."""

    def __init__(self, first: cl.Event, last: cl.Event) -> None:
        self._first, self._last, self.profile = first, last, self

    queued = property(lambda self: self._first.profile.queued)
    start = property(lambda self: self._first.profile.start)
    end = property(lambda self: self._last.profile.end)


def enqueue_in_slices(
    queue: cl.CommandQueue, handle: cl.Kernel, slices: Sequence[Slice], group: Sizes | None
) -> SlicedEvent:
    events = []
    for work, offset in slices:
        queue.flush()  # or the driver could send all slices to the device as one job
        events.append(cl.enqueue_nd_range_kernel(queue, handle, work, group, offset))
    return SlicedEvent(events[0], events[-1])


def _can_be_cut(source: str) -> bool:
    knows_its_group = "get_group_id" not in source or GROUP_ID_IN_SLICES in source
    return knows_its_group and not _SEES_THE_WHOLE_LAUNCH.search(source)


def _elements_of(tensors: Iterable[TensorView]) -> Any:
    return formula_of(sum(tensor.size for tensor in tensors))


def _flops_of(kernel: Kernel) -> Any:
    """Those of a product or the like. Any other op does a few for each element that it touches."""
    selection = kernel.selection
    if not (selection and selection.choice and selection.site.op.compute_bound):
        return 0
    if kernel.candidate != selection.choice.name:
        return 0
    site = selection.site
    return formula(_flops, site.op, _described(site.inputs), _described(site.outputs))


def _described(tensors: Sequence[TensorView]) -> Any:
    return formula(tuple_of, *(formula(tuple_of, x.dtype, shape_formula(x.shape)) for x in tensors))


def _flops(op: Op, inputs: _Described, outputs: _Described) -> int:
    flops = op.flops(*([TensorType(*each) for each in side] for side in (inputs, outputs)))
    return flops if isinstance(flops, int) else 0
