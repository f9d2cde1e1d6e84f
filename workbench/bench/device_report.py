"""What `workbench devices --check` found, as text and as a file that a user can send us."""

from __future__ import annotations

import contextlib
import getpass
import json
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from workbench.backends.opencl.device_info import MATRIX_EXTENSION, DeviceInfo
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.kernels.families import TARGETS, load_family
from workbench.backends.opencl.plan.candidates import CANDIDATES
from workbench.backends.opencl.tools.peaks import Peaks
from workbench.common.files import PathLike, atomic_write
from workbench.ir import DType

VERSION = 1
_PACKAGES = ("graph-workbench", "pyopencl", "numpy")
_EXTENSIONS = (
    "cl_khr_fp16",
    "cl_khr_fp64",
    "cl_khr_integer_dot_product",
    "cl_intel_subgroups",
    "cl_intel_subgroups_short",
    MATRIX_EXTENSION,
)
# From the root, a drive or a share up to a path's last separator. A folder's name may have spaces.
_FOLDERS = re.compile(
    r"(?<![\w.)\]*/<])(?:[A-Za-z]:|~|\\\\?)?[/\\](?:[\w.@+~-][^/\\:\"'<>|*?\n]*?[/\\]+)+(?=\S)"
)


class Finding(NamedTuple):
    """One case. `failure` says what went wrong, if anything did."""

    target: str
    case: str
    dtype: DType
    kernels: tuple[str, ...] = ()
    """The candidates that ran it."""
    error: float = 0.0
    failure: str | None = None
    seconds: Mapping[str, float] = {}
    """The time of each candidate's launches."""
    logs: tuple[str, ...] = ()
    """What the compiler said of its kernels."""


