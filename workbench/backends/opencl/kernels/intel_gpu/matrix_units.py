"""The two ways to run the steps of `intel_gpu/matrix.cl`: on the matrix units, or by `dp4a`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from workbench.backends.opencl.device_info import MATRIX_EXTENSION, DeviceInfo
from workbench.backends.opencl.kernels.gpu.occupancy import beyond_limits, gpu_kernel
from workbench.backends.opencl.kernels.intel_gpu.sub_groups import FAMILY_NAME, Lowering, group_size
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType

HALVES = (DType.f16, DType.bf16)
FRAGMENT_ROWS = 8  # of the operand `a`

_DP4A_LANES = 8  # a row of a step is then one word in each lane


class MatrixUnit(NamedTuple):
    lanes: int
    group: int
    is_dpas: bool

    def defines(self, dtype: DType) -> dict[str, int | str]:
        """For operands of `dtype`."""
        operands = str(dtype).upper() if dtype in HALVES else "BYTES"
        return {
            "LANES": self.lanes,
            "GROUP": self.group,
            "DPAS": self.is_dpas,
            "OPERANDS": operands,
        }


def dpas(device: DeviceInfo) -> MatrixUnit | Declined:
    lanes = device.matrix_lanes
    if lanes is None:
        return Declined(f"the device has no matrix units: it lacks {MATRIX_EXTENSION}")
    if lanes not in (8, 16):
        return Declined(f"the matrix functions are not defined for sub-groups of {lanes}")
    if lanes == 16 and "cl_intel_subgroups_short" not in device.extensions:
        return Declined("block reads for sub-groups of 16 need cl_intel_subgroups_short")
    return beyond_limits(device, lanes) or MatrixUnit(lanes, group_size(device, lanes), True)


def dp4a(device: DeviceInfo) -> MatrixUnit | Declined:
    if not device.has_dp4a:
        return Declined("the device does not report the dp4a instruction")
    if _DP4A_LANES not in device.sub_group_sizes:
        return Declined(f"the device has no sub-groups of {_DP4A_LANES}")
    group = group_size(device, _DP4A_LANES)
    return beyond_limits(device, _DP4A_LANES) or MatrixUnit(_DP4A_LANES, group, False)


def why_no_bf16(device: DeviceInfo) -> str | None:
    unit = dpas(device)
    return unit.reason if isinstance(unit, Declined) else None


def unit_kernel(
    find_unit: Callable[[DeviceInfo], MatrixUnit | Declined], ops: Any, **options: Any
) -> Callable[[Callable[[Any, Site, MatrixUnit], Any]], Lowering]:
    """Register `(op, site, unit)` as a candidate, which is asked if the device has that unit."""

    def register(lower: Callable[[Any, Site, MatrixUnit], Any]) -> Lowering:
        @functools.wraps(lower)
        def guarded(op: Any, site: Site) -> Any:
            unit = find_unit(site.device)
            return unit if isinstance(unit, Declined) else lower(op, site, unit)

        priority = Priority.BEST if find_unit is dpas else Priority.FAST
        return gpu_kernel(ops, family=FAMILY_NAME, priority=priority, **options)(guarded)

    return register
