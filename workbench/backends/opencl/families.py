"""Kernel families: the sets of tuned kernels, one for each kind of device."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.backends.opencl.candidates import PORTABLE
from workbench.backends.opencl.device import Device
from workbench.ir import DeviceError, InputError, suggest

TARGETS = ("intel-gpu", "gpu", "cpu", PORTABLE)


def _no_passes(device: Device) -> Sequence[Any]:
    return ()


@dataclass(frozen=True)
class Family:
    """Each package in `kernels` registers its candidates and names one of these `FAMILY`."""

    name: str
    extensions: tuple[str, ...] = ()
    """What a device needs to run the family."""
    inherits: tuple[str, ...] = ()
    """Families whose candidates compete too. The portable one always does."""
    joins_in_place: bool = False
    """Whether its kernels may be asked to write into their part of a concatenation."""
    before_fusion: Callable[[Device], Sequence[Any]] = _no_passes
    after_fusion: Callable[[Device], Sequence[Any]] = _no_passes

    @property
    def members(self) -> tuple[str, ...]:
        """The families whose candidates compete; on equal priority the earlier one wins."""
        return tuple(dict.fromkeys((self.name, *self.inherits, PORTABLE)))

    def missing_extensions(self, device: Device) -> list[str]:
        return [name for name in self.extensions if name not in device.extensions]


def load_family(name: str) -> Family:
    """Import a family, and with it the candidates that it uses."""
    if name not in TARGETS:
        raise InputError(f"Unknown target {name!r}. {suggest(name, TARGETS)}")
    package = importlib.import_module(f"{__package__}.kernels.{name.replace('-', '_')}")
    family: Family = package.FAMILY
    for other in family.members[1:]:
        load_family(other)
    return family


def choose_family(target: str | None, device: Device) -> Family:
    """The family that `target` names, or else the one written for `device`."""
    family = load_family(target or device.default_target)
    missing = family.missing_extensions(device)
    if missing and target is None:
        return load_family(family.members[1])
    if missing:
        raise DeviceError(
            f"The target {target!r} needs {', '.join(missing)}, which {device} lacks."
        )
    return family
