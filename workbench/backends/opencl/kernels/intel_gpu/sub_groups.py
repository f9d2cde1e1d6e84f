"""What all kernels of the Intel family share: sub-groups of 16, block reads and register tiles."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import (
    always_divides,
    always_equal,
    ceil_div,
    round_up,
)
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.kernels.gpu.matrices import starts_on_words
from workbench.backends.opencl.kernels.gpu.occupancy import (
    beyond_limits,
    choose_slices,
    even_tile,
    gpu_kernel,
    items_to_fill,
    largest_group,
    typical,
)
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.plan.candidates import Declined, Site
from workbench.ir import DType

FAMILY_NAME = "intel-gpu"
LANES = 16

_SUB_GROUPS_A_GROUP = 8

Lowering = Callable[[Any, Site], Any]


def intel_kernel(ops: Any, **options: Any) -> Callable[[Lowering], Lowering]:
    """Register a candidate of this family. It is asked only if the device has its sub-groups."""

    def register(lower: Lowering) -> Lowering:
        @functools.wraps(lower)
        def guarded(op: Any, site: Site) -> Any:
            return _unfit(site.device, site.inputs[0].dtype) or lower(op, site)

        return gpu_kernel(ops, family=FAMILY_NAME, **options)(guarded)

    return register


def _unfit(device: DeviceInfo, dtype: DType) -> Declined | None:
    if LANES not in device.sub_group_sizes:
        return Declined(f"the device has no sub-groups of {LANES}")
    if dtype is DType.f16 and "cl_intel_subgroups_short" not in device.extensions:
        return Declined("block reads of f16 need cl_intel_subgroups_short")
    return beyond_limits(device, LANES)


def group_size(device: DeviceInfo, lanes: int = LANES) -> int:
    return min(_SUB_GROUPS_A_GROUP * lanes, largest_group(device))


def has_whole_blocks(tensor: TensorView) -> bool:
    """Whether block reads can fetch the last axis, 16 elements at a time."""
    is_adjacent = tensor.block is None and always_equal(tensor.strides[-1], 1)
    is_whole = is_adjacent and always_divides(LANES, tensor.shape[-1])
    return is_whole and starts_on_words(tensor, tensor.rank - 1)


def in_panels(filters: np.ndarray, width: int, depth_block: int) -> np.ndarray:
    """From (groups, features, channels, taps) to the order in which a sub-group reads them.

    That is (groups, panels, blocks of channels, taps, `depth_block`, `width`), padded with zeros.
    """
    groups, features, channels, taps = filters.shape
    shape = (groups, round_up(features, width), round_up(channels, depth_block), taps)
    padded = np.zeros(shape, filters.dtype)
    padded[:, :features, :channels] = filters
    cut = padded.reshape(groups, shape[1] // width, width, -1, depth_block, taps)
    return np.ascontiguousarray(cut.transpose(0, 1, 3, 5, 4, 2))


@dataclass(frozen=True)
class SubGroupTile:
    """The results that one sub-group keeps in registers, as in `intel_gpu/tile.cl`."""

    rows: int
    blocks: int

    @staticmethod
    def choose(
        site: Site, rows: int, columns: int, typical_repeats: int, may_pair: bool = True
    ) -> SubGroupTile:
        """The tile for `typical_repeats` products of so many rows and columns.

        Two blocks halve the shuffled reads for each sum, unless they pad or leave threads idle.
        """
        height = site.option("rows", even_tile(rows, 8), (1, 2, 4, 7, 8))
        blocks = ceil_div(typical([columns]), LANES)
        threads = typical_repeats * ceil_div(typical([rows]), height) * (blocks // 2)
        fills = threads * _SUB_GROUPS_A_GROUP * LANES >= items_to_fill(site.device)
        is_paired = may_pair and fills and (blocks % 2 == 0 or blocks > 8)
        return SubGroupTile(height, site.option("blocks", 2 if is_paired else 1, (1, 2)))

    @property
    def columns(self) -> int:
        return self.blocks * LANES

    def launch(
        self, file: str, site: Site, tiles: int, terms: int, steps: int, **fields: Any
    ) -> Launch:
        """A launch of `tiles` tiles. Each sums `terms`, in `steps` that sub-groups may share."""
        group = group_size(site.device)
        has_room = beyond_limits(site.device, group, group * self.rows * self.blocks) is None
        slices = choose_slices(site, tiles, steps, group // LANES if has_room else 1)
        fields["sizes"] = {**fields["sizes"], "SLICES": slices}
        fields["defines"] = {
            **fields["defines"],
            **summing(terms // slices),
            "GROUP": group,
            "HALVES": site.inputs[0].dtype is DType.f16,
            "TILE_ROWS": self.rows,
            "BLOCKS": self.blocks,
            "MAY_SLICE": not always_equal(slices, 1),
        }
        return Launch(file, work=(tiles * slices * LANES,), group=(group,), **fields)
