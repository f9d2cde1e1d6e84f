"""One OpenCL device: its limits, and the context, queues and programs that we keep on it."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.driver.disk_cache import processor_flags
from workbench.backends.opencl.driver.inexact_division import InexactPrograms
from workbench.backends.opencl.driver.programs import ProgramCache
from workbench.backends.opencl.driver.pyopencl_private import device_integers
from workbench.backends.opencl.driver.workers import pinning_new_workers
from workbench.backends.opencl_loader import check_not_forked
from workbench.ir import DeviceError

_INTEL_VENDOR_ID = 0x8086
# From Intel's extensions cl_intel_required_subgroup_size and cl_intel_device_attribute_query.
_SUB_GROUP_SIZES_QUERY = 0x4108
_FEATURES_QUERY = 0x4256
_DP4A_FEATURE = 1


@dataclass(frozen=True)
class Device(DeviceInfo):
    """A device that can run kernels. `dataclasses.replace` gives the same one with other limits."""

    handle: cl.Device = field(repr=False)
    emulator: Device | None = field(default=None, repr=False)
    """The device that `handle` really is, if this one `emulates` a GPU."""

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
            sub_group_sizes=_sub_group_sizes(handle, extensions),
            local_memory_bytes=handle.local_mem_size,
            cache_bytes=handle.global_mem_cache_size,
            memory_bytes=handle.global_mem_size,
            max_buffer_bytes=handle.max_mem_alloc_size,
            shares_host_memory=kind == "cpu" or _has_unified_memory(handle),
            has_dp4a=kind == "gpu" and _has_dp4a(handle, extensions),
            rounds_division=bool(
                handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
            ),
            handle=handle,
        )

    @property
    def real(self) -> Device:
        """The hardware that runs the kernels, and that any time is measured on."""
        return self.emulator or self

    @property
    def build_options(self) -> str:
        """`EMULATED` asks for plain definitions of what only the emulated GPU has."""
        if self.emulator is None:
            return super().build_options
        return f"{self.emulator.build_options if self.rounds_division else '-w'} -DEMULATED"

    @property
    def cache_key(self) -> dict[str, object]:
        """Virtual machines give one name to processors with different instructions."""
        facts = {each.name: getattr(self, each.name) for each in fields(self)}
        flags = processor_flags() if self.real.kind == "cpu" else []
        return facts | {"handle": self.handle.platform.version, "flags": flags}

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
        key = self.handle, self.emulates
        with _sessions_lock:
            if key not in _sessions:
                _sessions[key] = (
                    self.real.session.emulating(self) if self.emulator else Session(self)
                )
            return _sessions[key]

    def why_no_instruction(self, name: str, width: int) -> str | None:
        from workbench.backends.opencl.driver import instructions  # it imports this module

        return instructions.why_lacking(self, name, width)

    @contextmanager
    def reporting_failures(self) -> Iterator[None]:
        """Turn what the driver or the allocator raises into a DeviceError."""
        try:
            yield
        except (cl.Error, MemoryError) as error:
            raise DeviceError(f"{self} failed, or ran out of memory: {error}") from error

    def __str__(self) -> str:
        if self.emulator is None:
            return super().__str__()
        return f"emulated {self.emulates} (times are not that GPU's, but those of {self.real.name})"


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

    def emulating(self, device: Device) -> Session:
        """This session, but with programs that are built with the options of `device`."""
        session = copy.copy(self)
        programs = ProgramCache if device.rounds_division else InexactPrograms
        session.programs = programs(self.context, device)
        return session


_sessions: dict[tuple[cl.Device, str | None], Session] = {}
_sessions_lock = threading.RLock()


def _sub_group_sizes(handle: cl.Device, extensions: frozenset[str]) -> tuple[int, ...]:
    if "cl_intel_required_subgroup_size" not in extensions:
        return ()
    return device_integers(handle, _SUB_GROUP_SIZES_QUERY)


def _has_dp4a(handle: cl.Device, extensions: frozenset[str]) -> bool:
    if "cl_intel_device_attribute_query" not in extensions:
        return False
    return any(flags & _DP4A_FEATURE for flags in device_integers(handle, _FEATURES_QUERY))


def _has_unified_memory(handle: cl.Device) -> bool:
    try:
        return bool(handle.host_unified_memory)
    except cl.Error:  # The query is deprecated since OpenCL 2.0.
        return False
