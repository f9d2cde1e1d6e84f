"""Every use of pyopencl's private interface. Look here first when a new pyopencl breaks us."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import pyopencl as cl

from workbench.backends.opencl_loader import loader


def new_program(context: cl.Context, content: str | bytes) -> Any:
    """An unbuilt program, from OpenCL C or from a binary for the context's only device.

    The public `Program` would add a second disk cache, and turn build logs into warnings.
    """
    if isinstance(content, str):
        return cl._cl._Program(context, content)
    return cl._cl._Program(context, context.devices, [content])


def build_program(program: Any, options: bytes, device: cl.Device) -> None:
    program._build(options, [device])


def new_kernel(program: Any, entry: str) -> cl.Kernel:
    try:
        return cl.Kernel(program, entry)
    except cl.Error:
        raise
    except Exception:
        disable_wrapper_cache()
        return cl.Kernel(program, entry)


def disable_wrapper_cache() -> None:
    """pyopencl stores call wrappers, which we never use, and fails where it cannot write them."""
    cl._PYOPENCL_NO_CACHE = True


def device_integers(device: cl.Device, query: int) -> tuple[int, ...]:
    """The 64-bit integers that a device answers to a vendor's query, which pyopencl cannot ask.

    A device that does not know the query gives none.
    """
    answer, size = (ctypes.c_uint64 * 32)(), ctypes.c_size_t()
    failure = loader().clGetDeviceInfo(
        ctypes.c_void_p(device.int_ptr),
        ctypes.c_uint(query),
        ctypes.c_size_t(ctypes.sizeof(answer)),
        answer,
        ctypes.byref(size),
    )
    return () if failure else tuple(answer[: size.value // ctypes.sizeof(ctypes.c_uint64)])


def set_scalar_argument(kernel: Any, index: int, value: np.integer) -> None:
    """The public `set_arg` takes 200 times as long, as it first tries every other type."""
    kernel._set_arg_buf(index, value)
