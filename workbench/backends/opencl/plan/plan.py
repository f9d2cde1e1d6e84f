"""A plan: the kernels of a graph in launch order, with each size as a formula of the inputs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from workbench.backends.opencl.codegen.formulas import Bindings, Formula, in_evaluation_order
from workbench.backends.opencl.codegen.sizes import dynamic, formula_of, varies
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.plan.candidates import Site
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.slots import Slots, assign_slots
from workbench.ir import DeviceError, Ref

MOST_BINDINGS = 32
"""How many sets of input shapes a stage remembers. A call that repeats one evaluates nothing."""


@dataclass(frozen=True, eq=False)
class Plan:
    """How a graph runs on all inputs whose shapes pass `guards`. It holds nothing of a device.

    Its dynamic sizes still carry the values of the call that they were traced in, so evaluate
    their formulas, or look at `plan.at(bindings)`.
    """

    kernels: Sequence[Kernel]
    inputs: Sequence[TensorView]
    outputs: Sequence[TensorView]
    """Each is known on the host already, is dense and alone in its storage, or extends an input."""
    slots: Slots
    guards: Sequence[Formula] = ()
    values: Mapping[Ref, TensorView] = field(default_factory=dict)
    """Where each value of the graph lies."""
    types: Mapping[Ref, Any] = field(default_factory=dict)
    """The exact type of each value, or a formula for it."""

    @staticmethod
    def of(
        kernels: Sequence[Kernel],
        inputs: Sequence[TensorView],
        outputs: Sequence[TensorView],
        bindings: Bindings,
        **fields: Any,
    ) -> Plan:
        """The plan whose temporaries have slots that suit the call of `bindings`."""
        callers = {view.storage for view in (*inputs, *outputs)}
        uses = ([tensor.storage for tensor in kernel.parameters.tensors] for kernel in kernels)
        temporaries = [[s for s in used if s.load is None and s not in callers] for used in uses]
        return Plan(kernels, inputs, outputs, assign_slots(temporaries, bindings), **fields)

    def fits(self, bindings: Bindings) -> bool:
        """Whether it can run this call. If so, `bindings` now has all the sizes that it needs."""
        return bindings.satisfy(self._steps)

    def at(self, bindings: Bindings) -> Plan:
        """A copy with the sizes of one call, for people and tools to look at."""
        binder = Binder(bindings)
        slot_of = {binder.storage(s): number for s, number in self.slots.number_of.items()}
        return Plan(
            [binder.kernel(kernel) for kernel in self.kernels],
            [binder.view(view) for view in self.inputs],
            [binder.view(view) for view in self.outputs],
            Slots(slot_of, [bindings[size] for size in self.slots.sizes]),
            values={ref: binder.view(view) for ref, view in self.values.items()},
            types={ref: bindings[type] for ref, type in self.types.items()},
        )

    @cached_property
    def donors(self) -> dict[int, int]:
        """For each output that is written behind an input, the position of that input."""
        inputs = {x.storage: n for n, x in enumerate(self.inputs) if x.storage.load is None}
        return {n: inputs[y.storage] for n, y in enumerate(self.outputs) if y.storage in inputs}

    @cached_property
    def storages(self) -> dict[Storage, Kernel]:
        """Each storage that needs a buffer, with the first kernel that uses it."""
        found: dict[Storage, Kernel] = {}
        for kernel in self.kernels:
            for tensor in kernel.parameters.tensors:
                found.setdefault(tensor.storage, kernel)
        return found

    def require_room(self, bindings: Bindings, device: DeviceInfo) -> None:
        """Drivers allocate lazily, so running out would otherwise show later, even as an abort."""
        for size, kernel in self._buffer_sizes.items():
            if bindings[size] > device.max_buffer_bytes:
                raise DeviceError(
                    f"{kernel.node} needs a buffer of {_mebibytes(bindings[size])}, but the "
                    f"largest that {device} can make in its memory is "
                    f"{_mebibytes(device.max_buffer_bytes)}."
                )
        total = sum(bindings[size] * count for size, count in self._buffer_counts.items())
        if total > device.memory_bytes:
            raise DeviceError(
                f"The plan needs {_mebibytes(total)} of memory, but {device} has "
                f"{_mebibytes(device.memory_bytes)}."
            )

    @cached_property
    def _buffer_sizes(self) -> dict[Any, Kernel]:
        found: dict[Any, Kernel] = {}
        for storage, kernel in self.storages.items():
            found.setdefault(formula_of(storage.nbytes), kernel)
        return found

    @cached_property
    def _buffer_counts(self) -> Counter[Any]:
        """How many buffers there are of each size. Equal constants share one."""
        lasting = (s for s in self.storages if s not in self.slots.number_of)
        sizes = {s.constant_key or s: formula_of(s.nbytes) for s in lasting}
        return Counter([*sizes.values(), *self.slots.sizes])

    @cached_property
    def _steps(self) -> list[Formula]:
        return in_evaluation_order([*self.guards, *self._launch_formulas()])

    def _launch_formulas(self) -> Iterator[Any]:
        for kernel in self.kernels:
            yield from map(formula_of, (*kernel.work, *kernel.parameters.sizes.values()))
        yield from (*self._buffer_sizes, *self.slots.sizes)


class Binder:
    """Copies parts of a plan with the values of one call. Dynamic sizes stay marked as such."""

    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self._storages: dict[Storage, Storage] = {}

    def kernel(self, kernel: Kernel) -> Kernel:
        bound = kernel.with_tensors(self.view)
        sizes = kernel.parameters.sizes
        bound.parameters.sizes = {name: self._plain(size) for name, size in sizes.items()}
        bound.original = self._source(kernel.original)
        bound.replacement = kernel.replacement and self._source(kernel.replacement)
        if kernel.selection:
            bound.selection = replace(kernel.selection, site=self._site(kernel.selection.site))
        return bound

    def view(self, view: TensorView) -> TensorView:
        shape, strides = (tuple(map(self._size, sizes)) for sizes in (view.shape, view.strides))
        storage = self.storage(view.storage)
        return TensorView(view.dtype, shape, strides, storage, self._size(view.offset), view.block)

    def storage(self, storage: Storage) -> Storage:
        if storage not in self._storages:
            bound = replace(storage, nbytes=self._size(storage.nbytes), content=None)
            if storage.content:
                array = self._bindings[storage.content]
                bound.load = lambda: array
            self._storages[storage] = bound
        return self._storages[storage]

    def _site(self, site: Site) -> Site:
        operands = (
            self.view(x) if isinstance(x, TensorView) else x for x in site.epilogue.operands
        )
        return replace(
            site,
            inputs=tuple(map(self.view, site.inputs)),
            outputs=tuple(map(self.view, site.outputs)),
            epilogue=replace(site.epilogue, operands=tuple(operands)),
        )

    def _source(self, source: KernelSource) -> KernelSource:
        return source._replace(work=tuple(map(self._plain, source.work)))

    def _size(self, size: int) -> int:
        return dynamic(self._plain(size)) if varies(size) else size

    def _plain(self, size: int) -> int:
        return int(self._bindings[formula_of(size)])


def _mebibytes(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB"
