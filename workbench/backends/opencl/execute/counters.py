"""Runs that are watched: times from OpenCL events, the buffer plan, values, and a launch hook."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from workbench.backends.opencl.codegen.tensors import Storage
from workbench.backends.opencl.execute.binding import BoundPlan, Externals
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.plan import Plan
from workbench.ir import Graph, Terminal
from workbench.runtime import BufferUse, Event
from workbench.runtime.executable import Observer
from workbench.runtime.recorder import Recorder


@dataclass
class HookedRecorder(Recorder):
    """Its `launch_hook(stage, bound, externals)` runs each stage in place of the runner."""

    launch_hook: Callable[[Graph, BoundPlan, Externals], None] = field(kw_only=True)


def run_recorded(stage: Graph, bound: BoundPlan, externals: Externals, recorder: Recorder) -> None:
    """Run once, in the way that `recorder` asks for."""
    if isinstance(recorder, HookedRecorder):
        recorder.launch_hook(stage, bound, externals)
    elif recorder.observer:
        _observe_values(bound, externals, recorder.observer)
    elif recorder.events is not None:
        _record_counters(stage, bound, externals, recorder)
    else:
        bound.run(externals)


def _record_counters(
    stage: Graph, bound: BoundPlan, externals: Externals, recorder: Recorder
) -> None:
    """Run once, and add an event for each kernel."""
    began = recorder.now()
    times = bound.run_timed(externals)
    with recorder.paused():
        plan, device = bound.plan, bound.device
        kernels = [plan.kernels[each.position] for each in times]
        if recorder.owner is None:
            recorder.buffers += _buffer_uses(plan, kernels, len(recorder.events or ()))
        main = _main_kernels(kernels, [each.duration for each in times])
        for kernel, (_, start, duration) in zip(kernels, times, strict=True):
            since = began + start
            work = _modelled_work(kernel, stage, bound, kernel in main)
            recorder.add(
                Event(kernel.name, "kernel", kernel.node.id, since, duration, *work, str(device))
            )


def _observe_values(bound: BoundPlan, externals: Externals, observe: Observer) -> None:
    """Run once, and show each node's outputs as soon as its last kernel has finished."""
    plan = bound.plan
    last = {kernel.node.id: position for position, kernel in enumerate(plan.kernels)}

    def after(position: int) -> None:
        kernel = plan.kernels[position]
        for ref in kernel.node.outputs if last[kernel.node.id] == position else ():
            if plan.values[ref].storage in plan.storages and not isinstance(
                kernel.node.op, Terminal
            ):
                observe(ref, bound.read(plan.values[ref], externals))

    bound.run_slowly(externals, lambda position: None, after)


def _main_kernels(kernels: Sequence[Kernel], durations: Sequence[float]) -> set[Kernel]:
    """The longest kernel of each node, which is credited with the node's arithmetic."""
    longest: dict[int, tuple[bool, float, Kernel]] = {}
    for kernel, duration in zip(kernels, durations, strict=True):
        choice = kernel.selection and kernel.selection.choice
        rank = (bool(choice and choice.name == kernel.candidate), duration)
        if kernel.node.id not in longest or rank > longest[kernel.node.id][:2]:
            longest[kernel.node.id] = (*rank, kernel)
    return {kernel for *_, kernel in longest.values()}


def _modelled_work(
    kernel: Kernel, stage: Graph, bound: BoundPlan, is_main: bool
) -> tuple[int, int, str]:
    """FLOPs, bytes, and the operands' types as text."""
    node, plan = stage.nodes[kernel.node.id], bound.plan
    inputs, outputs = ([plan.types[ref] for ref in refs] for refs in (node.inputs, node.outputs))
    shapes = ", ".join(repr(type.plain()) for type in inputs)
    if is_main and kernel.selection:
        if node.id not in bound.costs:
            bound.costs[node.id] = node.op.cost(inputs, outputs)
        flops, moved = (int(n) if isinstance(n, int) else 0 for n in bound.costs[node.id])
        site = kernel.selection.site
        if node.op.moves_data:  # what a donated operand holds is neither read nor written
            kept = (inputs[x] for y, x in site.op.extends.items() if site.is_in_place(y))
            moved -= 2 * sum(type.nbytes for type in kept)
        else:  # the cost is that of an update in place
            copied = (inputs[x] for y, x in site.op.extends.items() if not site.is_in_place(y))
            moved += sum(type.nbytes for type in copied)
        return flops, moved, shapes
    if (
        node.op.extends and not node.op.moves_data
    ):  # it touches little of the cache that it is given
        return 0, 0, shapes
    tensors = kernel.parameters.tensors
    return 0, int(sum(min(t.size * t.dtype.itemsize, t.storage.nbytes) for t in tensors)), shapes


def _buffer_uses(plan: Plan, kernels: Sequence[Kernel], first_event: int) -> Iterator[BufferUse]:
    """The slots are drawn end to end, as one pool."""
    offsets = [0, *itertools.accumulate(plan.slots.sizes)]
    positions: defaultdict[Storage, list[int]] = defaultdict(list)
    for position, kernel in enumerate(kernels):
        for tensor in kernel.parameters.tensors:
            positions[tensor.storage].append(position)
    for storage, slot in plan.slots.number_of.items():
        if storage not in positions:  # its kernels had no work
            continue
        first, last = positions[storage][0], positions[storage][-1]
        node = kernels[first].node.id
        yield BufferUse(
            node, offsets[slot], int(storage.nbytes), first_event + first, first_event + last
        )
