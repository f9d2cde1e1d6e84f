"""Work-group reductions: a *team* of work-items combines one row, as `gpu/team.cl` arranges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import ceil_div
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.gpu.matrices import is_adjacent_along
from workbench.backends.opencl.kernels.gpu.occupancy import (
    largest_group,
    local_room,
    power_of_two_above,
    typical,
)
from workbench.backends.opencl.plan.candidates import Site

_TYPICAL_ROW = 512
_SHARE = 8  # elements of a row that an item should take, and can keep in registers
_NEIGHBOURING_ROWS = 16  # one cache line of floats


class Cooperation(NamedTuple):
    """How a family's work-items combine their values."""

    sub_groups: bool
    lanes: int
    """How many items run in step, and so should read side by side."""


LOCAL_MEMORY = Cooperation(sub_groups=False, lanes=32)
SUB_GROUPS = Cooperation(sub_groups=True, lanes=16)


@dataclass(frozen=True)
class Team:
    members: int
    group: int
    kept: int
    """How many elements of its share a member keeps in registers."""
    is_interleaved: bool
    cooperation: Cooperation

    def launch(
        self, file: str, count: int, defines: Mapping[str, int | float | str], **fields: Any
    ) -> Launch:
        """A launch of `count` teams."""
        arrangement = {
            "GROUP": self.group,
            "TEAM": self.members,
            "INTERLEAVED": self.is_interleaved,
            "SUB_GROUPS": self.cooperation.sub_groups,
        }
        work, group = (count * self.members,), (self.group,)
        return Launch(file, work=work, group=group, defines={**arrangement, **defines}, **fields)


def plan(site: Site, data: TensorView, axes: Sequence[int], cooperation: Cooperation) -> Team:
    """The team for rows that run along `axes` of `data`."""
    length = typical((data.shape[axis] for axis in axes), _TYPICAL_ROW)
    room = power_of_two_above(local_room(site.device) + 1) // 2
    largest = min(largest_group(site.device), room)
    others = [axis for axis in range(data.rank) if axis not in axes]
    is_interleaved = not is_adjacent_along(data, axes) and bool(data.strided_axes(others))
    members = power_of_two_above(ceil_div(length, _SHARE))
    if is_interleaved:
        members = min(members, max(1, largest // _NEIGHBOURING_ROWS))
    else:
        members = min(max(members, min(cooperation.lanes, power_of_two_above(length))), largest)
    members = site.option("team", members, (n for n in (16, 32, 64, 128, 256) if n <= largest))
    # Small groups spread few rows over more of the device.
    least = _NEIGHBOURING_ROWS * members if is_interleaved else members
    group = min(max(least, 2 * cooperation.lanes), largest)
    kept = min(ceil_div(length, members), _SHARE)
    return Team(members, group, kept, is_interleaved, cooperation)
