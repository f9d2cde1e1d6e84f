"""What both GPU families ask of a device: how much work fills it, and what fits in a work-group."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial

from workbench.backends.opencl.codegen.sizes import ceil_div, computed, varies
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.plan.candidates import Declined, Site, kernel
from workbench.ir import DType

FLOATS = (DType.f32, DType.f16)
FLOATS_AND_BF16 = (*FLOATS, DType.bf16)
_FLOAT_BYTES = 4
_DRIVERS_LOCAL_BYTES = 64  # NVIDIA's driver adds a few bytes of its own to each kernel's
_LARGEST_GROUP = 256  # the most that AMD's and Intel's drivers all allow

# Intel reports each execution unit, with 7 threads of 16 lanes. The others report a whole
# multiprocessor, which hides its latencies from about 16 warps on.
_INTEL_ITEMS_A_UNIT = 112
_ITEMS_A_UNIT = 512
_ITEMS_A_THREAD = 16
_TYPICAL_LENGTH = 128
_LEAST_STEPS_A_SLICE = 2

gpu_kernel = partial(kernel, family="gpu", dtypes=FLOATS, epilogue=True, any_layout=True)


def items_to_fill(device: DeviceInfo) -> int:
    """How many work-items keep the whole device busy."""
    return device.compute_units * (_INTEL_ITEMS_A_UNIT if device.is_intel else _ITEMS_A_UNIT)


def typical(extents: Iterable[int], varying: int = _TYPICAL_LENGTH) -> int:
    """The product of `extents`, with `varying` standing for all that change between calls.

    A tile chosen by this is the same for every call, so a new length builds no new kernel.
    """
    sizes = list(extents)
    return math.prod(size for size in sizes if not varies(size)) * (
        varying if varies(*sizes) else 1
    )


def even_tile(extent: int, most: int) -> int:
    """The size of the fewest equal tiles, of at most `most`, that cover a typical `extent`."""
    length = typical([extent])
    return ceil_div(length, ceil_div(length, most))


def power_of_two_above(size: int) -> int:
    """The least power of two that is at least `size`."""
    return 1 << (max(int(size), 1) - 1).bit_length()


def largest_group(device: DeviceInfo) -> int:
    """The largest power of two that kernels use as a work-group's size on `device`."""
    return min(_LARGEST_GROUP, power_of_two_above(device.max_group_size + 1) // 2)


def local_room(device: DeviceInfo) -> int:
    """How many floats a kernel may keep in local memory."""
    return (device.local_memory_bytes - _DRIVERS_LOCAL_BYTES) // _FLOAT_BYTES


def beyond_limits(device: DeviceInfo, group: int, local_floats: int = 0) -> Declined | None:
    """Why `device` cannot run such a work-group, if it cannot."""
    if group > device.max_group_size:
        return Declined(
            f"it needs work-groups of {group}, and the device allows {device.max_group_size}"
        )
    if local_floats > local_room(device):
        return Declined(
            f"it needs {local_floats * _FLOAT_BYTES + _DRIVERS_LOCAL_BYTES} bytes of local memory, "
            f"and the device has {device.local_memory_bytes}"
        )
    return None


def choose_slices(site: Site, tiles: int, steps: int, most: int) -> int:
    """How many sub-groups should share a tile, so that a small product still fills the device."""
    if chosen := site.option("slices", 0, (n for n in (1, 2, 4, 8) if n <= most)):
        return chosen
    useful = computed(min, most, steps // _LEAST_STEPS_A_SLICE)
    if most == 1 or (not varies(steps) and useful <= 1):
        return 1
    wanted = computed(min, useful, items_to_fill(site.device) // (tiles * _ITEMS_A_THREAD))
    return computed(power_of_two_above, wanted)
