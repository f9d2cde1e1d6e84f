"""Four generations of Intel GPUs, by the names that `ocloc` and `emulate=` take.

The capabilities are those of Intel's compute runtime (its `hw_info_*.cpp` tables and
`cl_device_caps.cpp`), and the sizes those of one common model of each generation. An integrated
GPU's memory is the computer's, taken here to be 16 GiB.
"""

from __future__ import annotations

from workbench.backends.opencl.device_info import MATRIX_EXTENSION, DeviceInfo
from workbench.ir import InputError

_KIB, _MIB, _GIB = 1 << 10, 1 << 20, 1 << 30
_LARGEST_32_BIT_BUFFER = 4 * _GIB - 8 * _KIB

_EXTENSIONS = frozenset(
    {
        "cl_intel_required_subgroup_size",
        "cl_intel_subgroups",
        "cl_intel_subgroups_char",
        "cl_intel_subgroups_long",
        "cl_intel_subgroups_short",
        "cl_khr_byte_addressable_store",
        "cl_khr_fp16",
        "cl_khr_global_int32_base_atomics",
        "cl_khr_global_int32_extended_atomics",
        "cl_khr_local_int32_base_atomics",
        "cl_khr_local_int32_extended_atomics",
    }
)


def _gpu(
    name: str,
    *extensions: str,
    compute_units: int,
    max_group_size: int,
    cache_bytes: int,
    sub_group_sizes: tuple[int, ...] = (8, 16, 32),
    local_memory_bytes: int = 64 * _KIB,
    own_memory_bytes: int | None = None,
    max_buffer_bytes: int = _LARGEST_32_BIT_BUFFER,
    has_dp4a: bool = True,
    rounds_division: bool = True,
) -> DeviceInfo:
    return DeviceInfo(
        name=name,
        platform="Intel(R) OpenCL Graphics",
        driver="",
        kind="gpu",
        is_intel=True,
        extensions=_EXTENSIONS.union(extensions),
        compute_units=compute_units,
        vector_width=1,
        max_group_size=max_group_size,
        sub_group_sizes=sub_group_sizes,
        local_memory_bytes=local_memory_bytes,
        cache_bytes=cache_bytes,
        memory_bytes=own_memory_bytes or 12 * _GIB,
        max_buffer_bytes=max_buffer_bytes,
        shares_host_memory=own_memory_bytes is None,
        has_dp4a=has_dp4a,
        rounds_division=rounds_division,
    )


GPUS = {
    "skl": _gpu(
        "HD Graphics 530",
        "cl_khr_fp64",
        compute_units=24,
        max_group_size=256,
        cache_bytes=768 * _KIB,
        has_dp4a=False,
    ),
    "tgllp": _gpu(
        "Iris Xe",
        compute_units=96,
        max_group_size=512,
        cache_bytes=3840 * _KIB,
        rounds_division=False,
    ),
    "dg2": _gpu(
        "Arc A770",
        MATRIX_EXTENSION,
        compute_units=512,
        max_group_size=1024,
        cache_bytes=16 * _MIB,
        own_memory_bytes=16 * _GIB,
    ),
    "pvc": _gpu(
        "Data Center GPU Max 1100",
        MATRIX_EXTENSION,
        "cl_khr_fp64",
        compute_units=448,
        max_group_size=1024,
        cache_bytes=108 * _MIB,
        sub_group_sizes=(16, 32),
        local_memory_bytes=128 * _KIB,
        own_memory_bytes=48 * _GIB,
        max_buffer_bytes=48 * _GIB,
    ),
}


def gpu_named(name: object) -> DeviceInfo:
    """The description of one of `GPUS`."""
    if not isinstance(name, str) or name not in GPUS:
        known = ", ".join(f"{key!r} ({gpu.name})" for key, gpu in GPUS.items())
        raise InputError(f"There is no description of the GPU {name!r:.80}. There are {known}.")
    return GPUS[name]
