"""Whether a device can run kernels_cl/cpu/vnni.cl.

A runtime that cannot aborts the process, so another process tries. The answer is kept on disk.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.source import Source, assemble
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.discovery import list_devices, position_of
from workbench.backends.opencl.driver.programs import cache_folder
from workbench.ir import DType

_MOST_SECONDS = 60
_REACHED = "trying"  # printed once nothing but the compiler can go wrong


def why_no_vnni(device: Device, width: int) -> str | None:
    """Why `device` cannot multiply vectors of `width` quads of bytes, or None if it can."""
    if device.kind != "cpu" or not _vnni_flags():
        return "the processor is not known to have 8-bit dot products"
    handles = [each.handle for each in list_devices()]
    if device.handle not in handles or not _compiles(position_of(device), width):
        return "the runtime cannot compile 8-bit dot products"
    return None


@functools.cache
def _vnni_flags() -> list[str]:
    """Those of the processor's features that give the instruction. Only Linux tells."""
    with contextlib.suppress(OSError):
        return sorted(set(re.findall(r"\bavx(?:512)?_vnni\b", Path("/proc/cpuinfo").read_text())))
    return []


@functools.cache
def _compiles(position: int, width: int) -> bool:
    device = list_devices()[position]
    identity = (device.name, device.platform, device.driver, device.vector_width, _vnni_flags())
    digest = hashlib.sha256(repr((identity, _source(device, width))).encode()).hexdigest()
    answer = cache_folder() / f"{digest[:40]}.answer"
    with contextlib.suppress(OSError):
        return answer.read_bytes() == b"yes"
    script = f"from {__name__} import try_here; try_here({position}, {width})"
    try:
        trial = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, timeout=_MOST_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    if _REACHED.encode() in trial.stdout:
        with contextlib.suppress(OSError):
            answer.write_bytes(b"no" if trial.returncode else b"yes")
    return trial.returncode == 0


def _source(device: Device, width: int) -> Source:
    words = TensorView.allocate(DType.i32, (16,))
    launch = Launch(
        "cpu/try_vnni.cl",
        work=(1,),
        width=width,
        defines={"CAN_PREFETCH": True},
        writes={"words": words},
    )
    return assemble(launch).source


def try_here(position: int, width: int) -> None:
    """Run one dot product in this process, which ends with a failure unless that is right."""
    import resource  # which only Unix has

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort is an answer, and needs no dump
    device = list_devices()[position]
    session = device.session
    print(_REACHED, flush=True)
    [kernel] = session.programs.kernels([_source(device, width)])
    words = np.zeros(16, np.int32)
    words[:3] = np.array([0xFF030201, 0x80010203, 7], np.uint32).view(np.int32)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffer = cl.Buffer(session.context, flags, hostbuf=words)
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(session.queue, kernel, (1,), (1,))
    cl.enqueue_copy(session.queue, words, buffer)
    sys.exit(int((words[:width] != 7 + 1 * 3 + 2 * 2 + 3 * 1 + 255 * -128).any()))
