"""Running one stage on the device, with a plan for each set of input shapes."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver.device_tensor import DeviceArray
from workbench.backends.opencl.driver.memory import Memory
from workbench.backends.opencl.execute.binding import BoundPlan, Externals, KernelObjects
from workbench.backends.opencl.execute.counters import observe_values, record_counters
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.light_loops import MOST_PLANS
from workbench.backends.opencl.plan.planner import Plan, Planner
from workbench.backends.opencl.plan.selection import Selector
from workbench.ir import Graph, RunError, TensorType
from workbench.runtime.placement import Datum
from workbench.runtime.recorder import Recorder
from workbench.runtime.stages import Runner

_SAMPLE_EXTENTS = (32, 256, 1)

# Gives the memory for an output of this shape, or None to have it made.
Target = Callable[[tuple[int, ...]], DeviceArray | None]
# The shapes of all inputs, and the contents of those that decide shapes.
_Key = tuple[tuple[tuple[int, ...], ...], tuple[bytes, ...]]


@dataclass
class Stopwatch:
    """Adds up the time that the stages of one executable spend on planning and building."""

    seconds: float = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - began


@dataclass
class _Entry:
    plan: Plan
    bound: BoundPlan | None = None
    is_stale: bool = False


class DeviceRunner(Runner):
    def __init__(
        self, graph: Graph, whole: Graph, selector: Selector, pool: Memory, stopwatch: Stopwatch
    ) -> None:
        self.graph, self.selector = graph, selector
        self.replacements: dict[tuple[int, int], tuple[KernelSource, KernelSource]] = {}
        """By node id and ordinal: what a kernel was, and what the user has put in its place."""
        self.spy: Callable[[Plan, BoundPlan, Externals], None] | None = None
        """If set, it runs the plan."""
        self.pool, self._device = pool, pool.device
        self._whole, self._stopwatch = whole, stopwatch
        self._planner = Planner(graph, selector)
        self._objects = KernelObjects()
        self._entries: OrderedDict[_Key, _Entry] = OrderedDict()

    @property
    def plan_count(self) -> int:
        return len(self._entries)

    @property
    def plans_by_shape_alone(self) -> bool:
        """Whether inputs of the same shapes always run in the same way, with nobody watching."""
        return not (self._planner.host_inputs or self.spy)

    @property
    def kernels(self) -> Sequence[Kernel]:
        """Those of the latest plan. Before the first call, symbolic extents get made-up values."""
        if self._entries:
            return self._entry(next(reversed(self._entries))).plan.kernels
        for extent in _SAMPLE_EXTENTS:
            try:
                key = self._sample_key(extent)
                return self._entry(key).plan.kernels if key else []
            except RunError:
                continue
        return []

    def warm_up(self) -> None:
        """Plan and build now, if the shapes leave nothing open."""
        is_static = all(node.type.is_static for node in self.graph.parameters)
        if is_static and not self._planner.host_inputs and (key := self._sample_key(0)):
            # A RunError is for a run to report: this may be a branch that is never taken.
            with suppress(RunError), self._device.reporting_failures():
                self._bound(self._entry(key))

    def invalidate(self) -> None:
        """Plan again from now on. The old plans stay until then, and with them the weights."""
        self._planner = Planner(self.graph, self.selector)
        for entry in self._entries.values():
            entry.is_stale = True

    def run(
        self, inputs: Sequence[Datum], recorder: Recorder | None, targets: Mapping[int, Target]
    ) -> Sequence[Datum]:
        with self._device.reporting_failures():
            return self._run(*self.bound_plan(inputs), inputs, recorder, targets)

    def bound_plan(self, inputs: Sequence[Datum]) -> tuple[Plan, BoundPlan]:
        """The plan for these inputs, ready to launch."""
        contents = tuple(np.asarray(inputs[n]).tobytes() for n in self._planner.host_inputs)
        entry = self._entry((tuple(x.shape for x in inputs), contents))
        return entry.plan, self._bound(entry)

    def _run(
        self,
        plan: Plan,
        bound: BoundPlan,
        inputs: Sequence[Datum],
        recorder: Recorder | None,
        targets: Mapping[int, Target],
    ) -> list[Datum]:
        externals = {
            x.storage: there.allocation for x, there in zip(plan.inputs, inputs, strict=True)
        }
        outputs: list[Datum] = []
        for position, view in enumerate(plan.outputs):
            if view.storage.load:
                outputs.append(view.value)
                continue
            shape = tuple(map(int, view.shape))
            output = targets[position](shape) if position in targets else None
            outputs.append(output or DeviceArray.empty(self._device, view.dtype, shape))
            externals[view.storage] = outputs[-1].allocation
        if self.spy:
            self.spy(plan, bound, externals)
        elif recorder and recorder.observer:
            observe_values(plan, bound, externals, recorder.observer)
        elif recorder and recorder.events is not None:
            record_counters(plan, bound, externals, recorder, self._device)
        elif plan.kernels:
            bound.run(externals)
        return outputs

    def _entry(self, key: _Key) -> _Entry:
        entry = self._entries.get(key)
        if entry is None or entry.is_stale:
            with self._stopwatch.running():
                entry = _Entry(self._plan(*key), entry.bound if entry else None)
            self._entries[key] = entry
            if len(self._entries) > MOST_PLANS:
                self._entries.popitem(last=False)
        self._entries.move_to_end(key)
        return entry

    def _plan(self, shapes: Sequence[tuple[int, ...]], contents: Sequence[bytes]) -> Plan:
        arrays = {
            n: np.frombuffer(data, self.graph.parameters[n].type.dtype.numpy).reshape(shapes[n])
            for n, data in zip(self._planner.host_inputs, contents, strict=True)
        }
        plan = self._planner.plan(shapes, arrays)
        for kernel in plan.kernels:
            # In a stage, a node reads the stage's own parameters, which users never see.
            kernel.node = self._whole.nodes[kernel.node.id]
            was, now = self.replacements.get((kernel.node.id, kernel.ordinal), (None, None))
            if was and now and was.source == kernel.original.source:
                # Launch sizes that were chosen for other shapes would not cover these.
                fits = was == kernel.original
                kernel.replacement = now if fits else kernel.original._replace(source=now.source)
        return plan

    def _bound(self, entry: _Entry) -> BoundPlan:
        plan = entry.plan
        if entry.bound is None or entry.bound.kernels is not plan.kernels:
            external = [view.storage for view in (*plan.inputs, *plan.outputs)]
            with self._stopwatch.running():
                entry.bound = BoundPlan(plan.kernels, external, self.pool, self._objects)
        return entry.bound

    def _sample_key(self, extent: int) -> _Key | None:
        types: list[TensorType] = [
            node.type.substitute(dict.fromkeys(node.type.symbols, extent))
            for node in self.graph.parameters
        ]
        needed = [types[position] for position in self._planner.host_inputs]
        if not all(t.is_static for t in types) or any(t.integers is None for t in needed):
            return None
        contents = tuple(np.array(t.integers, t.dtype.numpy).tobytes() for t in needed)
        return tuple(t.static_shape for t in types), contents
