"""A plan with its buffers and built kernels. Running it is little more than its launches."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.memory import Allocation, Memory
from workbench.backends.opencl.driver.programs import ProgramCache
from workbench.backends.opencl.driver.pyopencl_private import set_scalar_argument
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.ir import DeviceError, RunError

NO_FAULT = np.iinfo(np.int32).max
_MOST_VARIANTS = 4  # kernel objects kept for each launch of a plan

Externals = Mapping[Storage, Allocation]
# Called with a kernel's position, while the device is idle.
Pause = Callable[[int], None]


class KernelObjects:
    """The driver's kernel objects, which are slow to make. The plans of one stage share them."""

    def __init__(self) -> None:
        self.arguments_are_for: object = None
        self._objects: dict[tuple[KernelSource, int], cl.Kernel] = {}

    def for_plan(self, sources: Sequence[KernelSource], programs: ProgramCache) -> list[cl.Kernel]:
        """One for each launch, as each needs arguments of its own."""
        uses: defaultdict[KernelSource, Iterator[int]] = defaultdict(itertools.count)
        keys = [(source, next(uses[source])) for source in sources]
        if len(self._objects) > _MOST_VARIANTS * len(keys):
            self._objects.clear()
        missing = [key for key in keys if key not in self._objects]
        made = programs.kernels([source for source, _ in missing])
        self._objects.update(zip(missing, made, strict=True))
        return [self._objects[key] for key in keys]


