"""The launches of one node copied out of a run, so that they can be tried again elsewhere."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.execute.binding import BoundPlan, Externals
from workbench.backends.opencl.execute.counters import HookedRecorder
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.ir import Graph
from workbench.runtime.recorder import Recorder

UNWRITTEN = 0xFF  # as bytes of any float, a NaN


class CapturedLaunch(NamedTuple):
    """Plain data, which can be pickled."""

    version: KernelSource
    buffers: dict[str, int]
    """The kernel's pointers in order, each with its position in the list of buffers."""
    written: frozenset[int]
    scalars: tuple[np.integer, ...]
    fault: str | None
    """What it means if the kernel raises its fault. Two more arguments then end the list."""


@dataclass
class CapturedNode:
    """`kernel` is the one asked for, as this run's plan has it, and `position` its launch."""

    kernel: Kernel
    position: int
    launches: list[CapturedLaunch]
    buffers: list[np.ndarray]
    """The bytes before the first launch. Those that are written first are all `UNWRITTEN`."""
    outputs: list[tuple[int, TensorView]]
    """Positions in `buffers`, and how the results lie in them."""
    operands: list[np.ndarray] | None
    """What the node computes `outputs` from. None for a copy, which does not compute the node."""


def capturing(wanted: Kernel, stage: Graph, keep: Callable[[CapturedNode], None]) -> Recorder:
    """A recorder that hands `keep` the node of `wanted`, in `stage`, each time that it runs."""

    def launch_hook(running: Graph, bound: BoundPlan, externals: Externals) -> None:
        if running is not stage:
            return bound.run(externals)
        span = _span(bound.plan.kernels, wanted)

        def before(position: int) -> None:
            if span and position == span.start:
                kernels = bound.plan.kernels[span.start : span.stop]
                keep(_captured(kernels, wanted.ordinal, stage, bound, externals))

        return bound.run_slowly(externals, before, lambda position: None)

    return HookedRecorder(launch_hook=launch_hook)


def _span(kernels: Sequence[Kernel], wanted: Kernel) -> range:
    """The positions of `wanted` and of its neighbours that work on the same node."""
    found = (n for n, each in enumerate(kernels) if _key(each) == _key(wanted))
    if (start := next(found, None)) is None:
        return range(0)
    stop = start + 1
    while start > 0 and kernels[start - 1].node.id == wanted.node.id:
        start -= 1
    while stop < len(kernels) and kernels[stop].node.id == wanted.node.id:
        stop += 1
    return range(start, stop)


def _key(kernel: Kernel) -> tuple[int, int]:
    return kernel.node.id, kernel.ordinal


def _captured(
    kernels: Sequence[Kernel], ordinal: int, stage: Graph, bound: BoundPlan, externals: Externals
) -> CapturedNode:
    plan = bound.plan
    numbers: dict[Storage, int] = {}
    buffers: list[np.ndarray] = []
    launches = []
    for kernel in kernels:
        parameters = kernel.parameters
        tensors = {**parameters.reads, **parameters.writes}
        for name, tensor in tensors.items():
            if tensor.storage not in numbers:
                numbers[tensor.storage] = len(buffers)
                buffers.append(bound.content(tensor.storage, externals))
                if name in parameters.writes:
                    buffers[-1].fill(UNWRITTEN)
        launches.append(
            CapturedLaunch(
                kernel.original,
                {name: numbers[tensor.storage] for name, tensor in tensors.items()},
                frozenset(numbers[tensor.storage] for tensor in parameters.writes.values()),
                tuple(map(kernel.index_type, parameters.sizes.values())),
                parameters.fault,
            )
        )
    position = next(n for n, kernel in enumerate(kernels) if kernel.ordinal == ordinal)
    kernel = kernels[position]
    outputs, operands = list(kernel.parameters.writes.values()), None
    if any(each.selection for each in kernels):
        results = [plan.values[ref] for ref in kernel.node.outputs]
        if all(result.storage in numbers for result in results):
            outputs = results
            refs = stage.nodes[kernel.node.id].inputs
            operands = [_read(plan.values[ref], bound, externals) for ref in refs]
    placed = [(numbers[y.storage], replace(y, storage=Storage(y.storage.nbytes))) for y in outputs]
    return CapturedNode(kernel, position, launches, buffers, placed, operands)


def _read(tensor: TensorView, bound: BoundPlan, externals: Externals) -> np.ndarray:
    if (known := tensor.value) is not None:
        return known
    plan = bound.plan
    if tensor.size and tensor.storage in {*plan.storages, *(x.storage for x in plan.inputs)}:
        return bound.read(tensor, externals)
    return np.zeros(tensor.shape, tensor.dtype.numpy)  # only its shape is used
