"""Replaying a plan. It is loaded onto the device once, then bound to each call's shapes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.formulas import Bindings
from workbench.backends.opencl.codegen.sizes import value_of
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.memory import Allocation, Memory
from workbench.backends.opencl.driver.workers import make_way_for_workers
from workbench.backends.opencl.execute.arguments import Arguments
from workbench.backends.opencl.execute.chains import Chain
from workbench.backends.opencl.execute.kernel_objects import ArgumentSetter, KernelObjects
from workbench.backends.opencl.execute.watchdog import SlicedEvent, Watchdog, enqueue_in_slices
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.plan import CallSizes, Plan
from workbench.common.threads import side_by_side
from workbench.ir import Cost, DeviceError, RunError

NO_FAULT = np.iinfo(np.int32).max
_LEAST_THREAD_BYTES = 2 << 20  # of constants

Externals = Sequence[Allocation | None]
"""The caller's buffer for each input and then each output. None for one that the host computes."""
Pause = Callable[[int], None]
"""Called with a kernel's position, while the device is idle."""


class KernelTime(NamedTuple):
    """In seconds. `start` counts from when the first kernel was queued."""

    position: int
    start: float
    duration: float


class GroupTooLarge(DeviceError):
    """A kernel that needs many registers may allow smaller work-groups than its device does."""

    def __init__(self, kernel: Kernel, limit: int) -> None:
        super().__init__(
            f"{kernel} has work-groups of {kernel.group}, but as built it allows {limit} items."
        )
        self.kernel, self.limit = kernel, limit


def largest_group(handle: cl.Kernel, device: Device) -> int:
    return int(handle.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle))


class LoadedPlan:
    """A plan whose kernels are built and whose constants are on the device."""

    def __init__(self, plan: Plan, pool: Memory, objects: KernelObjects) -> None:
        self.plan, self.pool, self._objects = plan, pool, objects
        device, kernels = pool.device, plan.kernels
        self.arguments = Arguments(plan)
        build, fill = self._build, partial(pool.all_filled, self.arguments.constants)
        # Each keeps a core busy outside Python's lock. Only filling can be interrupted.
        is_large = sum(value_of(x.nbytes) for x in self.arguments.constants) > _LEAST_THREAD_BYTES
        filled, built = side_by_side(fill, build) if is_large else (fill(), build())
        self.chain: Chain | None = built[0]
        self.handles: dict[int, cl.Kernel] = built[1]
        """Of the kernels that are not in the chain, by position."""
        self._constants = list(filled.values())
        chained = self.chain.spans if self.chain else {}
        self.groups = [kernel.group for kernel in kernels]
        self.launches: list[tuple[int, int]] = []
        """The positions of the first and the last kernel of each launch."""
        for is_chained, group in itertools.groupby(range(len(kernels)), chained.__contains__):
            run = list(group)
            self.launches += [(run[0], run[-1])] if is_chained else zip(run, run, strict=True)
        self.watchdog = Watchdog(kernels, device) if device.kind == "gpu" else None
        self.output_dtypes = [view.dtype for view in plan.outputs]
        self.host_outputs = [n for n, view in enumerate(plan.outputs) if view.storage.load]
        taken = {*self.host_outputs, *plan.donors}
        self.fresh_outputs = [n for n in range(len(plan.outputs)) if n not in taken]
        self._setter = ArgumentSetter(self.handles, kernels, self.arguments)
        self._can_fault = any(kernel.parameters.fault for kernel in kernels)
        self._fault = memory.upload(device, np.array([NO_FAULT], np.int32))
        self._token = object()
        self._slot_sizes: Sequence[int] | None = None

    def _build(self) -> tuple[Chain | None, dict[int, cl.Kernel]]:
        device, kernels, objects = self.pool.device, self.plan.kernels, self._objects
        chain = objects.chainer.chain_for(kernels, self.arguments) if objects.chainer else None
        alone = {n: kernel for n, kernel in enumerate(kernels) if not (chain and n in chain.spans)}
        handles = objects.for_launches(list(alone.values()), device.session.programs)
        for kernel, handle in zip(alone.values(), handles, strict=True):
            if math.prod(kernel.group or ()) > (limit := largest_group(handle, device)):
                raise GroupTooLarge(kernel, limit)
        return chain, dict(zip(alone, handles, strict=True))

    def set_arguments(self, sizes: CallSizes, passing: Sequence[Allocation | None]) -> None:
        """`passing` has the call's contents, and then its externals."""
        objects, pool = self._objects, self.pool
        if sizes.slots != self._slot_sizes:  # slots never shrink
            pool.reserve(list(map(int, sizes.slots)))
            self._slot_sizes = sizes.slots
        loaded, objects.loaded = objects.loaded, None  # in case of an interrupt
        if loaded != (self._token, pool.generation):
            pool.reserve(list(map(int, sizes.slots)))  # an interrupt may have left it none
            lasting = [self._fault, *self._constants, *pool.slots]
            self._setter.set_lasting(lasting)
            if self.chain:
                self.chain.set_lasting(lasting)
        self._setter.set_changed(sizes.scalars, passing)
        if self.chain:
            self.chain.set_changed(sizes, passing)
        objects.loaded = self._token, pool.generation

    def settle(self) -> RunError | None:
        """Call it once the device is idle. Gives the error that a kernel has flagged, if any."""
        if self.chain:
            self.chain.forget_tables()
        if not self._can_fault:
            return None
        device = self.pool.device
        position = int(memory.read(device, self._fault, 4).view(np.int32)[0])
        if position == NO_FAULT:
            return None
        memory.write(device, self._fault, np.array([NO_FAULT], np.int32))
        kernel = self.plan.kernels[position]
        return RunError(f"{kernel.node} failed: {kernel.parameters.fault}.")


