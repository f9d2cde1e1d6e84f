"""Tries an edit in another process, and judges what comes back."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

import numpy as np

from workbench.analysis.distance import distance, is_requantized, rounding_step, worst_element
from workbench.backends.opencl.capture import CapturedNode
from workbench.backends.opencl.device import Device
from workbench.backends.opencl.discovery import position_of
from workbench.backends.opencl.planned_kernel import Version
from workbench.backends.opencl.replay import Outcome, Replay
from workbench.bench.worker import Worker, WorkerFailure, WorkerTimeout
from workbench.ir import DeviceError, DType, evaluate_node
from workbench.kernel_lab.attempt import Attempt, diagnostics_in

_BUILD_LIMIT = 120  # seconds
_POLL_SECONDS = 0.1
_LONGEST_PRINTOUT = 4000
_LEAST_TOLERANCE = 1e-4  # allows for another order of summation in f32
_ROUNDINGS_ALLOWED = 8
_WORST_TRUSTED_ORIGINAL = 0.01


def try_version(
    captured: CapturedNode,
    version: Version,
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
                sandbox.create(Replay, number, *arguments)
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
    return replace(attempt, device=device.name, log=attempt.log or printed)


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
    version: Version,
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
    if edited.trespass:
        return Attempt(version, "out of bounds", edited.trespass)
    report("Timing")
    seconds, original_seconds = sandbox.call_within(2 * time_limit + 1, "time")
    report("Checking the values")
    attempt = _judged(captured, version, edited, original)
    return replace(attempt, seconds=seconds, original_seconds=original_seconds)


def _judged(
    captured: CapturedNode, version: Version, edited: Outcome, original: Outcome
) -> Attempt:
    node = captured.kernel.node
    got, before = _results(captured, edited), _results(captured, original)
    if captured.operands is None or node.op.effectful:
        reference, expected = "the original", before
    else:
        reference, expected = "the interpreter", evaluate_node(node, captured.operands)
    errors = list(map(distance, got, expected))
    original_error = max(map(distance, before, expected))
    # An ill-conditioned node strays with any order of summation, the original's included.
    slack = 4 * original_error if original_error <= _WORST_TRUSTED_ORIGINAL else 0
    tolerance = max(_LEAST_TOLERANCE, _ROUNDINGS_ALLOWED * rounding_step([node]), slack)
    attempt = Attempt(
        version, "right", reference=reference, error=max(errors), original_error=original_error
    )
    if edited.fault:
        return replace(attempt, verdict="wrong", detail=f"It reported that {edited.fault}.")
    for actual, wanted, error in zip(got, expected, errors, strict=True):
        allowed = tolerance if DType.of(wanted.dtype).is_float else 0
        if error > allowed and not is_requantized(actual, wanted, [node]):
            place = worst_element(actual, wanted)
            detail = f"{place[0].upper()}{place[1:]}."
            return replace(attempt, verdict="wrong", detail=detail)
    return attempt


def _results(captured: CapturedNode, outcome: Outcome) -> Sequence[np.ndarray]:
    pairs = zip(captured.outputs, outcome.contents, strict=True)
    return [view.read_from(content) for (_, view), content in pairs]
