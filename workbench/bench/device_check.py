"""`workbench devices --check`: every kernel family against the interpreter, on one device."""

from __future__ import annotations

import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import pyopencl as cl
from tqdm.auto import tqdm

from workbench.backends.opencl import OpenCLBackend
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.discovery import list_devices, position_of
from workbench.backends.opencl.driver.verdicts import StoredVerdicts
from workbench.backends.opencl.executable import OpenCLExecutable
from workbench.backends.opencl.kernels.families import TARGETS, load_family
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.tools.peaks import Peaks, measure_peaks
from workbench.bench import kernel_cases, matrix_cases
from workbench.bench.device_report import Finding, Report
from workbench.bench.kernel_cases import Cases, Kind, Sampler
from workbench.ir import DType
from workbench.runtime.worker import Worker, WorkerFailure

KINDS = (*kernel_cases.KINDS, *matrix_cases.KINDS, *kernel_cases.PORTABLE_KINDS)

_ROUNDS = ((DType.f32, False), (DType.f16, True))  # the type, and whether shapes are symbolic
_TIME_LIMIT = 600  # seconds for one graph, which a hung driver would never finish


class _Checker:
    """Lives in a process of its own, as a kernel or a driver may crash."""

    def __init__(self, device_number: int) -> None:
        self._device = list_devices()[device_number]

    def peaks(self) -> Peaks:
        return measure_peaks(self._device)

    def run(self, target: str, kinds: Sequence[Kind], number: int, first: int = 0) -> list[Finding]:
        """The kinds before `first` are only drawn, so that the others are the same cases."""
        dtype, is_symbolic = _ROUNDS[number]
        sampler = Sampler(number, dtype, is_symbolic)
        for kind in kinds[:first]:
            kind(sampler)
        kinds = kinds[first:]
        cases = Cases.draw(kinds, sampler)
        with warnings.catch_warnings(action="ignore"):  # What is set aside goes in the report.
            backend = OpenCLBackend(self._device, target)
            executable = cast(OpenCLExecutable, backend.compile(cases.graph))
            agreements = cases.agreements(executable(*cases.inputs))
        times: defaultdict[tuple[int | None, str], float] = defaultdict(float)
        for event in executable.run_timed(cases.inputs):
            times[event.node, event.name] += event.duration
        findings = []
        for kind, (name, found) in zip(kinds, agreements.items(), strict=True):
            kernels = cases.kernels_of(name, executable.kernels)
            seconds: defaultdict[str, float] = defaultdict(float)
            for kernel in kernels:
                seconds[kernel.candidate] += times.pop((kernel.node.id, kernel.name), 0.0)
            failure = None if found.ok else f"{found.verdict}: {found.summary}"
            outcome = found.error, failure, dict(seconds), self._logs(kernels)
            findings.append(Finding(target, kind.__name__, dtype, tuple(seconds), *outcome))
        # The cases of such a candidate were right, but only because the next one ran them.
        for check in (each for each in executable.kernel_checks if each.is_failure):
            finding = Finding(target, check.use, dtype, (check.candidate,), failure=check.detail)
            findings.append(finding._replace(logs=(check.log,) if check.log else ()))
        return findings

    def _logs(self, kernels: Sequence[Kernel]) -> tuple[str, ...]:
        built = self._device.session.programs.kernels([kernel.version for kernel in kernels])
        query = self._device.handle, cl.program_build_info.LOG
        logs = (str(kernel.program.get_build_info(*query)).strip() for kernel in built)
        return tuple(filter(None, dict.fromkeys(logs)))


def check_device(device: Device, kinds: Sequence[Kind] = KINDS) -> Report:
    """Run cases of each of `kinds` with every family that `device` has the extensions for."""
    began = time.perf_counter()
    number = position_of(device)
    StoredVerdicts(device).forget()  # so that the first-use check runs anew, too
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
            alone = [_run_last(device, target, kinds[: n + 1], number) for n in range(len(kinds))]
            if not any(each.failure for each in alone):
                alone.append(Finding(target, "all together", dtype, failure=str(together)))
            findings += alone
    return findings


def _run_last(device: int, target: str, kinds: Sequence[Kind], number: int) -> Finding:
    """One failed build or crash takes the whole graph with it. This finds the case at fault."""
    try:
        return _run_apart(device, target, kinds, number, len(kinds) - 1)[0]
    except WorkerFailure as failure:
        cause = " ".join(str(failure).split())[:400]
        return Finding(
            target, kinds[-1].__name__, _ROUNDS[number][0], failure=cause, logs=(str(failure),)
        )


def _run_apart(
    device: int, target: str, kinds: Sequence[Kind], number: int, first: int = 0
) -> list[Finding]:
    with Worker() as worker:
        worker.create(_Checker, device)
        findings: list[Finding] = worker.call_within(
            _TIME_LIMIT, "run", target, kinds, number, first
        )
        return findings
