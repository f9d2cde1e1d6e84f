"""A kernel family: the tuned kernels for one kind of device, and the passes that they need."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.plan.candidates import PORTABLE
from workbench.rewrite import Pass


def _no_passes(device: DeviceInfo) -> Sequence[Pass]:
    return ()


def _no_bf16(device: DeviceInfo) -> str | None:
    return "the kernels of this target have no bf16 products"


@dataclass(frozen=True)
class Family:
    """Each package in `kernels` registers its candidates, and defines its `FAMILY`."""

    name: str
    extensions: tuple[str, ...] = ()
    """What a device needs to run the family."""
    inherits: tuple[str, ...] = ()
    """Families whose candidates compete too. The portable one always does."""
    elides_concats: bool = False
    """Whether the pass `elide_concats` runs."""
    before_fusion: Callable[[DeviceInfo], Sequence[Pass]] = _no_passes
    after_fusion: Callable[[DeviceInfo], Sequence[Pass]] = _no_passes
    why_no_bf16: Callable[[DeviceInfo], str | None] = _no_bf16
    """Why its kernels cannot multiply in bf16 on a device; None if they can."""

    @property
    def members(self) -> tuple[str, ...]:
        """The families whose candidates compete; on equal priority the earlier one wins."""
        return tuple(dict.fromkeys((self.name, *self.inherits, PORTABLE)))

    def missing_extensions(self, device: DeviceInfo) -> list[str]:
        return [name for name in self.extensions if name not in device.extensions]
