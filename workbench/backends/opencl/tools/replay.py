"""Runs captured launches again, with one of them edited. It is meant for a process of its own."""

from __future__ import annotations

import faulthandler
import os
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver.discovery import list_devices
from workbench.backends.opencl.driver.emulation import emulating
from workbench.backends.opencl.driver.programs import BuildError
from workbench.backends.opencl.execute.binding import NO_FAULT
from workbench.backends.opencl.tools.capture import CapturedLaunch

# A stray write often crashes nothing here, but would corrupt the process that accepts the kernel.
_GUARD_BYTES = 1 << 16
_GUARD = 0xA5
_TIMING_SECONDS = 0.25
_MOST_TIMINGS = 50


class Outcome(NamedTuple):
    """`contents` has the bytes of the buffers that were asked for, unless it did not start."""

    contents: list[np.ndarray]
    refusal: str | None = None
    """Why the driver would not launch it."""
    out_of_bounds: str | None = None
    """Which memory it wrote that is not its own."""
    fault: str | None = None


class Replay:
    """Launch `position` is the one under test. What kernels print goes to the file `log`."""

    def __init__(
        self,
        device: int,
        emulates: str | None,
        launches: Sequence[CapturedLaunch],
        position: int,
        contents: Sequence[np.ndarray],
        log: str,
    ) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_APPEND)
        chosen = list_devices()[device]
        chosen = emulating(emulates, chosen) if emulates else chosen
        self._session, self._tick = chosen.session, chosen.tick_seconds
        self._queue = self._session.profiling_queue
        self._launches, self._position, self._contents = launches, position, contents
        guard = np.full(_GUARD_BYTES, _GUARD, np.uint8)
        self._images = [np.concatenate([guard, content, guard]) for content in contents]
        self._guarded = [self._buffer(image.nbytes) for image in self._images]
        self._buffers = [
            whole.get_sub_region(_GUARD_BYTES, max(content.nbytes, 1))
            for whole, content in zip(self._guarded, contents, strict=True)
        ]
        self._fault = self._buffer(4)
        self._originals = [self._bound(launch, launch.version) for launch in launches]
        self._edited = self._originals[position]

    def build(self, version: KernelSource) -> str | None:
        """Build the edit. The result is the compiler's log if that fails."""
        # Compilers chatter on stderr, some as late as the first launch. Kernels print to stdout.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        launch = self._launches[self._position]
        try:
            self._edited = self._bound(launch, version)
        except BuildError as error:
            return error.log
        return None

    def run(self, is_edited: bool, outputs: Sequence[int], time_limit: float) -> Outcome:
        """Run all launches once, from the captured contents."""
        # The parent ends this process at the limit. This is for when the parent has gone.
        faulthandler.dump_traceback_later(2 * time_limit + 5, exit=True)
        if is_edited:
            os.dup2(self._log, 1)
        for whole, image in zip(self._guarded, self._images, strict=True):
            cl.enqueue_copy(self._queue, whole, image)
        fault = np.array([NO_FAULT], np.int32)
        cl.enqueue_copy(self._queue, self._fault, fault)
        for position, original in enumerate(self._originals):
            launch = self._edited if is_edited and position == self._position else original
            try:
                event = cl.enqueue_nd_range_kernel(self._queue, *launch)
            except cl.Error as error:
                return Outcome([], refusal=str(error))
            event.wait()
        cl.enqueue_copy(self._queue, fault, self._fault)
        images = [np.empty_like(image) for image in self._images]
        for whole, image in zip(self._guarded, images, strict=True):
            cl.enqueue_copy(self._queue, image, whole)
        return Outcome(
            [images[number][_GUARD_BYTES:-_GUARD_BYTES] for number in outputs],
            out_of_bounds=self._out_of_bounds(images),
            fault=None if fault[0] == NO_FAULT else self._launches[self._position].fault or "fault",
        )

    def time(self) -> tuple[float, float]:
        """The median seconds of the edit and of the original, which take turns."""
        quiet = os.open(os.devnull, os.O_WRONLY)
        os.dup2(quiet, 1)
        ticks: tuple[list[int], list[int]] = [], []
        end = time.perf_counter() + _TIMING_SECONDS
        while not ticks[0] or (time.perf_counter() < end and len(ticks[0]) < _MOST_TIMINGS):
            pair = self._edited, self._originals[self._position]
            for launch, samples in zip(pair, ticks, strict=True):
                event = cl.enqueue_nd_range_kernel(self._queue, *launch)
                event.wait()
                samples.append(event.profile.end - event.profile.start)
        return statistics.median(ticks[0]) * self._tick, statistics.median(ticks[1]) * self._tick

    def _buffer(self, nbytes: int) -> cl.Buffer:
        return cl.Buffer(self._session.context, cl.mem_flags.READ_WRITE, nbytes)

    def _bound(
        self, launch: CapturedLaunch, version: KernelSource
    ) -> tuple[cl.Kernel, tuple[int, ...], tuple[int, ...] | None]:
        [kernel] = self._session.programs.kernels([version])
        arguments: list[cl.Buffer | np.integer] = [
            self._buffers[n] for n in launch.buffers.values()
        ]
        arguments += launch.scalars
        if launch.fault:
            arguments += [self._fault, np.int32(0)]
        complaint = BuildError(version, f"{version.entry} must take PARAMETERS, and nothing else")
        if kernel.num_args != len(arguments):
            raise complaint
        try:
            for index, argument in enumerate(arguments):
                kernel.set_arg(index, argument)
        except cl.Error:
            raise complaint from None
        return kernel, version.work, version.group

    def _out_of_bounds(self, images: Sequence[np.ndarray]) -> str | None:
        written = frozenset().union(*(launch.written for launch in self._launches))
        for name, number in self._launches[self._position].buffers.items():
            changed = np.flatnonzero(images[number] != self._images[number]) - _GUARD_BYTES
            end = self._contents[number].nbytes
            if changed.size and changed[0] < 0:
                return f"It wrote {-changed[0]} bytes before the start of `{name}`."
            if changed.size and changed[-1] >= end:
                return f"It wrote up to {changed[-1] + 1 - end} bytes past the end of `{name}`."
            if changed.size and number not in written:
                return f"It wrote into `{name}`, which it may only read."
        return None
