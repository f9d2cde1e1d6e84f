"""Probing whether a CPU runtime can compile the dot products that OpenCL C cannot name.

A runtime that cannot aborts the process, so the probe runs in a child. Its answer is kept on disk.
"""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.source import KernelSource, assemble
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.discovery import list_devices, position_of
from workbench.backends.opencl.driver.disk_cache import CacheFile, processor_flags
from workbench.cache.installation import stop_caching
from workbench.ir import DType
from workbench.runtime.worker import Worker, WorkerFailure, WorkerTimeout

_MOST_SECONDS = 60


class _Instruction(NamedTuple):
    """`cpu/try_NAME.cl` applies it to two words and a sum. The result must be `expected`."""

    what: str
    flags: frozenset[str]
    """The processor's features, of which any one gives it."""
    words: tuple[int, int, int]
    expected: int


_INSTRUCTIONS = {
    "vnni": _Instruction(
        "8-bit dot products",
        frozenset({"avx_vnni", "avx512_vnni"}),
        (0xFF030201, 0x80010203, 7),
        (7 + 1 * 3 + 2 * 2 + 3 * 1 + 255 * -128) % 2**32,
    ),
    "maddubs": _Instruction(
        "products of pairs of bytes",
        frozenset({"avx2"}),
        (0x0F030201, 0x80010203, 7),
        (7 + 1 * 3 + 2 * 2 + 3 * 1 + 15 * -128) % 2**32,
    ),
    # 1.5 * 2 + -3 * 0.25 + (1 + 2^-20), which also shows that the sum keeps all its bits.
    "bf16": _Instruction(
        "bf16 products",
        frozenset({"avx512_bf16"}),
        (0xC0403FC0, 0x3E804000, 0x3F800008),
        0x40500004,
    ),
}


def why_lacking(device: Device, name: str, width: int) -> str | None:
    """Why `device` cannot run the instruction `name` on `width` lanes, or None if it can."""
    what = _INSTRUCTIONS[name].what
    if device.kind != "cpu" or _INSTRUCTIONS[name].flags.isdisjoint(processor_flags()):
        return f"the processor is not known to have {what}"
    handles = [each.handle for each in list_devices()]
    if device.handle not in handles or not _compiles(position_of(device), name, width):
        return f"the runtime cannot compile {what}"
    return None


@functools.cache
def _compiles(position: int, name: str, width: int) -> bool:
    source = probe_source(name, width)
    device = list_devices()[position]
    flags = [flag for flag in processor_flags() if flag.startswith("avx")]
    file = CacheFile("probes", ".txt", device, flags=flags, source=source.source)
    if answer := file.read():
        return answer == b"yes"
    try:
        with Worker(seconds=_MOST_SECONDS) as child:
            child.create(_Probe, position)
            is_right = _passes(child, source, _INSTRUCTIONS[name], width)
    except (OSError, WorkerFailure):  # This says nothing of the compiler, so it is not stored.
        stop_caching(f"the test for {name} instructions did not finish")
        return False
    file.write(b"yes" if is_right else b"no")
    return is_right


def _passes(child: Worker, source: KernelSource, instruction: _Instruction, width: int) -> bool:
    try:
        words = child.call("run", source, instruction.words)
        return bool((words[:width] == instruction.expected).all())
    except WorkerTimeout:
        raise
    except WorkerFailure:
        return False


def probe_source(name: str, width: int) -> KernelSource:
    """The kernel that tries the instruction `name`."""
    words = TensorView.allocate(DType.i32, (16,))
    defines = {"CAN_PREFETCH": False, "NATIVE_BF16": True}
    launch = Launch(
        f"cpu/try_{name}.cl", work=(1,), writes={"words": words}, defines=defines, width=width
    )
    return assemble(launch)[0]


def run_probe(device: Device, source: KernelSource, operands: tuple[int, ...]) -> np.ndarray:
    """The words that a probe leaves, in this process."""
    session = device.session
    [kernel] = session.programs.kernels([source])
    words = np.zeros(16, np.uint32)
    words[:3] = operands
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    buffer = cl.Buffer(session.context, flags, hostbuf=words)
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(session.queue, kernel, (1,), (1,))
    cl.enqueue_copy(session.queue, words, buffer)
    return words


class _Probe:
    """Lives in the child. Once it is made, nothing but the compiler can go wrong."""

    def __init__(self, position: int) -> None:
        import resource  # which only Unix has

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort is an answer, and needs no dump
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # nor should the user see its message
        self._device = list_devices()[position]
        self._device.session  # noqa: B018 (opens it now)

    def run(self, source: KernelSource, operands: tuple[int, ...]) -> np.ndarray:
        return run_probe(self._device, source, operands)
