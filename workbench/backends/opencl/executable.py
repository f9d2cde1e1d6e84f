"""A graph compiled for an OpenCL device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from workbench.backends.opencl.codegen.sizes import round_up
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver.host_pool import HOST_POOL
from workbench.backends.opencl.execute.device_place import DevicePlace
from workbench.backends.opencl.execute.runner import DeviceRunner
from workbench.backends.opencl.execute.tensor_call import TensorCall
from workbench.backends.opencl.plan.candidates import Choice
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.shape_arithmetic import find_shape_arithmetic
from workbench.backends.opencl.plan.vetting import KernelCheck
from workbench.backends.opencl.tools.capture import CapturedNode, capturing
from workbench.common.lru import LruCache
from workbench.ir import InputError, Node, Terminal
from workbench.ir.finding import best_matches, no_such_node
from workbench.rewrite import Trace
from workbench.runtime import DeviceTensor, HostNode, Profile
from workbench.runtime.host import Host
from workbench.runtime.inputs import bind_dims
from workbench.runtime.placed_executable import PlacedExecutable, declined_nodes
from workbench.runtime.recorder import Recorder
from workbench.runtime.stages import PlacementTargets
from workbench.runtime.tensors import serials_of

if TYPE_CHECKING:
    from workbench.backends.opencl.backend import OpenCLBackend
    from workbench.backends.opencl.tools.tuning import TunedProblem

_MOST_TENSOR_CALLS = 8  # sets of tensors whose roles are remembered


class OpenCLExecutable(PlacedExecutable):
    """Kernels are built now if the shapes are fixed, and otherwise by the first call."""

    backend: OpenCLBackend

    def __init__(self, backend: OpenCLBackend, trace: Trace) -> None:
        place = DevicePlace(backend.selector, backend.device)
        self._stopwatch, self._vetting = place.stopwatch, backend.selector.vetting
        super().__init__(backend, trace, PlacementTargets([place, Host()], backend.lowered))
        self.device, self.target = backend.device, backend.target
        self._tensor_calls: LruCache[object, TensorCall] = LruCache(_MOST_TENSOR_CALLS)
        for node, choice in backend.kernel_choices.items():
            name, options = (choice, {}) if isinstance(choice, str) else choice
            self._override(node, Choice(name, options))
        for runner in self._runners:
            runner.warm_up()

    @property
    def compile_seconds(self) -> float:
        """With the planning and building that calls have needed since."""
        return self._stopwatch.seconds

    @compile_seconds.setter
    def compile_seconds(self, seconds: float) -> None:
        self._stopwatch.seconds = seconds

    @property
    def kernels(self) -> list[Kernel]:
        """In launch order, for the shapes of the latest call."""
        with self._lock:
            return [kernel for runner in self._runners for kernel in runner.kernels]

    @property
    def host_nodes(self) -> list[HostNode]:
        found = []
        for part in self.placed.parts:
            if declined := list(declined_nodes(part.graph, part.assignments)):
                arithmetic = find_shape_arithmetic(part.graph).nodes
                found += [each for each in declined if each.node.id not in arithmetic]
        return found

    @property
    def kernel_checks(self) -> list[KernelCheck]:
        """What the first-use check found for each untried candidate, in this process or before."""
        return list(self._vetting.findings.values())

    @property
    def plan_count(self) -> int:
        """How many plans are kept, over all stages. New extents rarely add one."""
        return sum(runner.plan_count for runner in self._runners)

    @property
    def constant_bytes(self) -> int:
        """The device memory that weights take, packed as their kernels want them."""
        return next((runner.pool.constant_bytes for runner in self._runners), 0)

    def choose_kernel(self, node: Node | int | str, name: str | None, **options: Any) -> None:
        """Run a node with the candidate `name` from now on; None goes back to the default."""
        with self._lock:
            runner, id = self._locate(node)
            before = runner.selector.overrides.get(id)
            try:
                self._override(node, Choice(name, options) if name else None)
                runner.kernels  # noqa: B018 (planning again shows whether the candidate accepts)
            except InputError:
                self._override(node, before)
                raise

    def replan(self) -> None:
        """Choose all kernels again, as after tuning."""
        with self._lock:
            for runner in self._runners:
                runner.invalidate()

    def tune(self, *inputs: Any, progress: bool = True) -> list[TunedProblem]:
        """Find the fastest kernel for each node, and keep the choices for later processes.

        `inputs` give the shapes to tune for; a graph of fixed shapes needs none.
        """
        from workbench.backends.opencl.tools.tuning import tune_kernels

        if gpu := self.device.emulates:
            raise InputError(f"An emulated {gpu} cannot be tuned: its times are not that GPU's.")
        if inputs:
            self(*inputs)
        elif not all(node.type.is_static for node in self.graph.parameters):
            raise InputError("The graph has symbolic shapes, so `tune` needs example inputs.")
        outcomes = tune_kernels(self.kernels, self.backend.selector, self.device, progress)
        self.backend.tuning.save({each.problem: each.best for each in outcomes})
        self.replan()
        return outcomes

    def replace_kernel(
        self,
        kernel: Kernel,
        source: str | None = None,
        work: Sequence[int] | None = None,
        group: Sequence[int] | None = None,
    ) -> Kernel:
        """Run other text or launch sizes in place of `kernel`, and give the kernel as it now is.

        The text runs in this process, unchecked: a kernel that crashes takes the process with it.
        """
        sizes = kernel.group if group is None else tuple(group)
        items = tuple(work or kernel.work)
        if sizes and (len(sizes) != len(items) or min(sizes) < 1):
            raise InputError(f"The group {sizes} does not go with the work {items}.")
        items = tuple(map(round_up, items, sizes)) if sizes else items
        version = KernelSource(
            kernel.source if source is None else source, kernel.name, items, sizes
        )
        [built] = self.device.session.programs.kernels([version])
        if built.num_args != kernel.parameter_count:
            raise InputError(f"The kernel {kernel.name} must take PARAMETERS, and nothing else.")
        return self._set_version(kernel, version)

    def revert_kernel(self, kernel: Kernel) -> Kernel:
        """Undo `replace_kernel`."""
        return self._set_version(kernel, None)

    def capture(self, kernel: Kernel, *inputs: Any) -> CapturedNode:
        """Run on `inputs`, and copy what the node of `kernel` is given, and its launches."""
        arrays = self._checked(inputs)
        captured: list[CapturedNode] = []
        with self._lock:
            runner, _ = self._locate(kernel.node)
            self.placed.run(arrays, capturing(kernel, runner.graph, captured.append))
        if not captured:
            raise InputError(f"{kernel} does not run on these inputs.")
        return captured[0]

    def release(self) -> None:
        super().release()
        self.device.session.recycler.free_held()
        HOST_POOL.free()

    def run_on_tensors(
        self, outputs: Sequence[DeviceTensor], inputs: Sequence[DeviceTensor]
    ) -> None:
        with self._lock:
            serials = serials_of(outputs, inputs)
            call = self._tensor_calls.get(serials) or self._tensor_calls.put(
                serials, TensorCall(self.placed.graph, self.device, outputs, inputs)
            )
            call.run(self.placed, outputs, inputs)

    def measure_call(
        self,
        outputs: Sequence[DeviceTensor],
        inputs: Sequence[DeviceTensor],
        iterations: int,
        warmup: int,
    ) -> Profile:
        # A tensor that is also an input keeps its content until it adopts the result.
        scratch = [y if y in inputs else self.backend.tensor(y.dtype) for y in outputs]

        def recorded() -> Recorder:
            rehearse(recorder := Recorder(events=[]))
            return recorder

        with self._lock:
            call = TensorCall(self.placed.graph, self.device, scratch, inputs)
            rehearse = partial(call.rehearse, self.placed, scratch, inputs)
            times = self._alternate(rehearse, lambda: recorded().events or [], iterations, warmup)
            extents = bind_dims(self.trace.graph, [tensor.shape or () for tensor in inputs])
            return Profile(self, *times, recorded().buffers, extents)

    @property
    def _runners(self) -> Iterator[DeviceRunner]:
        return (runner for runner in self.placed.runners if isinstance(runner, DeviceRunner))

    def _locate(self, key: Node | int | str) -> tuple[DeviceRunner, int]:
        """Find a node of the final graph by its id, or by a name as `graph.node` takes it."""
        nodes = [
            (runner, node)
            for runner in self._runners
            for node in runner.graph.order
            if not isinstance(node.op, Terminal)
        ]
        if isinstance(key, Node):
            found = [(r, n) for r, n in nodes if (n.id, n.origin) == (key.id, key.origin)]
        else:
            best = set(best_matches((node for _, node in nodes), key))
            found = [(runner, node) for runner, node in nodes if node in best]
        if not found:
            complaint = f"No node {key!r} runs on the device."
            raise no_such_node(key, (node for _, node in nodes), complaint)
        runner, node = found[0]
        return runner, node.id

    def _override(self, node: Node | int | str, choice: Choice | None) -> None:
        runner, id = self._locate(node)
        runner.selector.overrides.pop(id, None)
        if choice:
            runner.selector.overrides[id] = choice
        runner.invalidate()

    def _set_version(self, kernel: Kernel, version: KernelSource | None) -> Kernel:
        key = kernel.node.id, kernel.ordinal
        with self._lock:
            runner, _ = self._locate(kernel.node)
            runner.replacements.pop(key, None)
            if version:
                runner.replacements[key] = kernel.original, version
            runner.invalidate()
            current = (each for each in runner.kernels if (each.node.id, each.ordinal) == key)
            return next(current, kernel)
