"""Tries an edit in another process, and judges what comes back."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.discovery import position_of
from workbench.backends.opencl.tools.capture import CapturedNode
from workbench.backends.opencl.tools.replay import Outcome, Replay
from workbench.ir import DeviceError, evaluate_node
from workbench.kernel_lab.attempt import Attempt, diagnostics_in
from workbench.numerics import KERNEL, Verdict, agreement, distance, quantized_types, rounding_step
from workbench.numerics.noise import kernel_agreement
from workbench.runtime.worker import Worker, WorkerFailure, WorkerTimeout

_BUILD_LIMIT = 120  # seconds
_POLL_SECONDS = 0.1
_LONGEST_PRINTOUT = 4000


def try_version(
    captured: CapturedNode,
    version: KernelSource,
    device: Device,
    time_limit: float,
    report: Callable[[str], None],
) -> Attempt:
    """`time_limit` is for one run of the node. Each attempt gets a new process."""
    number = position_of(device)
    with tempfile.TemporaryDirectory(prefix="workbench-lab-") as folder:
        log = Path(folder) / "printed"
        log.touch()
        with Worker() as sandbox:
            report("Starting a process")
            try:
                arguments = captured.launches, captured.position, captured.buffers, str(log)
                sandbox.create(Replay, number, device.emulates, *arguments)
                original = _run(sandbox, captured, False, _BUILD_LIMIT)
            except WorkerFailure as failure:
                raise DeviceError(
                    f"The original kernel could not be run apart: {failure}"
                ) from None
            try:
                attempt = _try(sandbox, captured, version, original, time_limit, report)
            except WorkerTimeout as failure:
                attempt = Attempt(version, "timed out", f"{str(failure).capitalize()}.")
            except WorkerFailure as failure:
                cause = str(failure).removeprefix("its process died: ")
                attempt = Attempt(version, "crashed", f"Its process ended with: {cause}.")
        with log.open(errors="replace") as file:
            printed = file.read(_LONGEST_PRINTOUT)
    return replace(
        attempt, device=str(device) if device.emulates else device.name, log=attempt.log or printed
    )


def _run(sandbox: Worker, captured: CapturedNode, is_edited: bool, limit: float) -> Outcome:
    outputs = [number for number, _ in captured.outputs]
    # The widget's Stop cannot interrupt a thread that is blocked on a pipe, so another one reads.
    reader = ThreadPoolExecutor(1)
    reply: Future[Outcome] = reader.submit(
        sandbox.call_within, limit, "run", is_edited, outputs, limit
    )
    reader.shutdown(wait=False)
    while not reply.done():
        wait([reply], _POLL_SECONDS)
    return reply.result()


def _try(
    sandbox: Worker,
    captured: CapturedNode,
    version: KernelSource,
    original: Outcome,
    time_limit: float,
    report: Callable[[str], None],
) -> Attempt:
    report("Building")
    if log := sandbox.call_within(_BUILD_LIMIT, "build", version):
        diagnostics = diagnostics_in(log)
        detail = "" if diagnostics else log.strip().splitlines()[-1]
        return Attempt(version, "not built", detail, diagnostics, log)
    report("Running")
    edited = _run(sandbox, captured, True, time_limit)
    if edited.refusal:
        sizes = f"work {version.work} in groups of {version.group}"
        return Attempt(version, "not launched", f"The driver refused {sizes}: {edited.refusal}")
    if edited.out_of_bounds:
        return Attempt(version, "out of bounds", edited.out_of_bounds)
    report("Timing")
    seconds, original_seconds = sandbox.call_within(2 * time_limit + 1, "time")
    report("Checking the values")
    attempt = _judged(captured, version, edited, original)
    return replace(attempt, seconds=seconds, original_seconds=original_seconds)


def _judged(
    captured: CapturedNode, version: KernelSource, edited: Outcome, original: Outcome
) -> Attempt:
    node = captured.kernel.node
    got, before = _results(captured, edited), _results(captured, original)
    if captured.operands is None or node.op.effectful:
        reference, expected = "the original", before
        step, quantized = rounding_step([node]), quantized_types([node])
        found = [agreement(got, expected, KERNEL, step=step, quantized=quantized)]
    else:
        reference, expected = "the interpreter", evaluate_node(node, captured.operands)
        pairs = enumerate(zip(got, expected, strict=True))
        found = [kernel_agreement(node, captured.operands, index, *pair) for index, pair in pairs]
    error, original_error = (max(map(distance, each, expected)) for each in (got, before))
    attempt = Attempt(
        version, "right", reference=reference, error=error, original_error=original_error
    )
    if edited.fault:
        return replace(attempt, verdict="wrong", detail=f"It reported that {edited.fault}.")
    wrong = [each for each in found if each.verdict is Verdict.WRONG]
    if not wrong and any(each.ok for each in found):
        return attempt
    why = (wrong or found)[0].summary
    detail = f"{why[0].upper()}{why[1:]}{'' if wrong else ', so give other inputs'}."
    return replace(attempt, verdict="wrong" if wrong else "not checked", detail=detail)


def _results(captured: CapturedNode, outcome: Outcome) -> Sequence[np.ndarray]:
    pairs = zip(captured.outputs, outcome.contents, strict=True)
    return [view.read_from(content) for (_, view), content in pairs]
