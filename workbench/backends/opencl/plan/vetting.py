"""What using the candidates on one device has shown, as far as it changes which of them run."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from workbench.backends.opencl.device_info import DeviceInfo
from workbench.cache.objects import Uncacheable
from workbench.ir import Op, TensorType


class KernelCheck(NamedTuple):
    """The outcome of checking one candidate on one kind of node."""

    candidate: str
    use: str
    """The op and the element types of its operands, as `use_of` spells them."""
    verdict: Literal["right", "wrong", "not built", "not launched", "not checked"]
    detail: str = ""
    log: str = ""
    """The compiler's, if it did not build."""

    @property
    def is_failure(self) -> bool:
        return self.verdict not in ("right", "not checked")

    def __repr__(self) -> str:
        return f"{self.candidate} on {self.use}: {self.verdict} ({self.detail})"


def use_of(op: Op, inputs: Iterable[TensorType]) -> str:
    """What a verdict holds for. Element types take different paths through a kernel's text."""
    return f"{op.label}({', '.join(str(type.dtype) for type in inputs)})"


@dataclass
class Vetting:
    """Shared by all the plans of one backend."""

    set_aside: dict[tuple[str, str], KernelCheck] = field(default_factory=dict)
    """By candidate and use."""
    group_limits: dict[str, int] = field(default_factory=dict)
    """By candidate: the largest work-group that its built kernels allow, if that fell short."""
    findings: dict[tuple[str, str], KernelCheck] = field(default_factory=dict)
    """The outcome for each candidate and use that this backend has met."""

    @property
    def cache_key(self) -> object:
        """All of it that passes and plans depend on."""
        if self.set_aside:  # Only asking the candidates again gives the user the warning.
            raise Uncacheable("a kernel is set aside on this device")
        return sorted(self.group_limits.items())

    def objection(self, candidate: str, op: Op, inputs: Iterable[TensorType]) -> str | None:
        """Why the candidate may not run `op`, if it was set aside."""
        finding = self.set_aside.get((candidate, use_of(op, inputs))) if self.set_aside else None
        if finding is None:
            return None
        self.note(finding)
        return f"set aside on this device: {finding.detail}"

    def note(self, finding: KernelCheck) -> None:
        """Keep a finding. A failure sets its candidate aside, with one warning."""
        key = finding.candidate, finding.use
        is_new = self.findings.get(key) != finding
        self.findings[key] = finding
        if finding.is_failure:
            self.set_aside[key] = finding
        if finding.is_failure and is_new:
            warnings.warn(
                f"The kernel {finding.candidate} is set aside for {finding.use} on this device, "
                f"and runs only where you choose it by name: {finding.detail}.",
                stacklevel=2,
            )

    def limited(self, candidate: str, device: DeviceInfo) -> DeviceInfo:
        """The device as the candidate should see it."""
        limit = self.group_limits.get(candidate, device.max_group_size)
        return replace(device, max_group_size=limit) if limit < device.max_group_size else device
