"""Replaying a plan. It is loaded onto the device once, and then bound to each set of input shapes.

Kernel objects keep their arguments between launches, so a run sets only those that have changed.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.formulas import Bindings, Formula
from workbench.backends.opencl.codegen.sizes import formula_of, shape_formula
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.memory import Allocation, Memory
from workbench.backends.opencl.driver.programs import ProgramCache
from workbench.backends.opencl.driver.pyopencl_private import set_scalar_argument
from workbench.backends.opencl.driver.workers import make_way_for_workers
from workbench.backends.opencl.execute.watchdog import SlicedEvent, Watchdog, enqueue_in_slices
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.plan import Binder, Plan
from workbench.ir import Cost, DeviceError, RunError

NO_FAULT = np.iinfo(np.int32).max
_MOST_VARIANTS = 4  # kernel objects kept for each launch of a plan

Externals = Sequence[Allocation | None]
"""The caller's buffer for each input and then each output. None for one that the host computes."""
Pause = Callable[[int], None]
"""Called with a kernel's position, while the device is idle."""

_Argument = tuple[cl.Kernel, int]


class GroupTooLarge(DeviceError):
    """A kernel that needs many registers may allow smaller work-groups than its device does."""

    def __init__(self, kernel: Kernel, limit: int) -> None:
        super().__init__(
            f"{kernel} has work-groups of {kernel.group}, but as built it allows {limit} items."
        )
        self.kernel, self.limit = kernel, limit


def largest_group(handle: cl.Kernel, device: Device) -> int:
    return int(handle.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device.handle))


class KernelObjects:
    """The driver's kernel objects, which are slow to make. The plans of one stage share them."""

    def __init__(self) -> None:
        self.loaded: object = None
        """Stands for the plan and the slots that their buffer arguments are set for."""
        self.bound: object = None
        """Stands for the call that their dynamic sizes are set for."""
        self._objects: dict[tuple[KernelSource, int], cl.Kernel] = {}

    def for_plan(self, plan: Plan, programs: ProgramCache) -> list[cl.Kernel]:
        """One for each launch, as each needs arguments of its own."""
        sources = [kernel.version.without_sizes() for kernel in plan.kernels]
        uses: defaultdict[KernelSource, Iterator[int]] = defaultdict(itertools.count)
        keys = [(source, next(uses[source])) for source in sources]
        if len(self._objects) > _MOST_VARIANTS * len(keys):
            self._objects.clear()
        missing = [key for key in keys if key not in self._objects]
        made = programs.kernels([source for source, _ in missing])
        self._objects.update(zip(missing, made, strict=True))
        return [self._objects[key] for key in keys]