class BoundPlan:
    """`external` storages belong to the caller, who gives their buffers with each run."""

    def __init__(
        self,
        kernels: Sequence[Kernel],
        external: Sequence[Storage],
        pool: Memory,
        objects: KernelObjects | None = None,
    ) -> None:
        self.kernels, self._pool, self._device = kernels, pool, pool.device
        uses = [[tensor.storage for tensor in kernel.assembly.tensors] for kernel in kernels]
        outside = set(external)
        temporaries = [[s for s in used if s.load is None and s not in outside] for used in uses]
        self.slot_of, self.slot_sizes = memory.assign_slots(temporaries)
        storages = dict.fromkeys(storage for used in uses for storage in used)
        self.used = frozenset(storages)
        lasting = {s.constant_key or s: s.nbytes for s in storages if s not in self.slot_of}
        _check_limits(kernels, sum(self.slot_sizes) + sum(lasting.values()), self._device)
        self._objects = objects or KernelObjects()
        sources = [kernel.version.without_sizes() for kernel in kernels]
        built = self._objects.for_plan(sources, self._device.session.programs)
        self._filled = {storage: pool.filled(storage) for storage in storages if storage.load}
        can_fault = any(kernel.assembly.fault for kernel in kernels)
        self._fault = (
            memory.upload(self._device, np.array([NO_FAULT], np.int32)) if can_fault else None
        )
        self._token = object()
        self._size_arguments: list[tuple[Any, int, np.integer]] = []
        self._fixed_arguments: list[tuple[cl.Kernel, int, cl.Buffer]] = []
        self._external_arguments: list[tuple[cl.Kernel, int, Storage]] = []
        self._slot_arguments: list[tuple[cl.Kernel, int, int]] = []
        for position, handle in enumerate(built):
            self._list_arguments(position, handle, uses[position])
        self._launches = [(k, h, k.work, k.group) for h, k in zip(built, kernels, strict=True)]

    def run(self, externals: Externals) -> None:
        """Launch every kernel and wait."""
        queue = self._device.session.queue
        with self.waiting(queue):
            self.launch(externals, queue)

    def run_timed(self, externals: Externals) -> list[cl.Event]:
        """As `run`, with an event for each kernel that carries its times."""
        queue = self._device.session.profiling_queue
        with self.waiting(queue):
            self._point_at(externals)
            return [_enqueued(queue, *launch) for launch in self._launches]

    def run_slowly(self, externals: Externals, before: Pause, after: Pause) -> None:
        """Launch one kernel at a time, so that its buffers can be looked at."""
        queue = self._device.session.queue
        self._point_at(externals)
        for position, launch in enumerate(self._launches):
            before(position)
            with self.waiting(queue):
                _enqueued(queue, *launch)
            after(position)

    def launch(self, externals: Externals, queue: cl.CommandQueue) -> None:
        """Queue every kernel. Call it only inside `waiting`."""
        self._point_at(externals)
        for launch in self._launches:
            _enqueued(queue, *launch)

    @contextmanager
    def waiting(self, queue: cl.CommandQueue) -> Iterator[None]:
        """At the end, wait for all that was queued, and raise the first fault."""
        try:
            yield
        finally:
            queue.finish()  # also after an interrupt: the caller's arrays may be about to go
            fault = self._take_fault()
        if fault:
            raise fault

    def content(self, storage: Storage, externals: Externals) -> np.ndarray:
        """A copy of the bytes that a storage holds now."""
        if storage in self.slot_of:
            allocation, nbytes = self._pool.slots[self.slot_of[storage]], storage.nbytes
        else:
            allocation = self._filled.get(storage) or externals[storage]
            nbytes = allocation.nbytes
        return memory.read(self._device, allocation, nbytes).copy()

    def read(self, tensor: TensorView, externals: Externals) -> np.ndarray:
        return tensor.read_from(self.content(tensor.storage, externals))

    def _list_arguments(
        self, position: int, handle: cl.Kernel, storages: Sequence[Storage]
    ) -> None:
        assembly = self.kernels[position].assembly
        for index, storage in enumerate(storages):
            if storage in self._filled:
                self._fixed_arguments.append((handle, index, self._filled[storage].buffer))
            elif storage in self.slot_of:
                self._slot_arguments.append((handle, index, self.slot_of[storage]))
            else:
                self._external_arguments.append((handle, index, storage))
        for index, size in enumerate(assembly.sizes.values(), len(storages)):
            self._size_arguments.append((handle, index, size))
        if assembly.fault and self._fault:
            index = len(storages) + len(assembly.sizes)
            self._fixed_arguments.append((handle, index, self._fault.buffer))
            self._size_arguments.append((handle, index + 1, np.int32(position)))

    def _point_at(self, externals: Externals) -> None:
        if self._objects.arguments_are_for != (self._token, self._pool.generation):
            self._objects.arguments_are_for = None  # in case of an interrupt
            self._pool.reserve(self.slot_sizes)
            for handle, index, size in self._size_arguments:
                set_scalar_argument(handle, index, size)
            for handle, index, buffer in self._fixed_arguments:
                handle.set_arg(index, buffer)
            for handle, index, slot in self._slot_arguments:
                handle.set_arg(index, self._pool.slots[slot].buffer)
            self._objects.arguments_are_for = self._token, self._pool.generation
        for handle, index, storage in self._external_arguments:
            handle.set_arg(index, externals[storage].buffer)

    def _take_fault(self) -> RunError | None:
        if self._fault is None:
            return None
        position = int(memory.read(self._device, self._fault, 4).view(np.int32)[0])
        if position == NO_FAULT:
            return None
        memory.write(self._device, self._fault, np.array([NO_FAULT], np.int32))
        kernel = self.kernels[position]
        return RunError(f"{kernel.node} failed: {kernel.assembly.fault}.")


def _enqueued(
    queue: cl.CommandQueue,
    kernel: Kernel,
    handle: cl.Kernel,
    work: tuple[int, ...],
    group: tuple[int, ...] | None,
) -> cl.Event:
    try:
        return cl.enqueue_nd_range_kernel(queue, handle, work, group)
    except cl.Error as error:
        raise DeviceError(
            f"{kernel} did not start on work {work}, group {group}: {error}"
        ) from None


def _check_limits(kernels: Sequence[Kernel], total: int, device: Device) -> None:
    """Drivers allocate lazily, so running out would otherwise show later, even as an abort."""
    for kernel in kernels:
        largest = max(tensor.storage.nbytes for tensor in kernel.assembly.tensors)
        if largest > device.max_buffer_bytes:
            raise DeviceError(
                f"{kernel.node} needs a buffer of {_mebibytes(largest)}, but the largest that "
                f"{device} can make in its memory is {_mebibytes(device.max_buffer_bytes)}."
            )
    if total > device.memory_bytes:
        raise DeviceError(
            f"The plan needs {_mebibytes(total)} of memory, but {device} has "
            f"{_mebibytes(device.memory_bytes)}."
        )


def _mebibytes(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB"
