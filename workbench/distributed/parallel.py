"""The pass that makes a training step data-parallel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from workbench import ops
from workbench.ir import Call, InputError, Module, Node, Ref, Value
from workbench.ops.batch_mean import BatchMean
from workbench.rewrite import Pass


class DataParallel(Pass):
    """Averages each `BatchMean` over all ranks, in messages of up to `message_bytes`."""

    name = "data_parallel"
    description = "Averages the gradients over all ranks, in a few large messages."

    def __init__(self, message_bytes: int = 32 * 2**20) -> None:
        if message_bytes < 1:
            raise InputError(f"`message_bytes` must be positive; got {message_bytes}.")
        self.message_bytes = message_bytes

    def skip_reason(self, module: Module) -> str | None:
        return None if _marks(module) else "the graph has no BatchMean, so it is no training step"

    def run(self, module: Module) -> None:
        previous: list[Call] = []
        for group in list(self._messages(module)):
            sentence = f"One message averages {len(group)} values over all ranks."
            with module.edit("average_over_ranks", sentence) as edit:
                marks = [module.value(Ref(node.id)) for node in group]
                total, averages = _averaged(marks, previous)
                for mark, average in zip(marks, averages, strict=True):
                    edit.replace(mark, average)
                previous = [module.call(edit.add(total).id)]

    def _messages(self, module: Module) -> Iterator[list[Node]]:
        """The marks, grouped. One that needs an earlier mark's average cannot travel with it."""
        group: list[Node] = []
        downstream: set[int] = set()
        size = 0
        for node in module.order:
            needs_group = any(ref.node in downstream for ref in node.edges)
            if isinstance(node.op, BatchMean):
                nbytes = node.type.nbytes if isinstance(node.type.nbytes, int) else 0
                is_full = size + nbytes > self.message_bytes
                if group and (needs_group or is_full or not _are_alike(node, group[0])):
                    yield group
                    group, downstream, size = [], set(), 0
                group.append(node)
                size += nbytes
            if needs_group or isinstance(node.op, BatchMean):
                downstream.add(node.id)
        yield group


def _marks(module: Module) -> list[Node]:
    return [node for node in module.nodes.values() if isinstance(node.op, BatchMean)]


def _are_alike(one: Node, other: Node) -> bool:
    return one.type.dtype is other.type.dtype and one.inputs[1] == other.inputs[1]


def _averaged(marks: Sequence[Value], after: Sequence[Call]) -> tuple[Value, list[Value]]:
    """Weighted by each rank's count, which travels along, so that shares may differ in size."""
    means = [mark.inputs[0] for mark in marks]
    wide = means[0].dtype.widened
    count = ops.convert(marks[0].inputs[1], wide)
    message = ops.concat([*(ops.convert(x, wide).reshape(-1) for x in means), [1.0]])
    # A rank with no samples has a mean of NaN, which must not count.
    total = ops.all_reduce(ops.select(count > 0, message * count, 0), after=after)
    sizes = ops.shape_tensor([x.type.size for x in means], *means)
    divisor = ops.select(total[-1:] > 0, total[-1:], 1)  # every label may be padding
    parts = ops.Split(0, len(means))(total[:-1] / divisor, sizes)
    pairs = zip(parts, means, strict=True)
    return total, [
        ops.convert(ops.reshape(p, ops.shape_tensor(x.shape, x)), x.dtype) for p, x in pairs
    ]