class LoadedPlan:
    """A plan whose kernels are built and whose constants are on the device."""

    def __init__(self, plan: Plan, pool: Memory, objects: KernelObjects) -> None:
        self.plan, self.pool, self._objects = plan, pool, objects
        self.handles = objects.for_plan(plan, pool.device.session.programs)
        for kernel, handle in zip(plan.kernels, self.handles, strict=True):
            if math.prod(kernel.group or ()) > (limit := largest_group(handle, pool.device)):
                raise GroupTooLarge(kernel, limit)
        self.watchdog = Watchdog(plan.kernels, pool.device) if pool.device.kind == "gpu" else None
        self.works = [shape_formula(kernel.work) for kernel in plan.kernels]
        self.groups = [kernel.group for kernel in plan.kernels]
        self.output_shapes = [shape_formula(view.shape) for view in plan.outputs]
        self._fault: Allocation | None = None
        if any(kernel.parameters.fault for kernel in plan.kernels):
            self._fault = memory.upload(pool.device, np.array([NO_FAULT], np.int32))
        self._token = object()
        # Every argument of every kernel, by where its value comes from.
        self._fixed_buffers: list[tuple[_Argument, Allocation]] = []
        self._fault_codes: list[tuple[_Argument, np.integer]] = []
        self._slots: list[tuple[_Argument, int]] = []
        self._externals: list[tuple[cl.Kernel, int, int]] = []
        self.contents: defaultdict[Formula, list[_Argument]] = defaultdict(list)
        self.sizes: defaultdict[tuple[Any, type[np.integer]], list[_Argument]] = defaultdict(list)
        self._list_arguments()
        self._sizes_set: Sequence[np.integer | None] = ()

    def _list_arguments(self) -> None:
        plan = self.plan
        callers = {view.storage: n for n, view in enumerate((*plan.inputs, *plan.outputs))}
        filled = self.pool.all_filled([s for s in plan.storages if s.load and not s.content])
        for position, (kernel, handle) in enumerate(zip(plan.kernels, self.handles, strict=True)):
            indices = itertools.count()
            for tensor in kernel.parameters.tensors:
                argument, storage = (handle, next(indices)), tensor.storage
                if storage.content:
                    self.contents[storage.content].append(argument)
                elif storage in filled:
                    self._fixed_buffers.append((argument, filled[storage]))
                elif storage in plan.slots.number_of:
                    self._slots.append((argument, plan.slots.number_of[storage]))
                else:
                    self._externals.append((*argument, callers[storage]))
            for size in kernel.parameters.sizes.values():
                self.sizes[formula_of(size), kernel.index_type].append((handle, next(indices)))
            if kernel.parameters.fault and self._fault:
                self._fixed_buffers.append(((handle, next(indices)), self._fault))
                self._fault_codes.append(((handle, next(indices)), np.int32(position)))

    def set_arguments(self, bound: BoundPlan, externals: Externals) -> None:
        objects, pool = self._objects, self.pool
        if objects.bound is not bound.token or objects.loaded != (self._token, pool.generation):
            pool.reserve(bound.slot_sizes)
            is_loaded = objects.loaded == (self._token, pool.generation)
            objects.loaded = objects.bound = None  # in case of an interrupt
            if not is_loaded:
                self._set_buffers()
            self._set_sizes(bound)
            objects.loaded, objects.bound = (self._token, pool.generation), bound.token
        for handle, index, position in self._externals:
            handle.set_arg(index, externals[position].buffer)  # type: ignore[union-attr]

    def _set_buffers(self) -> None:
        for (handle, index), allocation in self._fixed_buffers:
            handle.set_arg(index, allocation.buffer)
        for (handle, index), slot in self._slots:
            handle.set_arg(index, self.pool.slots[slot].buffer)
        for (handle, index), code in self._fault_codes:
            set_scalar_argument(handle, index, code)
        self._sizes_set = [None] * len(self.sizes)

    def _set_sizes(self, bound: BoundPlan) -> None:
        for arguments, was, now in zip(
            self.sizes.values(), self._sizes_set, bound.sizes, strict=True
        ):
            for handle, index in () if now == was else arguments:
                set_scalar_argument(handle, index, now)
        self._sizes_set = bound.sizes
        for arguments, allocation in zip(self.contents.values(), bound.contents, strict=True):
            for handle, index in arguments:
                handle.set_arg(index, allocation.buffer)

    def take_fault(self) -> RunError | None:
        """The error that a kernel has flagged since the last look, if any."""
        if self._fault is None:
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
        self.token = object()
        self._loaded, self._bindings, self.device = loaded, bindings, loaded.pool.device
        self.output_shapes: list[tuple[int, ...]] = [bindings[x] for x in loaded.output_shapes]
        self.output_dtypes = [view.dtype for view in loaded.plan.outputs]
        self.donors = loaded.plan.donors
        self.slot_sizes = [int(bindings[size]) for size in loaded.plan.slots.sizes]
        self.sizes = [index_type(bindings[size]) for size, index_type in loaded.sizes]
        self.contents = [memory.upload(self.device, bindings[x]) for x in loaded.contents]
        self.host_outputs = {
            position: Binder(bindings).view(view).value
            for position, view in enumerate(loaded.plan.outputs)
            if view.storage.load
        }
        """The outputs that the host computes, by position."""
        works = map(bindings.__getitem__, loaded.works)
        self._launches = list(zip(loaded.handles, works, loaded.groups, strict=True))
        self._slices = loaded.watchdog.slices(bindings) if loaded.watchdog else {}
        self.costs: dict[int, Cost] = {}
        """By node id; filled in by the first run with counters."""

    def run(self, externals: Externals) -> None:
        """Launch every kernel and wait."""
        queue = self.device.session.queue
        with self.waiting(queue):
            self.launch(externals, queue)

    def launch(self, externals: Externals, queue: cl.CommandQueue) -> None:
        """Queue every kernel. Call it only inside `waiting`."""
        self._loaded.set_arguments(self, externals)
        if self._slices:
            for position in range(len(self._launches)):
                self._enqueue(queue, position)
            return
        enqueue = cl.enqueue_nd_range_kernel
        try:
            for handle, work, group in self._launches:
                enqueue(queue, handle, work, group)
        except cl.Error as error:
            raise self._refusal(self._loaded.handles.index(handle), error) from None

    @contextmanager
    def waiting(self, queue: cl.CommandQueue) -> Iterator[None]:
        """At the end, wait for all that was queued, and raise the first fault."""
        make_way_for_workers()
        try:
            yield
        finally:
            queue.finish()  # also after an interrupt: the caller's arrays may be about to go
            fault = self._loaded.take_fault()
        if fault:
            raise fault

    # The rest is for profiling and debugging. A plain run uses none of it.

    @cached_property
    def plan(self) -> Plan:
        """The plan with this call's sizes. `content` and `read` take its storages and views."""
        return self._loaded.plan.at(self._bindings)

    def run_timed(self, externals: Externals) -> list[cl.Event | SlicedEvent]:
        """As `run`, with an event for each kernel that carries its times."""
        queue = self.device.session.profiling_queue
        with self.waiting(queue):
            self._loaded.set_arguments(self, externals)
            return [self._enqueue(queue, position) for position in range(len(self._launches))]

    def run_slowly(self, externals: Externals, before: Pause, after: Pause) -> None:
        """Launch one kernel at a time, so that its buffers can be looked at."""
        queue = self.device.session.queue
        self._loaded.set_arguments(self, externals)
        for position in range(len(self._launches)):
            before(position)
            with self.waiting(queue):
                self._enqueue(queue, position)
            after(position)

    def content(self, storage: Storage, externals: Externals) -> np.ndarray:
        """A copy of the bytes that a storage holds now."""
        plan, pool = self.plan, self._loaded.pool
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

    def _enqueue(self, queue: cl.CommandQueue, position: int) -> cl.Event | SlicedEvent:
        handle, work, group = self._launches[position]
        try:
            if position in self._slices:
                return enqueue_in_slices(queue, handle, self._slices[position], group)
            return cl.enqueue_nd_range_kernel(queue, handle, work, group)
        except cl.Error as error:
            raise self._refusal(position, error) from None

    def _refusal(self, position: int, error: cl.Error) -> DeviceError:
        kernel, (_, work, group) = self._loaded.plan.kernels[position], self._launches[position]
        return DeviceError(f"{kernel} did not start on work {work}, group {group}: {error}")
