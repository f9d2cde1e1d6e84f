"""A profile's counters added up, and what else tables and charts ask of a profile."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, get_args

from workbench.runtime import Backend, Counter, Event, Executable, Profile, Timing
from workbench.runtime.profile import Kind

if TYPE_CHECKING:
    from workbench.backends.opencl.driver.device import Device
    from workbench.backends.opencl.tools.peaks import Peaks


class Row(NamedTuple):
    """A group of counters. `nodes` are ids in the graph that ran, the slowest first."""

    label: str
    time: Timing
    calls: int
    flops: int
    bytes: int
    nodes: tuple[int, ...]


def group(counters: Iterable[Counter], label_of: Callable[[Counter], str]) -> list[Row]:
    """One row for each label, the slowest first. Times are added run by run, to keep the spread."""
    groups: dict[str, list[Counter]] = {}
    for counter in counters:
        groups.setdefault(label_of(counter), []).append(counter)
    rows = [row_of(label, members) for label, members in groups.items()]
    return sorted(rows, key=lambda row: -row.time.median)


def row_of(label: str, counters: Sequence[Counter]) -> Row:
    ranked = sorted(counters, key=lambda counter: -counter.time.median)
    return Row(
        label,
        Timing(tuple(map(sum, zip(*(counter.time.samples for counter in counters), strict=True)))),
        sum(counter.calls for counter in counters),
        sum(counter.flops for counter in counters),
        sum(counter.bytes for counter in counters),
        tuple(dict.fromkeys(counter.node for counter in ranked if counter.node is not None)),
    )


def op_of(counter: Counter) -> str:
    return counter.kind if counter.kind == "transfer" else counter.op


def op_and_shapes_of(counter: Counter) -> str:
    return op_of(counter) + f"({counter.shapes})" * bool(counter.shapes)


def time_parts(profile: Profile) -> dict[str, Timing]:
    """Where the time of a run went. Rare kinds of work are listed only if there was some."""
    kinds = {counter.kind for counter in profile.counters} | {"kernel", "transfer"}
    parts: dict[str, Timing] = {k: profile.time_of(k) for k in get_args(Kind) if k in kinds}
    return parts | {"unexplained": profile.unexplained}


def opencl_device(backend: Backend) -> Device | None:
    """Told without importing pyopencl, which the other backends do not need."""
    device = getattr(backend, "device", None)
    return device if hasattr(type(device), "session") else None


def peaks_of(executable: Executable) -> Peaks | None:
    """The measured peaks of the executable's device, if that is an OpenCL device."""
    device = opencl_device(executable.backend)
    return None if device is None else _peaks(device.real)


def emulated_gpu(profile: Profile) -> str | None:
    """The GPU whose kernels another device ran, so that the times are not that GPU's."""
    device = opencl_device(profile.executable.backend)
    return None if device is None else device.emulates


@functools.cache
def _peaks(device: Device) -> Peaks:
    """Each process measures once more, as what is stored may come from a busy machine."""
    from workbench.backends.opencl.tools.peaks import device_peaks

    return device_peaks(device, again=True)


def typical_run(profile: Profile) -> Sequence[Event]:
    """The events of the run whose length is the median."""
    lengths = profile.profiled_latency.samples
    return profile.runs[lengths.index(statistics.median_low(lengths))]