class BoundPlan:
    """A loaded plan with the sizes of one call. Running it is little more than its launches."""

    def __init__(self, loaded: LoadedPlan, bindings: Bindings) -> None:
        self.loaded, self._bindings, self.device = loaded, bindings, loaded.pool.device
        self._sizes = sizes = loaded.plan.sizes_in(bindings)
        self.output_shapes: Sequence[tuple[int, ...]] = sizes.output_shapes
        self.output_dtypes, self.donors = loaded.output_dtypes, loaded.plan.donors
        self.fresh_outputs = loaded.fresh_outputs
        """The positions of the outputs that need memory of their own."""
        self.host_outputs = dict(zip(loaded.host_outputs, sizes.host_outputs, strict=True))
        """The outputs that the host computes, by position."""
        self._contents = [memory.upload(self.device, array) for array in sizes.contents]
        self._slices = loaded.watchdog.slices(bindings) if loaded.watchdog else {}
        self.costs: dict[int, Cost] = {}
        """By node id; filled in by the first run with counters."""

    def run(self, externals: Externals) -> None:
        """Launch every kernel and wait."""
        queue = self.device.session.queue
        with waiting(queue, [self]):
            self.launch(externals, queue)

    def launch(self, externals: Externals, queue: cl.CommandQueue) -> None:
        """Queue every kernel. Call it only inside `waiting`."""
        self._set_arguments(externals)
        for first, last in self.loaded.launches:
            self._enqueue(queue, first, last)

    @property
    def can_launch_turns(self) -> bool:
        """Whether the plan is all one chain, for which the host computes no arrays."""
        return bool(self.loaded.chain) and not (self.loaded.handles or self._contents)

    def sizes_of_turn(self, contents: Mapping[int, np.ndarray]) -> CallSizes | None:
        """For a call with other contents, if it is quickly seen to run as this one does."""
        shapes, _, *rest = self._bindings.call
        sizes = self.loaded.plan.sizes_at_once(shapes, contents, *rest)
        if sizes is None or sizes.output_shapes != self.output_shapes:
            return None
        largest, total = sizes.bytes
        has_room = largest <= self.device.max_buffer_bytes and total <= self.device.memory_bytes
        return sizes if has_room else None

    def launch_turns(
        self,
        later: Sequence[CallSizes],
        externals: Externals,
        steps: Sequence[int],
        queue: cl.CommandQueue,
    ) -> None:
        """As `launch`, for this call and then each of `later`, if `can_launch_turns`.

        From one to the next, each external moves on by its number of bytes in `steps`.
        """
        assert self.loaded.chain
        turns = [self._sizes, *later]
        slots = tuple(map(max, zip(*(each.slots for each in turns), strict=True)))
        self.loaded.set_arguments(self._sizes._replace(slots=slots), externals)
        self.loaded.chain.enqueue_turns(queue, turns, steps)

    # The rest is for profiling and debugging. A plain run uses none of it.

    @cached_property
    def plan(self) -> Plan:
        """The plan with this call's sizes. `content` and `read` take its storages and views."""
        return self.loaded.plan.at(self._bindings)

    def run_timed(self, externals: Externals) -> list[KernelTime]:
        """As `run`, with the times of each kernel that has any work."""
        queue, loaded = self.device.session.profiling_queue, self.loaded
        with waiting(queue, [self]):
            self._set_arguments(externals)
            if loaded.chain:
                loaded.chain.ask_for_times()
            events = [(launch, self._enqueue(queue, *launch)) for launch in loaded.launches]
        profiles = [(launch, event.profile) for launch, event in events if event]
        times, tick = [], self.device.tick_seconds
        for (first, last), profile in profiles:
            began = max(profile.start - profiles[0][1].queued, 0) * tick
            if first in loaded.handles:
                times.append(KernelTime(first, began, (profile.end - profile.start) * tick))
                continue
            assert loaded.chain
            zero, _ = loaded.chain.nanoseconds(first)
            for position in filter(self._has_work, range(first, last + 1)):
                start, end = loaded.chain.nanoseconds(position)
                times.append(
                    KernelTime(position, began + (start - zero) / 1e9, (end - start) / 1e9)
                )
        return times

    def run_slowly(self, externals: Externals, before: Pause, after: Pause) -> None:
        """Launch one kernel at a time, so that its buffers can be looked at."""
        queue = self.device.session.queue
        self._set_arguments(externals)
        for position in range(len(self.loaded.groups)):
            before(position)
            with waiting(queue, [self]):
                self._enqueue(queue, position, position)
            after(position)

    def content(self, storage: Storage, externals: Externals) -> np.ndarray:
        """A copy of the bytes that a storage holds now."""
        plan, pool = self.plan, self.loaded.pool
        if storage in plan.slots.number_of:
            slot = pool.slots[plan.slots.number_of[storage]]
            return memory.read(self.device, slot, int(storage.nbytes)).copy()
        if storage.load:
            allocation: Allocation | None = pool.filled(storage)
        else:
            allocation = externals[
                [x.storage for x in (*plan.inputs, *plan.outputs)].index(storage)
            ]
        assert allocation
        return memory.read(self.device, allocation, allocation.nbytes).copy()

    def read(self, tensor: TensorView, externals: Externals) -> np.ndarray:
        return tensor.read_from(self.content(tensor.storage, externals))

    def _set_arguments(self, externals: Externals) -> None:
        self.loaded.set_arguments(self._sizes, [*self._contents, *externals])

    def _work_of(self, position: int) -> tuple[int, ...]:
        work: tuple[int, ...] = self._sizes.works[self.loaded.arguments.work_of_kernel[position]]
        return work

    def _has_work(self, position: int) -> bool:
        return all(self._work_of(position))

    def _enqueue(
        self, queue: cl.CommandQueue, first: int, last: int
    ) -> cl.Event | SlicedEvent | None:
        """Queue one launch, by the positions of its kernels. None if it has no work."""
        loaded = self.loaded
        if (handle := loaded.handles.get(first)) is None:
            assert loaded.chain
            return loaded.chain.enqueue(queue, first, last)
        work, group = self._work_of(first), loaded.groups[first]
        try:
            if first in self._slices:
                return enqueue_in_slices(queue, handle, self._slices[first], group)
            return cl.enqueue_nd_range_kernel(queue, handle, work, group) if all(work) else None
        except cl.Error as error:
            raise DeviceError(
                f"{loaded.plan.kernels[first]} did not start on work {work}, group {group}: {error}"
            ) from None


@contextmanager
def waiting(queue: cl.CommandQueue, launched: Sequence[BoundPlan]) -> Iterator[None]:
    """At the end, wait for all that was queued, and raise the first fault of the plans."""
    make_way_for_workers()
    try:
        yield
    finally:
        queue.finish()  # also after an interrupt: the caller's arrays may be about to go
        faults = [each.settle() for each in dict.fromkeys(bound.loaded for bound in launched)]
    for fault in filter(None, faults):
        raise fault
