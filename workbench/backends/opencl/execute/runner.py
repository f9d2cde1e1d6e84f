"""Running one stage on the device: find a plan that fits the inputs, bind it, and launch it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from workbench.backends.opencl.codegen.formulas import Bindings
from workbench.backends.opencl.driver.device_tensor import DeviceArray, OpenCLTensor
from workbench.backends.opencl.driver.memory import Memory
from workbench.backends.opencl.execute.binding import BoundPlan, LoadedPlan
from workbench.backends.opencl.execute.chains import Chainer, runs_chains
from workbench.backends.opencl.execute.counters import run_recorded
from workbench.backends.opencl.execute.first_use import awaits_check, may_lose_a_node, vetted
from workbench.backends.opencl.execute.kernel_objects import KernelObjects
from workbench.backends.opencl.execute.stored_plans import StoredPlans
from workbench.backends.opencl.plan.candidates import PORTABLE
from workbench.backends.opencl.plan.donation import Reserve
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.plan import MOST_BINDINGS, Plan
from workbench.backends.opencl.plan.planner import Planner, Replacements
from workbench.backends.opencl.plan.selection import Selector
from workbench.common.lru import LruCache
from workbench.ir import DeviceError, Graph, RunError, TensorType, UnsupportedError
from workbench.ir.evaluation import Datum
from workbench.runtime.recorder import Recorder
from workbench.runtime.stages import Runner

MOST_PLANS = 32
_SAMPLE_EXTENTS = (32, 256, 1)

Target = OpenCLTensor | Callable[[tuple[int, ...]], DeviceArray | None]
"""The caller's memory for an output: a tensor with a reserve, if that is also the input that the
output extends. Any other is a function of the shape, which gives None to have the memory made."""


class _Key(NamedTuple):
    """All that tells one call from another."""

    shapes: tuple[tuple[int, ...], ...]
    contents: tuple[bytes, ...]
    """Of the inputs that decide shapes."""
    reserves: tuple[Reserve | None, ...] = ()
    donated: tuple[int, ...] = ()


@dataclass
class Stopwatch:
    """Adds up the time that the stages of one executable spend on planning and building."""

    seconds: float = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - began


@dataclass(eq=False)
class _CachedPlan:
    plan: Plan
    loaded: LoadedPlan | None = None


@dataclass
class _Call:
    """One set of input shapes. Nothing is built or uploaded for it until it is run."""

    cached: _CachedPlan
    bindings: Bindings
    bound: BoundPlan | None = None

    @cached_property
    def kernels(self) -> Sequence[Kernel]:
        return [kernel for kernel in self.cached.plan.at(self.bindings).kernels if all(kernel.work)]


class DeviceRunner(Runner):
    """Keeps the plans of a stage. Most stages need one, and a few more for edge cases."""

    def __init__(
        self, graph: Graph, whole: Graph, selector: Selector, pool: Memory, stopwatch: Stopwatch
    ) -> None:
        self.graph, self.selector, self.pool = graph, selector, pool
        self.replacements: Replacements = {}
        self._whole, self._stopwatch, self._device = whole, stopwatch, pool.device
        is_chained = runs_chains(pool.device) and selector.family.name != PORTABLE
        self._objects = KernelObjects(Chainer(pool.device) if is_chained else None)
        self._latest: _Key | None = None
        self._outdated: list[LoadedPlan] = []
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._planner = Planner(self.graph, self.selector, self._whole, self.replacements)
        self._stored = StoredPlans(self._planner, self._whole)
        self._plans: LruCache[_CachedPlan, _CachedPlan] = LruCache(MOST_PLANS)
        self._calls: LruCache[_Key, _Call] = LruCache(MOST_BINDINGS)

    @property
    def plan_count(self) -> int:
        return len(self._plans)

    @property
    def host_inputs(self) -> Sequence[int]:
        """The inputs whose contents, and not only whose shapes, decide how a call runs."""
        return self._planner.host_inputs

    @property
    def kernels(self) -> Sequence[Kernel]:
        """Those of the latest call. Before the first, symbolic extents get made-up values."""
        if self._latest:
            return self._call(self._latest).kernels
        for extent in _SAMPLE_EXTENTS:
            with suppress(RunError):
                key = self._sample_key(extent)
                return self._call(key).kernels if key else []
        return []

    def warm_up(self) -> None:
        """Plan and build now, if the shapes leave nothing open, or a first-use check is due."""
        is_static = all(node.type.is_static for node in self.graph.parameters)
        if is_static and not self._planner.host_inputs and (key := self._sample_key(0)):
            # A RunError is for a run to report: this may be a branch that is never taken.
            with suppress(RunError), self._device.reporting_failures():
                self._bound(self._call(key))
        elif self._awaits_check():
            with suppress(RunError, DeviceError), self._device.reporting_failures():
                self._loaded_call(self._call(cast(_Key, self._latest)))

    def _awaits_check(self) -> bool:
        """If a node is left with no kernel, only compiling can still give it to the host."""
        if not may_lose_a_node(self.graph, self.selector, self._device):
            return False
        return awaits_check(self.kernels, self._device)

    def expect_repeats(self) -> None:
        """Load later plans for a loop's body, which runs many times in a call."""
        if self._objects.chainer:
            self._objects.chainer.is_repeated = True

    def invalidate(self) -> None:
        """Plan again from now on. The old plans hold the weights until a new one has them."""
        self._outdated += [each.loaded for each, _ in self._plans.newest_first() if each.loaded]
        self._start_afresh()

    def run(
        self, inputs: Sequence[Datum], recorder: Recorder | None, targets: Mapping[int, Target]
    ) -> Sequence[Datum]:
        with self._device.reporting_failures():
            received = cast(list[DeviceArray], list(inputs))  # by `DevicePlace.receive`
            bound = self._bound_with_room(received, targets)
            outputs: list[Any] = [None] * len(bound.output_shapes)
            for position, input in bound.donors.items():
                past, shape = received[input], bound.output_shapes[position]
                outputs[position] = DeviceArray(
                    past.device, past.dtype, shape, past.allocation, past.reserve
                )
            for position in bound.fresh_outputs:
                dtype, shape = bound.output_dtypes[position], bound.output_shapes[position]
                offered = _memory_of(targets[position], shape) if position in targets else None
                outputs[position] = offered or DeviceArray.empty(self._device, dtype, shape)
            externals = [x.allocation if x else None for x in (*received, *outputs)]
            for position, array in bound.host_outputs.items():
                outputs[position] = array
            if recorder is None:
                bound.run(externals)
            else:
                run_recorded(self.graph, bound, externals, recorder)
            return outputs

    def bound_plan(self, inputs: Sequence[DeviceArray]) -> BoundPlan:
        """The plan for these inputs, ready to launch."""
        return self._bound(self._call(self._key(inputs, ())))

    def bound_to_contents(self, contents: Mapping[int, np.ndarray]) -> BoundPlan:
        """For a call like the latest, but for the arrays of `host_inputs`. It is not kept."""
        assert self._latest
        key = self._latest
        bindings = Bindings(key.shapes, contents, key.reserves)
        return self._bound(_Call(self._plan_for(bindings), bindings))

    def _bound_with_room(
        self, inputs: list[DeviceArray], targets: Mapping[int, Target]
    ) -> BoundPlan:
        """As `bound_plan`. A donated input that its output would outgrow is moved first."""
        donors = {
            position: (donor, input)
            for position, (_, input, _) in (self._planner.extensions.items() if targets else ())
            if type(donor := targets.get(position)) is OpenCLTensor and donor.data is inputs[input]
        }
        call = self._call(self._key(inputs, tuple(donors)))
        plan = call.cached.plan
        if len(plan.donors) < len(donors):
            shapes = plan.sizes_in(call.bindings).output_shapes
            for position, (donor, input) in donors.items():
                donor.make_room(shapes[position])
                inputs[input] = donor.data
            call = self._call(self._key(inputs, tuple(donors)))
        return self._bound(call)

    def _key(self, inputs: Sequence[DeviceArray], donated: tuple[int, ...]) -> _Key:
        contents = [np.asarray(inputs[n]).tobytes() for n in self._planner.host_inputs]
        shapes, reserves = [x.shape for x in inputs], [x.reserve for x in inputs]
        return _Key(
            tuple(shapes), tuple(contents), tuple(reserves if any(reserves) else ()), donated
        )

    def _call(self, key: _Key) -> _Call:
        call = self._calls.get(key)
        if call is None:
            bindings = self._bindings(key)
            call = self._calls.put(key, _Call(self._plan_for(bindings), bindings))
        self._latest = key
        return call

    def _bindings(self, key: _Key) -> Bindings:
        parameters = self.graph.parameters
        arrays = {
            n: np.frombuffer(data, parameters[n].type.dtype.numpy).reshape(key.shapes[n])
            for n, data in zip(self._planner.host_inputs, key.contents, strict=True)
        }
        return Bindings(key.shapes, arrays, key.reserves, key.donated)

    def _plan_for(self, bindings: Bindings) -> _CachedPlan:
        plans = [each for each, _ in self._plans.newest_first()]
        cached = next((each for each in plans if each.plan.fits_at_once(bindings)), None)
        if cached is None:
            with self._stopwatch.running():
                fitting = (each for each in plans if each.plan.fits(bindings))
                cached = next(fitting, None) or _CachedPlan(self._stored.plan(bindings))
        return self._plans.put(cached, cached)

    def _bound(self, call: _Call) -> BoundPlan:
        if call.bound is None:
            call, loaded = self._loaded_call(call)
            call.bound = BoundPlan(loaded, call.bindings)
        return call.bound

    def _loaded_call(self, call: _Call) -> tuple[_Call, LoadedPlan]:
        """Plans again for as long as loading shows that a kernel cannot be used as it is."""
        while True:
            cached = call.cached
            cached.plan.require_room(call.bindings, self._device)
            if cached.loaded:
                return call, cached.loaded
            with self._stopwatch.running():
                load = partial(LoadedPlan, cached.plan, self.pool, self._objects)
                cached.loaded = vetted(
                    load, cached.plan, call.bindings, self.selector, self._device
                )
            if cached.loaded:
                self._outdated.clear()
                return call, cached.loaded
            self.invalidate()
            try:
                call = _Call(self._plan_for(call.bindings), call.bindings)
            except UnsupportedError as error:
                advice = "Compile the graph again, and that node will run on the host."
                raise UnsupportedError(f"{error} {advice}") from None

    def _sample_key(self, extent: int) -> _Key | None:
        types: list[TensorType] = [
            node.type.substitute(dict.fromkeys(node.type.symbols, extent))
            for node in self.graph.parameters
        ]
        needed = [types[position] for position in self._planner.host_inputs]
        if not all(t.is_static for t in types) or any(t.integers is None for t in needed):
            return None
        contents = tuple(np.array(t.integers, t.dtype.numpy).tobytes() for t in needed)
        return _Key(tuple(t.static_shape for t in types), contents)


def _memory_of(target: Target, shape: tuple[int, ...]) -> DeviceArray | None:
    if isinstance(target, OpenCLTensor):  # its op does not run in place at these extents
        return target.destination(shape, is_also_input=True)
    return target(shape)
