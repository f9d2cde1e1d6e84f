"""Counted loops, queued whole with no wait between turns.

A recurrent layer repeats one set of launches. A loop whose slice bounds change, as over the bags of
an EmbeddingBag, replays its plan with new sizes on each turn.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.device_tensor import DeviceArray
from workbench.backends.opencl.driver.memory import Allocation
from workbench.backends.opencl.execute.binding import BoundPlan, waiting
from workbench.backends.opencl.execute.runner import DeviceRunner
from workbench.backends.opencl.plan.light_loops import is_counted
from workbench.ir import DType, Ref
from workbench.ops.control import Loop
from workbench.runtime.stages import PlacedGraph

_TURNS_BETWEEN_WAITS = 256  # keeps the queue short, and lets an interrupt or a fault through


def run_counted_loop(
    op: Loop, body: PlacedGraph, operands: Sequence[DeviceArray], device: Device
) -> list[DeviceArray] | None:
    """The loop's outputs, or None if the host must look at each turn before the next."""
    turns, is_entered = (np.asarray(x).item() for x in operands[:2])
    if turns <= 0 or not is_entered or len(body.stages) != 1 or not is_counted(op):
        return None
    runner = next(body.runners, None) if body.stages[0].place else None
    if not isinstance(runner, DeviceRunner):
        return None
    if any(array.reserve for array in operands[2 : 2 + op.carried]):  # later turns get dense ones
        return None
    loop = _QueuedLoop(op, body, runner, operands[2:], device)
    return loop.run(turns) if loop.is_steady else None


class _Outputs(NamedTuple):
    """Where one turn writes."""

    memories: Mapping[Ref, Allocation]
    in_stack: Collection[Ref]
    """The results that go straight into their rows of the stacks."""


class _QueuedLoop:
    """One run of a loop whose body is a single stage."""

    def __init__(
        self,
        op: Loop,
        body: PlacedGraph,
        runner: DeviceRunner,
        operands: Sequence[DeviceArray],
        device: Device,
    ) -> None:
        [self._stage], self._runner, self._device = body.stages, runner, device
        parameters = [Ref(node.id) for node in body.graph.parameters]
        results = [node.inputs[0] for node in body.graph.results[1:]]
        self._index, self._stacked = parameters[0], results[op.carried :]
        self._carried = dict(zip(parameters[2:], results[: op.carried], strict=False))
        index = DeviceArray.empty(device, DType.i64, ())
        index.write(np.zeros((), np.int64))
        arguments = [index, DeviceArray.of(device, np.array(True)), *operands]
        values = dict(zip(parameters, arguments, strict=True))
        self._held = {ref: array.allocation for ref, array in values.items()}
        inputs = [values[ref] for ref in self._stage.inputs]
        self._on_host = {self._stage.inputs[n]: n for n in runner.host_inputs}
        self._contents = {n: np.asarray(inputs[n]) for n in runner.host_inputs}
        runner.expect_repeats()
        self._first = first = runner.bound_plan(inputs)
        self._positions = {self._stage.outputs[n]: n for n in first.fresh_outputs}
        self.is_steady = (
            self._positions.keys() >= set(results)
            and self._carried.keys().isdisjoint(self._on_host)
            and all(
                values[before].shape == first.output_shapes[self._positions[after]]
                for before, after in self._carried.items()
            )
        )
        """Whether kernels write all results, and the carried ones change no shape."""

    def run(self, turns: int) -> list[DeviceArray] | None:
        """None if a turn's results have other shapes than the first's."""
        # Each turn writes the set of outputs that the turn before it did not.
        alternates = [{ref: self._new(ref) for ref in self._positions} for _ in range(2)]
        stacks = {ref: self._new(ref, turns) for ref in self._stacked}
        queue = self._device.session.queue
        for start in range(0, turns, _TURNS_BETWEEN_WAITS):
            turn, stop = start, min(start + _TURNS_BETWEEN_WAITS, turns)
            indices = DeviceArray.of(self._device, np.arange(start, stop, dtype=np.int64))
            launched, in_use = [self._first], []  # all must outlive their launches
            with waiting(queue, launched):
                while turn < stop:
                    if self._index in self._on_host:
                        launched.append(self._runner.bound_to_contents(self._contents_at(turn)))
                        if _outline(launched[-1]) != _outline(self._first):
                            return None
                    elif self._index in self._stage.inputs:
                        index = self._held[self._index]
                        _copy(queue, indices.allocation, turn - start, index, 0, index.nbytes)
                    in_use.append(outputs := self._outputs_at(turn, alternates, stacks))
                    turn += self._queue(queue, launched[-1], range(turn, stop), outputs, stacks)
        last = alternates[(turns - 1) % 2]
        return [*(last[r] for r in self._carried.values()), *(stacks[r] for r in self._stacked)]

    def _contents_at(self, turn: int) -> dict[int, np.ndarray]:
        return self._contents | {self._on_host[self._index]: np.array(turn, np.int64)}

    def _outputs_at(
        self,
        turn: int,
        alternates: Sequence[Mapping[Ref, DeviceArray]],
        stacks: Mapping[Ref, DeviceArray],
    ) -> _Outputs:
        memories = {ref: array.allocation for ref, array in alternates[turn % 2].items()}
        rows = {}
        for ref in stacks.keys() - set(self._carried.values()):
            if row := memory.row_of(stacks[ref].allocation, turn, memories[ref].nbytes):
                rows[ref] = row
        return _Outputs(memories | rows, rows.keys())

    def _queue(
        self,
        queue: cl.CommandQueue,
        bound: BoundPlan,
        turns: range,
        outputs: _Outputs,
        stacks: Mapping[Ref, DeviceArray],
    ) -> int:
        """Queue the first of `turns`, and any that can share its launch. Gives how many."""
        memories, stage = outputs.memories, self._stage
        externals = [*map(self._held.__getitem__, stage.inputs), *map(memories.get, stage.outputs)]
        copied = stacks.keys() - set(outputs.in_stack)
        differ_only_in_sizes = self._index in self._on_host and not (self._carried or copied)
        if differ_only_in_sizes and bound.can_launch_turns:
            found = (bound.sizes_of_turn(self._contents_at(turn)) for turn in turns[1:])
            later = list(filter(None, itertools.takewhile(bool, found)))
            steps = [memories[ref].nbytes if ref in stacks else 0 for ref in stage.outputs]
            bound.launch_turns(later, externals, [0] * len(stage.inputs) + steps, queue)
            return 1 + len(later)
        bound.launch(externals, queue)
        for ref in copied:
            _copy(queue, memories[ref], 0, stacks[ref].allocation, turns[0], memories[ref].nbytes)
        for before, after in self._carried.items():
            self._held[before] = memories[after]
        return 1

    def _new(self, ref: Ref, *leading: int) -> DeviceArray:
        position, first = self._positions[ref], self._first
        shape = (*leading, *first.output_shapes[position])
        return DeviceArray.empty(self._device, first.output_dtypes[position], shape)


def _outline(bound: BoundPlan) -> object:
    return bound.output_shapes, bound.fresh_outputs


def _copy(
    queue: cl.CommandQueue,
    source: Allocation,
    item: int,
    target: Allocation,
    slot: int,
    size: int,
) -> None:
    """Copy the `item`-th piece of `size` bytes to the `slot`-th place."""
    if size:
        buffers = target.buffer, source.buffer
        cl.enqueue_copy(
            queue, *buffers, src_offset=item * size, dst_offset=slot * size, byte_count=size
        )
