"""The most that a device can compute and read in a second, measured and kept between processes."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.source import KernelSource, read_kernel_file
from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.disk_cache import CacheFile
from workbench.ir import DeviceError

CACHE_VERSION = 1
_CHAINS = 12  # as in peak_arithmetic.cl
_STREAMS = 4  # as in peak_bandwidth.cl
_TRIALS = 7
_SHORTEST_TRIAL = 0.008  # seconds; long enough to hide the launch
_MOST_REPEATS = 1 << 24
_MEMORY_BYTES = 512 << 20  # several times the last cache of most devices
_MULTIPLY_ADDS = ("fma(a, b, c)", "((a) * (b) + (c))")


class Peaks(NamedTuple):
    """`flops` is float32 operations a second; the bandwidths are bytes read a second."""

    flops: float
    bandwidth: float
    cache_bandwidth: float


def device_peaks(device: Device, again: bool = False) -> Peaks:
    """The best that `device` has been seen to do. Measuring takes about a second.

    It is done if nothing is stored, or `again` is set. Other work on the machine can only lower
    a measurement, so the higher of the old and the new is kept.
    """
    file = CacheFile("peaks", ".json", device, tick_seconds=device.tick_seconds)
    stored = _parsed(file.read())
    if stored and not again:
        return stored
    measured = measure_peaks(device)
    peaks = Peaks(*map(max, stored or measured, measured))
    file.write(json.dumps({"version": CACHE_VERSION, **peaks._asdict()}).encode())
    return peaks


def measure_peaks(device: Device) -> Peaks:
    """Measure now, with no cache."""
    large = min(_MEMORY_BYTES, device.max_buffer_bytes, device.memory_bytes // 8)
    small = max(device.cache_bytes // 2, 64 << 10)
    try:
        return Peaks(
            flops=max(_arithmetic_rates(device)),
            bandwidth=_read_rate(device, large, repeated=False),
            cache_bandwidth=_read_rate(device, small, repeated=True),
        )
    except cl.Error as error:
        raise DeviceError(f"The peaks of {device} could not be measured: {error}") from None


def _arithmetic_rates(device: Device) -> Iterator[float]:
    is_cpu = device.kind == "cpu"
    items = device.compute_units * (16 if is_cpu else 2048)
    for width in (_cpu_width(device),) if is_cpu else (1, 4):
        for formula in _MULTIPLY_ADDS:
            defines = {"MULTIPLY_ADD(a, b, c)": formula}
            run = _launcher(device, "peak_arithmetic", defines, width, items, items)
            yield 2 * _CHAINS * width * items * _repeats_per_second(run, repeated=True)


def _read_rate(device: Device, nbytes: int, repeated: bool) -> float:
    is_cpu = device.kind == "cpu"
    width = _cpu_width(device) if is_cpu else 4
    columns = nbytes // (4 * width * _STREAMS)
    items = min(device.compute_units * (2 if is_cpu else 1024), columns)
    steps = (columns // items - 1) | 1  # odd, so that the streams fall in different cache sets
    length = _STREAMS * steps
    strides = (length, 1) if is_cpu else (1, items)
    defines = {"STEPS": steps, "ITEM_STRIDE": strides[0], "STEP_STRIDE": strides[1]}
    run = _launcher(device, "peak_bandwidth", defines, width, items, items * length)
    return 4 * width * items * length * _repeats_per_second(run, repeated)


def _cpu_width(device: Device) -> int:
    return min(max(device.vector_width, 4), 16)


def _launcher(
    device: Device, name: str, defines: Mapping[str, object], width: int, items: int, vectors: int
) -> Callable[[int], float]:
    """A function from a number of repeats to the seconds that the kernel takes for them."""
    defines = {"VECTOR": f"float{width}" if width > 1 else "float", **defines}
    header = "".join(f"#define {macro} {meaning}\n" for macro, meaning in defines.items())
    source = KernelSource(header + read_kernel_file(f"common/{name}.cl"), name)
    [kernel] = device.session.programs.kernels([source])
    values, totals = (memory.allocate(device, 4 * width * count) for count in (vectors, items))
    queue = device.session.profiling_queue
    cl.enqueue_fill_buffer(queue, values.buffer, np.array(0.25, np.float32), 0, values.nbytes)

    buffers: list[Any] = [values.buffer, totals.buffer]

    def run(repeats: int) -> float:
        kernel.set_args(*buffers, np.int32(repeats))
        group = (1,) if device.kind == "cpu" else None
        event = cl.enqueue_nd_range_kernel(queue, kernel, (items,), group)
        event.wait()
        return max(event.profile.end - event.profile.start, 1) * device.tick_seconds

    return run


def _repeats_per_second(run: Callable[[int], float], repeated: bool) -> float:
    """The best of several trials. Unless `repeated`, each is one repeat, which no cache serves."""
    repeats = 1
    run(repeats)
    while (
        repeated and repeats < _MOST_REPEATS and min(run(repeats), run(repeats)) < _SHORTEST_TRIAL
    ):
        repeats *= 2
    return repeats / min(run(repeats) for _ in range(_TRIALS))


def _parsed(content: bytes) -> Peaks | None:
    try:
        stored = json.loads(content)
        peaks = Peaks(*(float(stored[field]) for field in Peaks._fields))
        is_usable = stored["version"] == CACHE_VERSION and all(0 < x < math.inf for x in peaks)
    except (ValueError, KeyError, TypeError):
        return None
    return peaks if is_usable else None
