"""Lowering each problem once for a plan, whose layers mostly repeat each other on other memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workbench.backends.opencl.codegen.source import Assembly
from workbench.backends.opencl.codegen.tensors import Storage, TensorView
from workbench.backends.opencl.plan.candidates import Choice, Site
from workbench.backends.opencl.plan.kernel import Assembled, assembled
from workbench.backends.opencl.plan.selection import Selection, Selector, copied
from workbench.ir import Types


class _Solution(NamedTuple):
    storages: list[Storage]
    selection: Selection | None
    launches: list[Assembled]


class LoweringCache:
    """Problems are the same if they differ only in where their data lies."""

    def __init__(self, selector: Selector) -> None:
        self._selector = selector
        self._solved: dict[Hashable, _Solution] = {}

    def selected(
        self, site: Site, types: Types, override: Choice | None
    ) -> tuple[Selection, list[Assembled]]:
        """As `Selector.select`, with the launches assembled."""

        def solve() -> tuple[Selection, list[Assembled]]:
            selection, launches = self._selector.select(site, types, override)
            return selection, assembled(launches)

        if override or site.op.effectful:
            return solve()
        tail = site.epilogue
        problem = site.op, tuple(types), tail.steps, *map(_tail_operand, tail.operands)
        tensors = *site.inputs, *tail.tensors, *site.outputs
        selection, launches = self._once(problem, tensors, solve)
        assert selection
        return replace(selection, site=site), launches

    def copied(self, source: TensorView, target: TensorView) -> list[Assembled]:
        """The launch that copies `source` into `target`."""

        def solve() -> tuple[None, list[Assembled]]:
            return None, assembled([copied(source, target, self._selector.device)])

        return self._once("copy", (source, target), solve)[1]

    def _once(
        self,
        problem: Hashable,
        tensors: Sequence[TensorView],
        solve: Callable[[], tuple[Selection | None, list[Assembled]]],
    ) -> tuple[Selection | None, list[Assembled]]:
        storages = [tensor.storage for tensor in tensors]
        key = problem, *(_described(tensor, storages) for tensor in tensors)
        first = self._solved.get(key)
        if first is None:
            first = self._solved[key] = _Solution(storages, *solve())
            return first.selection, first.launches
        moves = dict(zip(first.storages, storages, strict=True))
        launches = [x._replace(assembly=_moved(x.assembly, moves)) for x in first.launches]
        return first.selection, launches


def _tail_operand(operand: object) -> Hashable:
    if isinstance(operand, np.ndarray):
        return operand.dtype, operand.tobytes()
    return None if isinstance(operand, TensorView) else operand


def _described(tensor: TensorView, storages: Sequence[Storage]) -> Hashable:
    """All that a candidate can learn from a view, including which of its sizes vary."""
    storage, sizes = tensor.storage, (*tensor.shape, *tensor.strides, tensor.offset)
    memory = storage if storage.load else (storages.index(storage), storage.nbytes)
    return tensor.dtype, sizes, tuple(map(type, sizes)), tensor.block, memory


def _moved(assembly: Assembly, moves: dict[Storage, Storage]) -> Assembly:
    """`assembly` on other memory. Scratch memory is added to `moves` as it is met."""

    def moved(tensors: Mapping[str, TensorView]) -> dict[str, TensorView]:
        for storage in (tensor.storage for tensor in tensors.values()):
            if storage not in moves:
                moves[storage] = storage if storage.load else Storage(storage.nbytes)
        return {name: replace(x, storage=moves[x.storage]) for name, x in tensors.items()}

    return replace(assembly, reads=moved(assembly.reads), writes=moved(assembly.writes))
