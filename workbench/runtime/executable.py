"""What every backend's executable offers."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from workbench.common.wording import plural
from workbench.ir import Graph, InputError, Node, Ref, UnsupportedError
from workbench.ir.display import Displayable
from workbench.ops.random import RandomStreams
from workbench.rewrite import Trace
from workbench.runtime.defaults import FedDefaults
from workbench.runtime.inputs import InputSignature, bind_dims
from workbench.runtime.profile import BufferUse, Event, Profile, Timing
from workbench.runtime.tensors import DeviceTensor, HostTensor, serials_of

if TYPE_CHECKING:
    from workbench.runtime.backend import Backend

# Sees each value of `trace.graph` as it is computed, in its logical shape.
Observer = Callable[[Ref, np.ndarray], None]


class HostNode(NamedTuple):
    """A node whose tensor work the device declined."""

    node: Node
    reason: str

    @property
    def name(self) -> str:
        return self.node.name

    def __repr__(self) -> str:
        return f"{self.node}: {self.reason}"


class Executable(Displayable, ABC):
    """A compiled graph. Call it on arrays in the graph's input order, or on one dict by name.

    A backend writes `run` and `run_timed`, which get inputs that are already checked.
    """

    def __init__(self, backend: Backend, trace: Trace) -> None:
        self.backend, self.trace = backend, trace
        self.compile_seconds = 0.0  # a backend that builds kernels later adds that time here
        self.released = False
        self._signature = InputSignature(trace.graph)  # calls are checked against its graph
        self._checked_tensors: object = None
        self._random, self._fed_defaults = RandomStreams(), FedDefaults(backend, trace)

    @property
    def graph(self) -> Graph:
        """The graph that was given to the compiler. `trace.graph` is the one that runs."""
        return self.trace.source

    @property
    def device_name(self) -> str:
        return self.backend.device_name

    @property
    def kernels(self) -> Sequence[Any]:
        """The device kernels in launch order: each has `name`, `node`, `origins` and `source`."""
        return []

    @property
    def host_nodes(self) -> Sequence[HostNode]:
        return []

    @abstractmethod
    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """New arrays, which share no memory with the inputs or with each other."""

    @abstractmethod
    def run_timed(self, inputs: Sequence[np.ndarray]) -> list[Event]:
        """One run with the counters on."""

    def run_observed(self, inputs: Sequence[np.ndarray], observe: Observer) -> None:
        """One run that shows `observe` every value that is written to memory."""
        raise UnsupportedError(f"The {self.backend.name} backend does not show its inner values.")

    def run_on_tensors(
        self, outputs: Sequence[DeviceTensor], inputs: Sequence[DeviceTensor]
    ) -> None:
        """A backend with tensors of its own overrides this to work on them in place."""
        arrays = [x.array if isinstance(x, HostTensor) else x.read() for x in inputs]
        for tensor, array in zip(outputs, self.run(arrays), strict=True):
            tensor.write(array)

    def buffer_plan(self, inputs: Sequence[np.ndarray]) -> Sequence[BufferUse]:
        return []

    def __call__(self, *inputs: Any) -> list[np.ndarray]:
        if not self.released and (other := self._fed_defaults.executable_for(inputs)):
            return other(*inputs)
        with self._random.advancing():
            return self.run(self._checked(inputs))

    def call(
        self, outputs: Sequence[DeviceTensor], inputs: Sequence[DeviceTensor], validate: bool = True
    ) -> None:
        """Run on tensors from `backend.tensor`. Dynamic outputs get their shapes from the run."""
        self._require_live()
        if validate:
            self._check_call(outputs, inputs)
        with self._random.advancing():
            self.run_on_tensors(outputs, inputs)

    def profile(self, *inputs: Any, iterations: int = 10, warmup: int = 1) -> Profile:
        """Alternate runs with the counters on and off, after `warmup` full runs."""
        _check_iterations(iterations)
        if not self.released and (other := self._fed_defaults.executable_for(inputs)):
            return other.profile(*inputs, iterations=iterations, warmup=warmup)
        return self.measure(self._checked(inputs), iterations, warmup)

    def profile_call(
        self,
        outputs: Sequence[DeviceTensor],
        inputs: Sequence[DeviceTensor],
        iterations: int = 10,
        warmup: int = 1,
    ) -> Profile:
        """As `profile`, for `call(outputs, inputs)`. The tensors stay as they are."""
        _check_iterations(iterations)
        self._require_live()
        self._check_call(outputs, inputs)
        return self.measure_call(outputs, inputs, iterations, warmup)

    def measure(self, inputs: Sequence[np.ndarray], iterations: int, warmup: int) -> Profile:
        """The work of `profile`, on inputs that are already checked."""
        times = self._alternate(
            partial(self.run, inputs), partial(self.run_timed, inputs), iterations, warmup
        )
        extents = bind_dims(self.trace.graph, [array.shape for array in inputs])
        return Profile(self, *times, self.buffer_plan(inputs), extents)

    def measure_call(
        self,
        outputs: Sequence[DeviceTensor],
        inputs: Sequence[DeviceTensor],
        iterations: int,
        warmup: int,
    ) -> Profile:
        """The work of `profile_call`. A backend that overrides `run_on_tensors` overrides this."""
        return self.measure([tensor.read() for tensor in inputs], iterations, warmup)

    @staticmethod
    def _alternate(
        run: Callable[[], object], timed: Callable[[], list[Event]], iterations: int, warmup: int
    ) -> tuple[list[list[Event]], Timing, Timing]:
        """The events of each timed run, and the latencies with the counters on and off."""
        for _ in range(warmup):
            run()
        runs, profiled, plain = [], [], []
        for _ in range(iterations):
            began = time.perf_counter()
            run()
            plain.append(time.perf_counter() - began)
            runs.append(timed())
            # Reading the counters afterwards is no part of the run.
            profiled.append(max((event.start + event.duration for event in runs[-1]), default=0.0))
        return runs, Timing(tuple(profiled)), Timing(tuple(plain))

    def release(self) -> None:
        """Free the device's memory now. The executable cannot be called again."""
        self.released = True
        self._fed_defaults.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.release()

    def _require_live(self) -> None:
        if self.released:
            raise InputError("This executable has been released; compile the graph again.")

    def _checked(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        self._require_live()
        return self._signature.arrays(inputs)

    def _check_call(self, outputs: Sequence[DeviceTensor], inputs: Sequence[DeviceTensor]) -> None:
        # A tensor's type never changes, and one that has been written keeps a shape.
        if (serials := serials_of(outputs, inputs)) is None or serials != self._checked_tensors:
            _check_tensors("input", self._signature.graph.parameters, inputs)
            _check_tensors("output", self._signature.graph.results, outputs)
            self._checked_tensors = serials
        self._signature.bind([tensor.shape or () for tensor in inputs])

    def __repr__(self) -> str:
        return f"Executable of {self.graph.name!r} for {self.backend.name}"


def _check_iterations(iterations: int) -> None:
    if iterations < 1:
        raise InputError(f"`iterations` must be 1 or more; got {iterations}.")


def _check_tensors(role: str, nodes: Sequence[Node], tensors: Sequence[DeviceTensor]) -> None:
    if len(tensors) != len(nodes):
        has, got = plural(len(nodes), role), plural(len(tensors), "tensor")
        raise InputError(f"The graph has {has}, but got {got}.")
    for node, tensor in zip(nodes, tensors, strict=True):
        if not isinstance(tensor, DeviceTensor):
            raise InputError(f"The {role} {node.name!r} needs a tensor from `backend.tensor`.")
        if not tensor.declared.is_compatible(node.type):
            raise InputError(f"The {role} {node.name!r} is {node.type}, but got {tensor.declared}.")
        if role == "input" and tensor.shape is None:
            raise InputError(f"Nothing has been written to the tensor for input {node.name!r}.")
