"""One launch copied out of a run, so that it can be tried again elsewhere."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.backends.opencl.binding import NO_FAULT, BoundPlan, Externals
from workbench.backends.opencl.kernel import Kernel
from workbench.backends.opencl.planner import Plan
from workbench.backends.opencl.tensors import Storage, TensorView


@dataclass
class CapturedLaunch:
    """Plain data, which can be pickled."""

    source: str
    entry: str
    work: tuple[int, ...]
    group: tuple[int, ...] | None
    arguments: list[np.ndarray | np.integer]
    """In the kernel's order: the bytes of each buffer before the launch, and each scalar."""
    outputs: dict[int, TensorView]
    """By argument position. `view.read_from(bytes)` gives what the kernel wrote."""
    results: dict[int, np.ndarray]
    """By argument position: what the kernel wrote in the run."""
    node_inputs: list[np.ndarray | None]
    """The operands of the kernel's node, in their logical shapes; None for one that is not read."""


def capturing(
    wanted: Kernel, keep: Callable[[CapturedLaunch], None]
) -> Callable[[Plan, BoundPlan, Externals], None]:
    """A way to run plans that hands `keep` each launch of `wanted`."""

    def run(plan: Plan, bound: BoundPlan, externals: Externals) -> None:
        started: dict[int, CapturedLaunch] = {}
        node_inputs: list[np.ndarray | None] = []

        def content(view: TensorView) -> np.ndarray | None:
            is_on_device = view.storage in bound.used and view.storage.load is None
            return bound.read(view, externals) if is_on_device else view.value

        def before(position: int) -> None:
            kernel = plan.kernels[position]
            if kernel.node is wanted.node and kernel.ordinal == 0:
                refs = plan.graph.nodes[kernel.node.id].inputs
                node_inputs[:] = (content(plan.values[ref]) for ref in refs)
            if kernel.node is wanted.node and kernel.ordinal == wanted.ordinal:
                started[position] = _captured(kernel, bound, externals, node_inputs)

        def after(position: int) -> None:
            if launch := started.get(position):
                tensors = plan.kernels[position].assembly.tensors
                launch.results = {n: bound.read(tensors[n], externals) for n in launch.outputs}
                keep(launch)

        bound.run_slowly(externals, before, after)

    return run


def _captured(
    kernel: Kernel, bound: BoundPlan, externals: Externals, node_inputs: list[np.ndarray | None]
) -> CapturedLaunch:
    assembly = kernel.assembly
    buffers = [bound.content(tensor.storage, externals) for tensor in assembly.tensors]
    fault = [np.array([NO_FAULT], np.int32), np.int32(0)] if assembly.fault else []
    outputs = {
        position: replace(tensor, storage=Storage(tensor.storage.nbytes))
        for position, tensor in enumerate(assembly.writes.values(), len(assembly.reads))
    }
    arguments: list[Any] = [*buffers, *assembly.sizes.values(), *fault]
    return CapturedLaunch(
        kernel.source, kernel.name, kernel.work, kernel.group, arguments, outputs, {}, node_inputs
    )
