"""Probing whether a CPU runtime can compile the 8-bit dot product of VNNI (cpu/vnni.cl).

A runtime that cannot aborts the process, so the probe runs in a child. Its answer is kept on disk.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from pathlib import Path

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.source import KernelSource, assemble
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.discovery import list_devices, position_of
from workbench.backends.opencl.driver.disk_cache import CacheFile
from workbench.ir import DType
from workbench.runtime.worker import Worker, WorkerFailure, WorkerTimeout

_MOST_SECONDS = 60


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
    source = _probe_source(width)
    device = list_devices()[position]
    file = CacheFile("probes", ".txt", device, flags=_vnni_flags(), source=source.source)
    if answer := file.read():
        return answer == b"yes"
    try:
        with Worker(seconds=_MOST_SECONDS) as child:
            child.create(_Probe, position)
            is_right = _passes(child, source, width)
    except (OSError, WorkerFailure):  # This says nothing of the compiler, so it is not stored.
        return False
    file.write(b"yes" if is_right else b"no")
    return is_right


def _passes(child: Worker, source: KernelSource, width: int) -> bool:
    try:
        return bool(child.call("computes_dot_product", source, width))
    except WorkerTimeout:
        raise
    except WorkerFailure:
        return False


def _probe_source(width: int) -> KernelSource:
    words = TensorView.allocate(DType.i32, (16,))
    defines = {"CAN_PREFETCH": False}
    launch = Launch(
        "cpu/try_vnni.cl", work=(1,), writes={"words": words}, defines=defines, width=width
    )
    return assemble(launch)[0]


class _Probe:
    """Lives in the child. Once it is made, nothing but the compiler can go wrong."""

    def __init__(self, position: int) -> None:
        import resource  # which only Unix has

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort is an answer, and needs no dump
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # nor should the user see its message
        self._session = list_devices()[position].session

    def computes_dot_product(self, source: KernelSource, width: int) -> bool:
        session = self._session
        [kernel] = session.programs.kernels([source])
        words = np.zeros(16, np.int32)
        words[:3] = np.array([0xFF030201, 0x80010203, 7], np.uint32).view(np.int32)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        buffer = cl.Buffer(session.context, flags, hostbuf=words)
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(session.queue, kernel, (1,), (1,))
        cl.enqueue_copy(session.queue, words, buffer)
        return bool((words[:width] == 7 + 1 * 3 + 2 * 2 + 3 * 1 + 255 * -128).all())
