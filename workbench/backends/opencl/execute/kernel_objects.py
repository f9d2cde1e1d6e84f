"""Kernels that are launched one by one. Their objects keep the arguments that have not changed."""

from __future__ import annotations

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver.memory import Allocation
from workbench.backends.opencl.driver.programs import ProgramCache
from workbench.backends.opencl.driver.pyopencl_private import set_scalar_argument
from workbench.backends.opencl.execute.arguments import Arguments, Supply
from workbench.backends.opencl.execute.chains import Chainer
from workbench.backends.opencl.plan.kernel import Kernel

_MOST_VARIANTS = 4  # kernel objects kept for each launch of a plan


class KernelObjects:
    """The driver's kernel objects, which are slow to make. The plans of one stage share them."""

    def __init__(self, chainer: Chainer | None = None) -> None:
        self.loaded: object = None
        """Stands for the plan and the slots that their lasting arguments are set for."""
        self.chainer = chainer
        self._objects: dict[tuple[KernelSource, int], cl.Kernel] = {}

    def for_launches(self, kernels: Sequence[Kernel], programs: ProgramCache) -> list[cl.Kernel]:
        """One for each launch, as each needs arguments of its own."""
        sources = [kernel.version.without_sizes() for kernel in kernels]
        uses: defaultdict[KernelSource, Iterator[int]] = defaultdict(itertools.count)
        keys = [(source, next(uses[source])) for source in sources]
        if len(self._objects) > _MOST_VARIANTS * len(keys):
            self._objects.clear()
        missing = [key for key in keys if key not in self._objects]
        made = programs.kernels([source for source, _ in missing])
        self._objects.update(zip(missing, made, strict=True))
        return [self._objects[key] for key in keys]


class ArgumentSetter:
    """Sets the arguments of `handles`, which are by position in `kernels`."""

    def __init__(
        self, handles: Mapping[int, cl.Kernel], kernels: Sequence[Kernel], arguments: Arguments
    ) -> None:
        self._readers: dict[Supply, defaultdict[int, list[tuple[cl.Kernel, int, Any]]]]
        self._readers = {supply: defaultdict(list) for supply in Supply}
        for position, handle in handles.items():
            for index, (supply, number) in enumerate(arguments.of_kernel[position]):
                self._readers[supply][number].append((handle, index, kernels[position].index_type))
        self._scalar_readers = self._readers[Supply.SCALAR].items()
        self._passing_readers = self._readers[Supply.PASSING].items()
        self._scalars: dict[int, int] = {}
        self._passing: dict[int, weakref.ref[Allocation]] = {}

    def set_lasting(self, buffers: Sequence[Allocation]) -> None:
        """Start afresh: another plan may have set any argument."""
        self._scalars, self._passing = {}, {}
        for number, readers in self._readers[Supply.LASTING].items():
            for handle, index, _ in readers:
                handle.set_arg(index, buffers[number].buffer)
        for number, readers in self._readers[Supply.FAULT_CODE].items():
            for handle, index, _ in readers:
                set_scalar_argument(handle, index, np.int32(number))

    def set_changed(self, scalars: Sequence[int], buffers: Sequence[Any]) -> None:
        """If this is interrupted, `set_lasting` must come next."""
        for number, readers in self._scalar_readers:
            if self._scalars.get(number) != (value := scalars[number]):
                self._scalars[number] = value
                for handle, index, index_type in readers:
                    set_scalar_argument(handle, index, index_type(value))
        for number, readers in self._passing_readers:
            # Weakly, as the caller's arrays must be free to go after the call.
            if self._passing.get(number) is not (reference := weakref.ref(buffers[number])):
                self._passing[number] = reference
                for handle, index, _ in readers:
                    handle.set_arg(index, buffers[number].buffer)
