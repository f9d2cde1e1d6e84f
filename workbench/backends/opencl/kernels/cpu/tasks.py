"""Dealing work into tasks. On a CPU, a work-item is a whole task for one core."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div, computed, varies
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.plan.candidates import Lowering, Priority, kernel
from workbench.ir import DType, Op, Types

FAMILY_NAME = "cpu"
FLOATS = (DType.f32, DType.f16, DType.bf16)

_LEAST_TASK_ELEMENTS = 4096  # less is done sooner than another core wakes
_TASKS_A_CORE = 4
_LEAST_BUSY_SHARE = 0.94


def task_kernel(
    *op_types: type[Op],
    priority: Priority = Priority.FAST,
    dtypes: Iterable[DType] = FLOATS,
    check: Callable[[Any, Types], str | None] | None = None,
) -> Callable[[Lowering], Lowering]:
    """Register a candidate of the family that takes any strides, and has a fused epilogue."""
    return kernel(
        op_types,
        family=FAMILY_NAME,
        priority=priority,
        dtypes=dtypes,
        check=check,
        epilogue=True,
        any_layout=True,
    )


def task_launch(
    name: str,
    device: DeviceInfo,
    tasks: int,
    width: int,
    defines: Mapping[str, int | float | str],
    **fields: Any,
) -> Launch:
    """Run `cpu/<name>.cl` as `tasks` work-items, on vectors of `width` lanes."""
    defines = {"CAN_PREFETCH": device.kind == "cpu", **defines}
    return Launch(
        f"cpu/{name}.cl", work=(tasks,), group=(1,), width=width, defines=defines, **fields
    )


def vector_width(device: DeviceInfo, extent: int | None = None) -> int:
    """The device's own width, or a smaller one that a short, fixed `extent` still fills."""
    width = 16 if device.vector_width >= 16 else 8 if device.vector_width >= 8 else 4
    while width > 4 and extent is not None and not varies(extent) and extent < width:
        width //= 2
    return width


def even_shares(device: DeviceInfo, items: int, elements: int) -> int:
    """How many tasks to deal `items` into, when they have this many `elements` in all."""
    return computed(_even_shares, device.compute_units, items, elements)


def _even_shares(cores: int, items: int, elements: int) -> int:
    worthwhile = min(elements // _LEAST_TASK_ELEMENTS, cores * _TASKS_A_CORE)
    if worthwhile > cores:
        worthwhile -= worthwhile % cores
    return max(1, min(items, worthwhile))


def balanced_blocks(device: DeviceInfo, items: int, most_items: int, tasks_a_block: int) -> int:
    """The fewest blocks of at most `most_items` whose tasks keep all cores about equally busy."""
    return computed(_balanced_blocks, device.compute_units, items, most_items, tasks_a_block)


def _balanced_blocks(cores: int, items: int, most_items: int, tasks_a_block: int) -> int:
    blocks = ceil_div(items, most_items)
    while blocks < items:
        tasks = blocks * tasks_a_block
        if tasks >= _LEAST_BUSY_SHARE * cores * ceil_div(tasks, cores):
            break
        blocks += 1
    return blocks
