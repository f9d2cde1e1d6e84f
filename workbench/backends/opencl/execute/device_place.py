"""The device as one of the places that a graph's stages run in."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.device_tensor import DeviceArray
from workbench.backends.opencl.driver.memory import Memory
from workbench.backends.opencl.execute.loops import run_counted_loop
from workbench.backends.opencl.execute.runner import DeviceRunner, Stopwatch
from workbench.backends.opencl.plan.light_loops import why_left_to_host
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.plan.shape_arithmetic import find_shape_arithmetic
from workbench.backends.opencl.plan.support import declines
from workbench.ir import Graph, Ref, StoredCall
from workbench.ir.evaluation import Datum
from workbench.ops.control import Loop
from workbench.runtime.placement import Place
from workbench.runtime.stages import PlacedGraph


class DevicePlace(Place):
    """The device, for one executable: its stages share constants and temporaries."""

    name = "device"

    def __init__(self, selector: Selector, device: Device) -> None:
        self.selector, self.device = selector, device
        self.memory = Memory(device)
        self.stopwatch = Stopwatch()

    def declines(self, call: StoredCall) -> str | None:
        return self.declines_bodies(call) or declines(self.selector, call)

    def declines_bodies(self, call: StoredCall) -> str | None:
        return why_left_to_host(call)

    def prepare(self, stage: Graph, whole: Graph) -> DeviceRunner:
        # Each runner has its own choices, as ids in a body may repeat those outside it.
        return DeviceRunner(
            stage, whole, replace(self.selector, overrides={}), self.memory, self.stopwatch
        )

    def for_changing_sizes(self) -> DevicePlace:
        place = copy.copy(self)
        place.selector = replace(self.selector, all_sizes_vary=True)
        return place

    def receive(self, datum: Datum) -> DeviceArray:
        device = self.device
        if isinstance(datum, DeviceArray) and (
            datum.device is device or datum.device.handle == device.handle
        ):
            return datum
        return DeviceArray.of(device, np.asarray(datum))

    def run_loop(
        self, op: Loop, body: PlacedGraph, operands: Sequence[Datum]
    ) -> Sequence[Datum] | None:
        with self.device.reporting_failures():
            return run_counted_loop(op, body, list(map(self.receive, operands)), self.device)

    def needed_first(self, graph: Graph) -> Collection[Ref]:
        return find_shape_arithmetic(graph).needed
