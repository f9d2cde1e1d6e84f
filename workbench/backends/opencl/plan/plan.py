"""A plan: the kernels of a graph in launch order, with each size as a formula of the inputs."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from workbench.backends.opencl.codegen.formula_compiler import compile_formulas
from workbench.backends.opencl.codegen.formulas import (
    Bindings,
    Formula,
    formula,
    in_evaluation_order,
    tuple_of,
)
from workbench.backends.opencl.codegen.sizes import dynamic, formula_of, shape_formula, varies
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.plan.candidates import Site
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.partial_evaluation import partially_evaluated
from workbench.backends.opencl.plan.slots import Slots, assign_slots
from workbench.ir import DeviceError, DType, Ref

MOST_BINDINGS = 32
"""How many sets of input shapes a stage remembers. A call that repeats one evaluates nothing."""
_MOST_SHORTCUTS = 12  # of one plan


class CallSizes(NamedTuple):
    """All that launching a plan needs to know of one call. A plan has a formula for each item."""

    scalars: tuple[Any, ...]
    """The kernels' dynamic sizes, each once. So are `works` and `contents`."""
    works: tuple[Any, ...]
    contents: tuple[Any, ...]
    """The arrays that the host computes for kernels to read."""
    slots: tuple[Any, ...]
    output_shapes: tuple[Any, ...]
    host_outputs: tuple[Any, ...]
    """The arrays of the outputs that the host computes."""
    bytes: tuple[Any, ...]
    """Of the largest buffer, and of all together."""


@dataclass
class _Shortcuts:
    """A plan's formulas as compiled functions. Each holds for calls like its first."""

    functions: list[Callable[..., Any]] = field(default_factory=list)
    is_worthwhile: bool = False
    """Whether a call has come before. A plan of fixed shapes never sees a second."""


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
        """Whether it can run this call. It takes long, unless `fits_at_once`."""
        if self.fits_at_once(bindings):
            return True
        if not bindings.satisfy(self._steps):
            return False
        shortcuts = self._shortcuts
        if shortcuts.is_worthwhile and len(shortcuts.functions) < _MOST_SHORTCUTS:
            reduced = partially_evaluated(self.guards, self._all_sizes, bindings)
            shortcuts.functions.insert(0, compile_formulas(*reduced))
        shortcuts.is_worthwhile = True
        return True

    def fits_at_once(self, bindings: Bindings) -> bool:
        """Whether the call is like one that `fits` has seen. If so, `sizes_in` costs nothing."""
        if sizes := self.sizes_at_once(*bindings.call):
            bindings.assume(self._all_sizes, sizes)
        return sizes is not None

    def sizes_at_once(self, *call: Any) -> CallSizes | None:
        """The sizes for these values of `CALL`, if `fits_at_once`."""
        for function in self._shortcuts.functions:
            if sizes := function(*call):
                return cast(CallSizes, sizes)
        return None

    def sizes_in(self, bindings: Bindings) -> CallSizes:
        return cast(CallSizes, bindings[self._all_sizes])

    @cached_property
    def formulas(self) -> CallSizes:
        scalars = (formula_of(n) for each in self.kernels for n in each.parameters.sizes.values())
        counts = self._buffer_counts.items()
        parts = (formula(operator.mul, size, count) for size, count in counts)
        return CallSizes(
            tuple(dict.fromkeys(scalars)),
            tuple(dict.fromkeys(shape_formula(kernel.work) for kernel in self.kernels)),
            tuple(dict.fromkeys(each.content for each in self.storages if each.content)),
            tuple(self.slots.sizes),
            tuple(shape_formula(view.shape) for view in self.outputs),
            tuple(_elements_formula(view) for view in self.outputs if view.storage.load),
            (formula(max, 0, 0, *self._buffer_sizes), formula(sum, formula(tuple_of, *parts))),
        )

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
        largest, total = self.sizes_in(bindings).bytes
        for size, kernel in self._buffer_sizes.items() if largest > device.max_buffer_bytes else ():
            if bindings[size] > device.max_buffer_bytes:
                raise DeviceError(
                    f"{kernel.node} needs a buffer of {_mebibytes(bindings[size])}, but the "
                    f"largest that {device} can make in its memory is "
                    f"{_mebibytes(device.max_buffer_bytes)}."
                )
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
        return in_evaluation_order([*self.guards, self._all_sizes])

    @cached_property
    def _all_sizes(self) -> Formula:
        return Formula(CallSizes, tuple(formula(tuple_of, *each) for each in self.formulas))

    @cached_property
    def _shortcuts(self) -> _Shortcuts:
        return _Shortcuts()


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


def _elements_formula(view: TensorView) -> Formula:
    """For a view of an array that the host has."""
    assert view.storage.load
    memory = view.storage.content or Formula(view.storage.load)
    place = shape_formula(view.shape), shape_formula(view.strides), formula_of(view.offset)
    return Formula(_elements, (memory, view.dtype, *place))


def _elements(
    memory: np.ndarray, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...], offset: int
) -> np.ndarray:
    return TensorView(dtype, shape, strides, Storage(memory.nbytes), offset).read_from(memory)


def _mebibytes(nbytes: int) -> str:
    return f"{nbytes / 2**20:,.1f} MiB"
