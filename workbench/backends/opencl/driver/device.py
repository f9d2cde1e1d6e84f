"""One OpenCL device: its limits, and the context, queues and programs that we keep on it."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.driver.programs import ProgramCache
from workbench.backends.opencl.driver.workers import pinning_new_workers
from workbench.ir import DeviceError

_INTEL_VENDOR_ID = 0x8086


@dataclass(frozen=True)
class Device(DeviceInfo):
    """A device that can run kernels. `dataclasses.replace` gives the same one with other limits."""

    handle: cl.Device = field(repr=False)

    @staticmethod
    def describe(handle: cl.Device) -> Device:
        """Read the facts of a device without starting anything on it."""
        extensions = frozenset(handle.extensions.split())
        if handle.type & cl.device_type.GPU and not handle.type & cl.device_type.CPU:
            kind = "gpu"
        else:
            kind = "cpu" if handle.type & cl.device_type.CPU else "accelerator"
        return Device(
            name=handle.name.strip(),
            platform=handle.platform.name.strip(),
            driver=handle.driver_version.strip(),
            kind=kind,
            is_intel=handle.vendor_id == _INTEL_VENDOR_ID,
            extensions=extensions,
            compute_units=handle.max_compute_units,
            vector_width=handle.native_vector_width_float,
            max_group_size=min(handle.max_work_group_size, handle.max_work_item_sizes[0]),
            sub_group_sizes=(16,) if "cl_intel_required_subgroup_size" in extensions else (),
            local_memory_bytes=handle.local_mem_size,
            cache_bytes=handle.global_mem_cache_size,
            memory_bytes=handle.global_mem_size,
            max_buffer_bytes=handle.max_mem_alloc_size,
            shares_host_memory=kind == "cpu" or _has_unified_memory(handle),
            handle=handle,
        )

    @property
    def tick_seconds(self) -> float:
        """The unit of an event's times.

        OpenCL says nanoseconds, but Apple's driver gives Mach's ticks, which on Apple's own chips
        come at 24 MHz. Its `profiling_timer_resolution` does not tell.
        """
        is_apple_silicon = self.platform == "Apple" and self.name.startswith("Apple")
        return 125 / 3 * 1e-9 if is_apple_silicon else 1e-9

    @property
    def session(self) -> Session:
        """The context, queues and programs on this device, made on first use."""
        check_not_forked()
        with _sessions_lock:
            if self.handle not in _sessions:
                _sessions[self.handle] = Session(self)
            return _sessions[self.handle]

    def why_no_vnni(self, width: int) -> str | None:
        from workbench.backends.opencl.driver.vnni import why_no_vnni  # it imports this module

        return why_no_vnni(self, width)

    @contextmanager
    def reporting_failures(self) -> Iterator[None]:
        """Turn what the driver or the allocator raises into a DeviceError."""
        try:
            yield
        except (cl.Error, MemoryError) as error:
            raise DeviceError(f"{self} failed, or ran out of memory: {error}") from error


class Session:
    """The state that all executables on one device share."""

    def __init__(self, device: Device) -> None:
        is_intel_cpu = device.kind == "cpu" and "Intel" in device.platform
        with pinning_new_workers() if is_intel_cpu else contextlib.nullcontext():
            self.context = cl.Context([device.handle])
        self.queue = cl.CommandQueue(self.context)
        self.profiling_queue = cl.CommandQueue(
            self.context, properties=cl.command_queue_properties.PROFILING_ENABLE
        )
        self.programs = ProgramCache(self.context, device)
        self.recycler = MemoryPool(ImmediateAllocator(self.queue))
        """Allocating on a GPU is slow, so the buffers of inputs and outputs are used again."""


_sessions: dict[cl.Device, Session] = {}
_sessions_lock = threading.Lock()
_process_with_drivers: int | None = None


def check_not_forked() -> None:
    """Raise in a child forked after the drivers were loaded, where any launch would hang."""
    global _process_with_drivers
    if _process_with_drivers is None:
        _process_with_drivers = os.getpid()
    elif _process_with_drivers != os.getpid():
        raise DeviceError(
            "OpenCL cannot be used in a process that was forked after its parent began to use it. "
            'Start workers with multiprocessing.get_context("spawn").'
        )


def _has_unified_memory(handle: cl.Device) -> bool:
    try:
        return bool(handle.host_unified_memory)
    except cl.Error:  # The query is deprecated since OpenCL 2.0.
        return False
