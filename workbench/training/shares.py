"""How much each rank's loss counts toward that of the whole batch.

A mean counts by the number of terms in it, whichever axis the batch lies on and however many of
its labels are padding.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from workbench import ops
from workbench.ir import DType, Parameter, Value, constant, postorder
from workbench.ops.batch_mean import batch_mean

_LINEAR = ops.Add | ops.Subtract | ops.Negative | ops.Convert | ops.Reshape | ops.Squeeze


def batch_size(inputs: Sequence[Value]) -> Value:
    """A number in proportion to the samples: the size of an input, at best of one that may vary."""
    shaped = [x for x in inputs if x.type.dims]
    chosen = next((x for x in shaped if not x.type.is_static), shaped[0] if shaped else None)
    return constant(1) if chosen is None else _size(chosen)


def balanced(loss: Value, weights: Collection[Value], samples: Value) -> tuple[Value, Value]:
    """A loss and a count, by which its mean over the ranks is `loss` on the whole batch.

    If the loss adds up means with different counts, each is scaled by its rank's share.
    """
    counts = {term: _count(term, weights, samples) for term in _terms(loss)}
    if len(counts) < 2:
        return loss, next(iter(counts.values()), samples)
    total = ops.convert(samples, DType.f32)

    def rebuilt(value: Value) -> Value:
        if value not in counts:
            return value.op(*map(rebuilt, value.inputs)) if _varies(value) else value
        if counts[value] is samples:
            return value
        own = ops.convert(counts[value], DType.f32) / total
        share = ops.select(own > 0, own / batch_mean(own, samples), 0)
        return value * ops.convert(share, value.dtype)

    return rebuilt(loss), samples


def _terms(value: Value) -> Iterator[Value]:
    """The parts of a weighted sum that depend on the batch; a weight decay is none."""
    if not _varies(value):
        return
    is_scaled = isinstance(value.op, ops.Multiply | ops.Divide) and not _varies(value.inputs[1])
    is_scaled |= isinstance(value.op, ops.Multiply) and not _varies(value.inputs[0])
    if isinstance(value.op, _LINEAR) or is_scaled:
        for x in value.inputs:
            yield from _terms(x)
    else:
        yield value


def _count(term: Value, weights: Collection[Value], samples: Value) -> Value:
    """The divisor, if `term` is a mean."""
    if isinstance(term.op, ops.Composite):  # such as ONNX's SoftmaxCrossEntropyLoss
        inner = list(_terms(term.op.decomposed(term.inputs)[term.index]))
        return _count(inner[0], weights, samples) if len(inner) == 1 else samples
    if isinstance(term.op, ops.Mean):
        while isinstance(term.op, ops.Mean):
            (term,) = term.inputs
        return samples if term.type.dims is None or term.type.is_static else _size(term)
    if isinstance(term.op, ops.Divide) and term.type.dims == ():
        total, count = term.inputs
        is_sum = all(isinstance(x.op, ops.Sum) for x in _terms(total))
        if is_sum and set(weights).isdisjoint(postorder([count], _read_values)):
            # A floor under the count only keeps a rank with nothing to count from dividing by 0.
            is_floored = isinstance(count.op, ops.Maximum) and count.inputs[1].is_constant
            return count.inputs[0] if is_floored else count
    return samples


def _read_values(value: Value) -> Sequence[Value]:
    return () if value.op.reads_shapes_only else value.inputs


def _varies(value: Value) -> bool:
    return any(isinstance(x.op, Parameter) for x in postorder([value], lambda x: x.inputs))


def _size(x: Value) -> Value:
    return ops.shape_tensor([x.type.size], x, shape=())
