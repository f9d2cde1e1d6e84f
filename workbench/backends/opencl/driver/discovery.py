"""KernelCheck the OpenCL devices of this machine, and choosing one."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import threading
import warnings
from collections.abc import Callable

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.source import KernelSource, read_kernel_file
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.programs import BuildError
from workbench.backends.opencl_loader import (
    check_not_forked,
    intel_runtime_library,
    start_loading_drivers,
)
from workbench.backends.tbb import loaded_tbb
from workbench.ir import DeviceError

_POCL_PLATFORM = "Portable Computing Language"
_discovery_lock = threading.Lock()


def list_devices() -> tuple[Device, ...]:
    """Every OpenCL device, in order of preference: Intel GPUs, other GPUs, then CPU runtimes."""
    check_not_forked()
    with _discovery_lock:
        return _discover()


def position_of(device: Device) -> int:
    """Where `device` is in `list_devices()`, which is how another process finds it."""
    position = [each.handle for each in list_devices()].index(device.handle)
    # A new process has no oneTBB yet, so it lists Intel's runtime too, ahead of PoCL.
    return position + (device.kind != "gpu" and _tbb_conflict() is not None)


def choose_device(
    wanted: Device | int | str | None = None,
    why_unfit: Callable[[Device], str | None] = lambda device: None,
) -> Device:
    """The first device that matches `wanted`, is fit, and passes the test kernel.

    `wanted` is a position in `list_devices()`, "gpu" or "cpu", part of a device's or platform's
    name, or "PLATFORM:DEVICE". Without it, `PYOPENCL_CTX` decides if it is set.
    """
    if isinstance(wanted, cl.Device):
        wanted = Device.describe(wanted)
    matches = [wanted] if isinstance(wanted, Device) else _matching(wanted)
    failures = []
    for device in matches:
        failure = why_unfit(device) or why_unusable(device.real)
        if failure is None:
            is_named = wanted != "cpu" and (wanted is not None or "PYOPENCL_CTX" in os.environ)
            if not is_named and device.kind != "gpu" and (cause := _tbb_conflict()):
                warnings.warn(f"{cause} Running on {device} instead.", stacklevel=2)
            return device
        failures.append(f"  {device}: {failure}")
    raise DeviceError("\n".join(["No device can be used.", *failures, install_advice()]))


@functools.cache
def why_unusable(device: Device) -> str | None:
    """Why `device` cannot be trusted, or None if it built and ran a small kernel rightly."""
    values = np.arange(64, dtype=np.float32)
    result = np.empty_like(values)
    try:
        session = device.session
        source = KernelSource(read_kernel_file("common/device_test.cl"), "device_test")
        [kernel] = session.programs.kernels([source])
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        buffer = cl.Buffer(session.context, flags, hostbuf=values)
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(session.queue, kernel, values.shape, None)
        cl.enqueue_copy(session.queue, result, buffer)
    except (cl.Error, BuildError) as error:
        return " ".join(str(error).split())
    return None if np.array_equal(result, 2 * values + 1) else "it computed wrong values"


def install_advice() -> str:
    """What to do on this machine to get a device."""
    without = 'Viewing, passes and backend="interpreter" work without a device.'
    if cause := _why_intel_runtime_is_missing():
        return f"{cause} {without}"
    if platform.machine().lower() in ("x86_64", "amd64") and platform.system() != "Darwin":
        runtime = "`pip install intel-opencl-rt intel-cmplr-lib-rt` adds one for this CPU"
    else:
        runtime = "PoCL (Debian: `apt install pocl-opencl-icd`) adds one for this CPU"
    return (
        f"{runtime}; a GPU needs its maker's OpenCL driver (Intel on Debian: `intel-opencl-icd`). "
        + without
    )


def _matching(wanted: int | str | None) -> list[Device]:
    devices = list_devices()
    if not devices:
        raise DeviceError(f"No OpenCL device was found. {install_advice()}")
    variable = os.environ.get("PYOPENCL_CTX")
    if wanted is None and not variable:
        return list(devices)
    text = str(variable if wanted is None else wanted).strip().lower()
    if wanted is None or ":" in text:
        matches = _by_platform_and_device(text, devices)
    elif text.isdecimal():
        matches = list(devices[int(text) : int(text) + 1])
    elif text in ("gpu", "cpu", "accelerator"):
        matches = [device for device in devices if device.kind == text]
    else:
        matches = [
            each for each in devices if text in each.name.lower() or _on_platform(each, text)
        ]
    if not matches:
        asked = f"PYOPENCL_CTX={variable!r}" if wanted is None else f"device={wanted!r}"
        listing = [f"  {position}: {device}" for position, device in enumerate(devices)]
        listing += filter(None, [_why_intel_runtime_is_missing()])
        raise DeviceError("\n".join([f"{asked} matches no OpenCL device. There are:", *listing]))
    return matches


def _by_platform_and_device(text: str, devices: tuple[Device, ...]) -> list[Device]:
    """The devices that pyopencl picks for "PLATFORM:DEVICE", or for "PLATFORM" alone."""
    answers = text.split(":")
    answers[0] = _POCL_PLATFORM if answers[0] == "pocl" else answers[0]
    try:
        chosen = cl.choose_devices(interactive=False, answers=answers)
    except (cl.Error, RuntimeError):
        return []
    return [device for device in devices if device.handle in chosen]


def _on_platform(device: Device, text: str) -> bool:
    return text in device.platform.lower() or (text == "pocl" and _is_pocl(device))


def _is_pocl(device: Device) -> bool:
    return device.platform == _POCL_PLATFORM


@functools.cache
def _discover() -> tuple[Device, ...]:
    start_loading_drivers().join()
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # The loader reports having no driver as an error.
        return ()
    devices: list[Device] = []
    for each in platforms:
        try:
            devices += map(Device.describe, each.get_devices())
        except cl.Error:  # A driver whose hardware is absent.
            continue
    return tuple(sorted(devices, key=_preference))


def _preference(device: Device) -> tuple[int, bool, int]:
    if device.kind == "gpu":
        return (0 if device.is_intel else 1), device.shares_host_memory, -device.compute_units
    return (2 if device.kind == "cpu" else 3), _is_pocl(device), -device.compute_units


def _why_intel_runtime_is_missing() -> str | None:
    """None unless it is installed and yet not listed. The loader passes over it in silence."""
    if not _lacks_intel_runtime():
        return None
    if failure := _load_failure():
        return _tbb_conflict() or f"Intel's CPU runtime is installed, but does not load: {failure}."
    return (
        "Intel's CPU runtime is installed, but the OpenCL loader does not list it. It reads "
        'its list once: if this process used pyopencl earlier, call wb.create_backend("opencl") '
        "before that. A pyopencl that is not from its own wheel may have a loader that ignores "
        "OCL_ICD_FILENAMES."
    )


def _tbb_conflict() -> str | None:
    """What to tell the user if another library's oneTBB keeps Intel's runtime from loading."""
    if not _lacks_intel_runtime() or (tbb := loaded_tbb()) is None:
        return None
    is_its_own = os.path.dirname(tbb) == os.path.dirname(intel_runtime_library() or "")
    if is_its_own or "tbb" not in (_load_failure() or ""):
        return None
    package = "OpenVINO" if "openvino" in tbb.parts else "another library"
    return (
        f"Intel's CPU runtime cannot load, as {package} was imported first and brought an older "
        f'oneTBB ({tbb}). Restart Python, and call wb.create_backend("opencl") before that import.'
    )


def _lacks_intel_runtime() -> bool:
    is_listed = any(each.kind == "cpu" and "Intel" in each.platform for each in list_devices())
    return not is_listed and intel_runtime_library() is not None


@functools.cache
def _load_failure() -> str | None:
    try:
        ctypes.CDLL(intel_runtime_library())
    except OSError as error:
        return str(error)
    return None
