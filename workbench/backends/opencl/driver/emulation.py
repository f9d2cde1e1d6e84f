"""Running the kernels that an Intel GPU would get, on another device."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.discovery import choose_device
from workbench.backends.opencl.intel_gpus import gpu_named

_SUB_GROUP_EXTENSIONS = ("cl_intel_subgroups", "cl_intel_required_subgroup_size")


def emulating(name: str, wanted: Device | int | str | None = None) -> Device:
    """A device with the description of the GPU `name`, whose kernels run on the device `wanted`.

    `wanted` is as for `choose_device`, which here passes over the devices that lack something.
    """
    gpu = gpu_named(name)
    if isinstance(wanted, Device):
        wanted = wanted.real
    real = choose_device(wanted, lambda device: _why_unfit(device, name, gpu))
    facts: dict[str, Any] = asdict(gpu) | {
        "driver": real.driver,
        "memory_bytes": min(gpu.memory_bytes, real.memory_bytes),
        "max_buffer_bytes": min(gpu.max_buffer_bytes, real.max_buffer_bytes),
        "shares_host_memory": gpu.shares_host_memory and real.shares_host_memory,
        "emulates": name,
    }
    return Device(**facts, handle=real.handle, emulator=real)


def _why_unfit(device: Device, name: str, gpu: DeviceInfo) -> str | None:
    lacking = [each for each in _SUB_GROUP_EXTENSIONS if each not in device.extensions]
    if not lacking and (sizes := set(gpu.sub_group_sizes) - set(device.sub_group_sizes)):
        lacking.append(f"sub-groups of {min(sizes)}")
    if gpu.has_doubles and not device.has_doubles:
        lacking.append("64-bit floats")
    if gpu.max_group_size > device.max_group_size:
        lacking.append(f"work-groups of {gpu.max_group_size}")
    if gpu.local_memory_bytes > device.local_memory_bytes:
        lacking.append(f"{gpu.local_memory_bytes >> 10} KiB of local memory")
    if not lacking:
        return None
    return f"to emulate {name} it would need {', '.join(lacking)}, as Intel's CPU runtime has"
