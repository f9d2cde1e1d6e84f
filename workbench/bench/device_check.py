"""`workbench devices --check`: every kernel family against the interpreter, on one device."""

from __future__ import annotations

import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import NamedTuple

from tqdm.auto import tqdm

from workbench.backends.opencl import OpenCLBackend
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.discovery import list_devices, position_of
from workbench.backends.opencl.kernels.families import TARGETS, load_family
from workbench.backends.opencl.tools.peaks import Peaks, measure_peaks
from workbench.bench.kernel_cases import KINDS, Cases, Kind, Sampler
from workbench.ir import DType
from workbench.runtime.worker import Worker, WorkerFailure

_ROUNDS = ((DType.f32, False), (DType.f16, True))  # the type, and whether shapes are symbolic
_TIME_LIMIT = 120  # seconds for one graph, which a hung driver would never finish
_PACKAGES = ("graph-workbench", "pyopencl", "numpy")
_EXTENSIONS = ("cl_khr_fp16", "cl_khr_fp64", "cl_intel_subgroups", "cl_intel_subgroups_short")


class Finding(NamedTuple):
    """One case. `failure` says what went wrong, if anything did."""

    target: str
    case: str
    dtype: DType
    kernels: tuple[str, ...] = ()
    error: float = 0.0
    failure: str | None = None


@dataclass(repr=False)
class Report:
    """Its text is made to be pasted into a bug report. It names no user, host or file."""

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

    def __repr__(self) -> str:
        facts = [f"{label:<11}{text}" for label, text in self._facts().items()]
        families = [f"{target:<11}{self._summary(target)}" for target in TARGETS]
        failures = [
            f"FAILED {each.target}, {each.case}, {each.dtype} "
            f"({', '.join(each.kernels) or 'no kernel ran'}): {each.failure}"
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
            peaks = (
                f"{peaks.flops / 1e9:,.0f} GFLOP/s in f32, {peaks.bandwidth / 1e9:,.1f} GB/s from "
                f"memory, {peaks.cache_bandwidth / 1e9:,.0f} GB/s from cache (measured)"
            )
        shared = ", shared with the host" if device.shares_host_memory else ""
        return {
            "device": f"{device}, {device.kind}, driver {device.driver}",
            "limits": f"{device.compute_units} compute units, groups of {device.max_group_size}, "
            f"sub-groups of {', '.join(map(str, device.sub_group_sizes)) or 'no fixed size'}",
            "memory": f"{device.memory_bytes / 2**30:.1f} GiB{shared}, "
            f"{device.local_memory_bytes // 1024} KiB local",
            "has": ", ".join(name for name in _EXTENSIONS if name in device.extensions) or "-",
            "system": f"{platform.platform()}, Python {platform.python_version()}",
            "packages": ", ".join(f"{name} {_version(name)}" for name in _PACKAGES),
            "peaks": peaks,
        }

    def _summary(self, target: str) -> str:
        if target in self.skipped:
            return f"skipped: {self.skipped[target]}"
        own = [each for each in self.findings if each.target == target]
        right = [each for each in own if not each.failure]
        errors = {dtype: [x.error for x in right if x.dtype is dtype] for dtype, _ in _ROUNDS}
        worst = (f"{max(found, default=0):.0e} in {dtype}" for dtype, found in errors.items())
        default = " (the default here)" if target == self.device.default_target else ""
        return f"{len(right)} of {len(own)} cases right, largest error {', '.join(worst)}{default}"


class _Checker:
    """Lives in a process of its own, as a kernel or a driver may crash."""

    def __init__(self, device_number: int) -> None:
        self._device = list_devices()[device_number]

    def peaks(self) -> Peaks:
        return measure_peaks(self._device)

    def run(self, target: str, kinds: Sequence[Kind], number: int) -> list[Finding]:
        dtype, is_symbolic = _ROUNDS[number]
        cases = Cases.draw(kinds, Sampler(number, dtype, is_symbolic))
        executable = OpenCLBackend(self._device, target).compile(cases.graph)
        agreements = cases.agreements(executable(*cases.inputs))
        findings = []
        for kind, (name, found) in zip(kinds, agreements.items(), strict=True):
            kernels = cases.kernels_of(name, executable.kernels)
            names = tuple(dict.fromkeys(kernel.candidate for kernel in kernels))
            failure = None if found.ok else f"{found.verdict}: {found.summary}"
            findings.append(Finding(target, kind.__name__, dtype, names, found.error, failure))
        return findings


def check_device(device: Device, kinds: Sequence[Kind] = KINDS) -> Report:
    """Run cases of each of `kinds` with every family that `device` has the extensions for."""
    began = time.perf_counter()
    number = position_of(device)
    lacking = {target: load_family(target).missing_extensions(device) for target in TARGETS}
    skipped = {target: f"it needs {', '.join(names)}" for target, names in lacking.items() if names}
    findings = []
    targets = [target for target in TARGETS if target not in skipped]
    for target in tqdm(targets, "Checking kernel families", leave=False, disable=None):
        findings += _check_family(number, target, kinds)
    peaks: Peaks | str
    try:
        with Worker() as worker:
            worker.create(_Checker, number)
            peaks = worker.call_within(_TIME_LIMIT, "peaks")
    except WorkerFailure as failure:
        peaks = f"FAILED: {failure}"
    return Report(device, findings, skipped, peaks, time.perf_counter() - began)


def _check_family(device: int, target: str, kinds: Sequence[Kind]) -> list[Finding]:
    findings = []
    for number, (dtype, _) in enumerate(_ROUNDS):
        try:
            findings += _run_apart(device, target, kinds, number)
        except WorkerFailure as together:
            alone = [_run_alone(device, target, kind, number) for kind in kinds]
            if not any(each.failure for each in alone):
                alone.append(Finding(target, "all together", dtype, failure=str(together)))
            findings += alone
    return findings


def _run_alone(device: int, target: str, kind: Kind, number: int) -> Finding:
    """One failed build or crash takes the whole graph with it. This finds the case at fault."""
    try:
        return _run_apart(device, target, [kind], number)[0]
    except WorkerFailure as failure:
        cause = " ".join(str(failure).split())[:400]
        return Finding(target, kind.__name__, _ROUNDS[number][0], failure=cause)


def _run_apart(device: int, target: str, kinds: Sequence[Kind], number: int) -> list[Finding]:
    with Worker() as worker:
        worker.create(_Checker, device)
        findings: list[Finding] = worker.call_within(_TIME_LIMIT, "run", target, kinds, number)
        return findings


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"
