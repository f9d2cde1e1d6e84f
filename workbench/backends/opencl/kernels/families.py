"""Choosing the kernel family for a device, and loading it."""

from __future__ import annotations

from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.plan.candidates import PORTABLE
from workbench.backends.opencl.plan.family import Family
from workbench.ir import DeviceError, InputError, suggest

TARGETS = ("intel-gpu", "gpu", "cpu", PORTABLE)


def load_family(name: str) -> Family:
    """Import a family, and with it the candidates that it uses."""
    if name == "cpu":
        from workbench.backends.opencl.kernels.cpu import FAMILY
    elif name == "gpu":
        from workbench.backends.opencl.kernels.gpu import FAMILY
    elif name == "intel-gpu":
        from workbench.backends.opencl.kernels.intel_gpu import FAMILY
    elif name == PORTABLE:
        from workbench.backends.opencl.kernels.portable import FAMILY
    else:
        raise InputError(f"Unknown target {name!r}. {suggest(name, TARGETS)}")
    for other in FAMILY.members[1:]:
        load_family(other)
    return FAMILY


def choose_family(target: str | None, device: DeviceInfo) -> Family:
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
