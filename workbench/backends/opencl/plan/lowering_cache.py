"""Lowering each problem once: the layers of a model repeat each other, and so do its plans."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.backends.opencl.codegen.formulas import (
    Bindings,
    Formula,
    add_guards,
    in_evaluation_order,
    tracing,
)
from workbench.backends.opencl.codegen.sizes import formula_of
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.plan.candidates import Choice, Selection, Site
from workbench.backends.opencl.plan.kernel import Kernel
from workbench.backends.opencl.plan.selection import Selector, copied
from workbench.common.lru import LruCache
from workbench.ir import Node, Types

_MOST_PROBLEMS = 4096
_MOST_VARIANTS = 4  # of one problem, each under other guards


class _Lowering(NamedTuple):
    storages: list[Storage]
    """Those of the problem's tensors, when it was lowered."""
    kernels: list[Kernel]
    selection: Selection | None
    guards: list[Formula]
    steps: list[Formula]
    """The guards and all that they need, in evaluation order."""


class LoweringCache:
    """Two problems are the same if they differ only in which memory holds their tensors.

    Dynamic sizes are compared by formula. So when a plan's guard fails, the next plan lowers
    again only the nodes that the guard came from.
    """

    def __init__(self, selector: Selector) -> None:
        self._selector = selector
        self._lowered: LruCache[Hashable, list[_Lowering]] = LruCache(_MOST_PROBLEMS)

    def selected(
        self, node: Node, site: Site, types: Types, override: Choice | None, bindings: Bindings
    ) -> tuple[Selection, list[Kernel]]:
        """As `Selector.select`."""

        def lower() -> tuple[Selection, list[Kernel]]:
            return self._selector.select(node, site, types, override)

        if override or site.op.effectful:
            return lower()
        epilogue = site.epilogue
        problem = site.op, tuple(types), epilogue.steps, *map(_operand_key, epilogue.operands)
        tensors = *site.inputs, *epilogue.tensors, *site.outputs
        selection, kernels = self._once(problem, tensors, lower, bindings)
        assert selection
        selection = replace(selection, site=site)
        for kernel in kernels:
            kernel.node, kernel.selection = node, selection
        return selection, kernels

    def copied(
        self, node: Node, source: TensorView, target: TensorView, bindings: Bindings
    ) -> list[Kernel]:
        """The kernel that copies `source` into `target`, unless they are empty."""

        def lower() -> tuple[None, list[Kernel]]:
            return None, copied(source, target, self._selector.device_for("copy"), node)

        _, kernels = self._once("copy", (source, target), lower, bindings)
        for kernel in kernels:
            kernel.node = node
        return kernels

    def _once(
        self,
        problem: Hashable,
        tensors: Sequence[TensorView],
        lower: Callable[[], tuple[Selection | None, list[Kernel]]],
        bindings: Bindings,
    ) -> tuple[Selection | None, list[Kernel]]:
        """The kernels are new objects, which the caller may change."""
        storages = [tensor.storage for tensor in tensors]
        key = problem, *(_tensor_key(tensor, storages) for tensor in tensors)
        variants = self._lowered.get(key) or []
        found = next((each for each in variants if bindings.satisfy(each.steps)), None)
        if found:
            add_guards(found.guards)
            return found.selection, _moved(found, storages)
        recorded: dict[Formula, None] = {}
        with tracing(recorded.setdefault):
            selection, kernels = lower()
        guards = list(recorded)
        add_guards(guards)
        lowering = _Lowering(storages, kernels, selection, guards, in_evaluation_order(guards))
        self._lowered.put(key, [lowering, *variants][:_MOST_VARIANTS])
        return selection, [replace(kernel) for kernel in kernels]


def _operand_key(operand: object) -> Hashable:
    if isinstance(operand, np.ndarray):
        return operand.dtype, operand.tobytes()
    return None if isinstance(operand, TensorView) else operand


def _tensor_key(tensor: TensorView, storages: Sequence[Storage]) -> Hashable:
    """All that a candidate can learn from a view, including which of its sizes are dynamic."""
    storage = tensor.storage
    sizes = (*tensor.shape, *tensor.strides, tensor.offset, storage.nbytes)
    memory = storage if _has_fixed_content(storage) else (storages.index(storage), storage.content)
    return tensor.dtype, *map(formula_of, sizes), *map(type, sizes), tensor.block, memory


def _has_fixed_content(storage: Storage) -> bool:
    return storage.load is not None and storage.content is None


def _moved(lowering: _Lowering, storages: Sequence[Storage]) -> list[Kernel]:
    """The kernels on other memory, with scratch memory of their own."""
    moves = dict(zip(lowering.storages, storages, strict=True))

    def moved(tensor: TensorView) -> TensorView:
        storage = tensor.storage
        if storage not in moves:
            moves[storage] = storage if storage.load else Storage(storage.nbytes)
        return replace(tensor, storage=moves[storage])

    return [kernel.with_tensors(moved) for kernel in lowering.kernels]