@dataclass(repr=False)
class Report:
    """Neither its text nor its file names a user, a host or a folder."""

    device: Device
    findings: list[Finding]
    skipped: dict[str, str]
    """Why each family that was left out cannot run on the device."""
    peaks: Peaks | str
    """Or why they could not be measured."""
    seconds: float

    @property
    def passed(self) -> bool:
        return isinstance(self.peaks, Peaks) and not any(each.failure for each in self.findings)

    def save(self, path: PathLike) -> None:
        """Write it all as JSON. docs/devices.md has the fields."""
        device, peaks = self.device, self.peaks
        described = {each.name: getattr(device, each.name) for each in fields(DeviceInfo)}
        logs = dict.fromkeys(log for each in self.findings for log in each.logs)
        numbers = {log: number for number, log in enumerate(logs)}
        record = {
            "format": "workbench-device-report",
            "version": VERSION,
            "passed": self.passed,
            "seconds": self.seconds,
            "device": described | {"extensions": sorted(device.extensions)},
            "build_options": device.build_options,
            "system": _system(),
            "packages": {name: _version(name) for name in _PACKAGES},
            "peaks": peaks._asdict() if isinstance(peaks, Peaks) else anonymous(peaks),
            "skipped": self.skipped,
            "candidates": list(self._candidates()),
            "cases": [_case(each, numbers) for each in self.findings],
            "build_logs": list(map(anonymous, logs)),
        }
        with atomic_write(path) as file:
            file.write(json.dumps(record, indent=1).encode() + b"\n")

    def _candidates(self) -> Iterator[dict[str, Any]]:
        """A candidate is only "not run" if no case came to it, which is not to call it right."""
        for target in (each for each in TARGETS if each not in self.skipped):
            load_family(target)
            known = (each for by_name in CANDIDATES.values() for each in by_name.values())
            for name in sorted({each.name for each in known if each.family == target}):
                own = [each for each in self.findings if name in each.kernels]
                failures = [anonymous(each.failure) for each in own if each.failure]
                yield {
                    "name": name,
                    "family": target,
                    "verdict": "failed" if failures else "right" if own else "not run",
                    "cases": len(own),
                    "seconds": sum(each.seconds.get(name, 0.0) for each in own) or None,
                    "failures": list(dict.fromkeys(failures)),
                }

    def __repr__(self) -> str:
        facts = [f"{label:<11}{text}" for label, text in self._facts().items()]
        families = [f"{target:<11}{self._summary(target)}" for target in TARGETS]
        failures = [
            f"FAILED {each.target}, {each.case}, {each.dtype} "
            f"({', '.join(each.kernels) or 'no kernel ran'}): {anonymous(each.failure)}"
            for each in self.findings
            if each.failure
        ]
        verdict = f"{'Passed' if self.passed else 'Failed'} in {self.seconds:.0f} s."
        return "\n\n".join(
            "\n".join(part) for part in (facts, families, failures, [verdict]) if part
        )

    def _facts(self) -> dict[str, str]:
        device, peaks = self.device, self.peaks
        if isinstance(peaks, Peaks):
            measured = (
                f"{peaks.flops / 1e9:,.0f} GFLOP/s in f32, {peaks.bandwidth / 1e9:,.1f} GB/s from "
                f"memory, {peaks.cache_bandwidth / 1e9:,.0f} GB/s from cache (measured)"
            )
        else:
            measured = anonymous(peaks)
        shared = ", shared with the host" if device.shares_host_memory else ""
        has = [name for name in _EXTENSIONS if name in device.extensions]
        return {
            "device": f"{device}, {device.kind}, driver {device.driver}",
            "limits": f"{device.compute_units} compute units, groups of {device.max_group_size}, "
            f"sub-groups of {', '.join(map(str, device.sub_group_sizes)) or 'no fixed size'}",
            "memory": f"{device.memory_bytes / 2**30:.1f} GiB{shared}, "
            f"{device.local_memory_bytes // 1024} KiB local",
            "has": ", ".join(has + ["dp4a"] * device.has_dp4a) or "-",
            "system": _system(),
            "packages": ", ".join(f"{name} {_version(name)}" for name in _PACKAGES),
            "peaks": measured,
        }

    def _summary(self, target: str) -> str:
        if target in self.skipped:
            return f"skipped: {self.skipped[target]}"
        own = [each for each in self.findings if each.target == target]
        right = [each for each in own if not each.failure]
        errors = {x.dtype: [y.error for y in right if y.dtype is x.dtype] for x in own}
        worst = (f"{max(found, default=0):.0e} in {dtype}" for dtype, found in errors.items())
        default = " (the default here)" if target == self.device.default_target else ""
        return f"{len(right)} of {len(own)} cases right, largest error {', '.join(worst)}{default}"


def anonymous(text: str) -> str:
    """A compiler's log or an error, without folders and without the user's and the host's names."""
    private = [os.path.expanduser("~"), os.getcwd(), sys.prefix, tempfile.gettempdir()]
    for folder in sorted(private, key=len, reverse=True):
        if Path(folder).name:  # This also finds one that ends a path.
            text = re.sub(rf"{re.escape(folder)}(?![\w.-])", "/folder", text)
    text = _FOLDERS.sub("<folder>/", text)
    names = {platform.node(): "<host>", platform.node().partition(".")[0]: "<host>"}
    with contextlib.suppress(OSError, KeyError):  # A container's user may have no name.
        names[getpass.getuser()] = "<user>"
    for name, mark in names.items():
        pattern = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
        text = re.sub(pattern, mark, text, flags=re.IGNORECASE) if name else text
    return text


def _case(finding: Finding, log_numbers: Mapping[str, int]) -> dict[str, Any]:
    return {
        "target": finding.target,
        "case": finding.case,
        "dtype": str(finding.dtype),
        "candidates": finding.kernels,
        "error": finding.error if finding.error < float("inf") else None,
        "failure": finding.failure and anonymous(finding.failure),
        "seconds": dict(finding.seconds),
        "build_logs": [log_numbers[log] for log in finding.logs],
    }


def _system() -> str:
    return anonymous(f"{platform.platform()}, Python {platform.python_version()}")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"
