"""Counted loops, such as those of recurrent layers, queued whole with no wait between turns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.device_tensor import DeviceArray
from workbench.backends.opencl.execute.runner import DeviceRunner
from workbench.ir import DType, Ref
from workbench.ops.control import Loop
from workbench.runtime.stages import PlacedGraph

_TURNS_BETWEEN_WAITS = 256  # keeps the queue short, and lets an interrupt or a fault through


def run_counted_loop(
    op: Loop, body: PlacedGraph, operands: Sequence[DeviceArray], device: Device
) -> list[DeviceArray] | None:
    """The loop's outputs, or None if the host must look at each turn before the next."""
    runner = _only_runner(body)
    turns, is_entered = (np.asarray(x).item() for x in operands[:2])
    if runner is None or turns <= 0 or not is_entered:
        return None
    [stage], parameters = body.stages, [Ref(node.id) for node in body.graph.parameters]
    index = DeviceArray.empty(device, DType.i64, ())
    arguments = [index, DeviceArray.of(device, np.array(True)), *operands[2:]]
    values = dict(zip(parameters, arguments, strict=True))
    if any(array.reserve for array in operands[2 : 2 + op.carried]):  # later turns get dense ones
        return None
    bound = runner.bound_plan([values[ref] for ref in stage.inputs])
    shapes = dict(zip(stage.outputs, bound.output_shapes, strict=True))
    dtypes = dict(zip(stage.outputs, bound.output_dtypes, strict=True))
    on_host = {stage.outputs[position] for position in bound.host_outputs}
    results = [node.inputs[0] for node in body.graph.results[1:]]
    carried = dict(zip(parameters[2:], results[: op.carried], strict=False))
    if any(ref not in shapes or ref in on_host for ref in results):
        return None
    if any(values[before].shape != shapes[after] for before, after in carried.items()):
        return None

    def new_outputs(*leading: int, refs: Sequence[Ref] = stage.outputs) -> dict[Ref, DeviceArray]:
        return {r: DeviceArray.empty(device, dtypes[r], (*leading, *shapes[r])) for r in refs}

    # Each turn writes the set of outputs that the turn before it did not.
    alternates = new_outputs(), new_outputs()
    stacks = new_outputs(turns, refs=results[op.carried :])
    queue = device.session.queue
    for first in range(0, turns, _TURNS_BETWEEN_WAITS):
        numbers = np.arange(first, min(first + _TURNS_BETWEEN_WAITS, turns), dtype=np.int64)
        indices = DeviceArray.of(device, numbers)
        with bound.waiting(queue):
            for turn in numbers.tolist():
                outputs = alternates[turn % 2]
                _copy(queue, indices, turn - first, index, 0, index.nbytes)
                arrays = [*map(values.__getitem__, stage.inputs), *outputs.values()]
                bound.launch([array.allocation for array in arrays], queue)
                for ref, stack in stacks.items():
                    _copy(queue, outputs[ref], 0, stack, turn, outputs[ref].nbytes)
                values |= {before: outputs[after] for before, after in carried.items()}
    return [*(values[ref] for ref in carried), *(stacks[ref] for ref in results[op.carried :])]


def _only_runner(body: PlacedGraph) -> DeviceRunner | None:
    """The body's runner, if it is a single device stage that cannot end the loop early."""
    graph = body.graph
    condition = graph.results[0].inputs[0]
    goes_on = condition == Ref(graph.parameters[1].id) or graph.type_of(condition).integers == (1,)
    if not goes_on or len(body.stages) != 1 or body.stages[0].place is None:
        return None
    [runner] = body.runners
    return runner if isinstance(runner, DeviceRunner) and runner.plans_by_shape_alone else None


def _copy(
    queue: cl.CommandQueue,
    source: DeviceArray,
    item: int,
    target: DeviceArray,
    slot: int,
    size: int,
) -> None:
    """Copy the `item`-th piece of `size` bytes to the `slot`-th place."""
    if size:
        buffers = target.allocation.buffer, source.allocation.buffer
        cl.enqueue_copy(
            queue, *buffers, src_offset=item * size, dst_offset=slot * size, byte_count=size
        )
