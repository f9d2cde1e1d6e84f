"""How portable kernels spread their work over a CPU's cores or a GPU's threads.

Group sizes never follow the shape: PoCL compiles a kernel again for each new one.
"""

from __future__ import annotations

from typing import Any

from workbench.backends.opencl.codegen.sizes import always_divides, varies
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.ir import DType

ELEMENTS_IN_A_TASK = 4096  # for one of a CPU's cores
_WIDTHS = (16, 8, 4, 2, 1)
_GROUP_SIZE = 64


def items(count: int, device: DeviceInfo, heavy: bool = False) -> dict[str, Any]:
    """The `work` and `group` of a kernel that returns at once from items past `count`.

    On a CPU, `heavy` items each make a group, so that few of them still fill the cores.
    """
    group = 1 if heavy and device.kind == "cpu" else min(_GROUP_SIZE, device.max_group_size)
    return {"work": (count,), "group": (group,)}


def vector_width(extent: int, device: DeviceInfo, dtype: DType = DType.f32) -> int:
    """The lanes for a loop over `extent` adjacent elements. A GPU's lanes are its work-items."""
    if device.kind != "cpu":
        return 1
    native = max(device.vector_width, 4) * 4 // max(dtype.itemsize, 4)
    return next(w for w in _WIDTHS if w <= native and (varies(extent) or w <= max(extent, 1)))


def dividing_width(extent: int, device: DeviceInfo, dtype: DType = DType.f32) -> int:
    """As `vector_width`, for a loop that has no code for a remainder."""
    widest = vector_width(extent, device, dtype)
    return next(width for width in _WIDTHS if width <= widest and always_divides(width, extent))
