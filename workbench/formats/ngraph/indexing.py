"""Ops that take indices. Those that nGraph lacks become gathers or scatters of whole rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench import ops
from workbench.formats.ngraph.mapping import (
    READERS,
    fixed,
    known_array,
    native,
    native_call,
    reads,
    refuse_unless,
    result_type,
    writes,
)
from workbench.formats.ngraph.records import Record
from workbench.formats.ngraph.reductions import index_dtype
from workbench.ir import Dim, DType, Value, constant, dims, require
from workbench.ir.types import normalize_axis
from workbench.ops.arrangement import positions
from workbench.ops.operands import reshaped


def _from_start(indices: Value, extent: Dim) -> Value:
    """i64 indices, none of them negative: version 0.22 does not count from the end."""
    array, wide = known_array(indices), ops.convert(indices, "i64")
    if indices.dtype.kind == "unsigned" or (array is not None and (array >= 0).all()):
        return wide
    (length,) = fixed([extent])
    if array is not None:
        return constant(np.where(array < 0, array.astype(np.int64) + length, array), "i64")
    return wide + ops.convert(wide < 0, "i64") * length


def _rows(op: Any, x: Value, indices: Value) -> tuple[Value, Value]:
    """x with its indexed axes merged into the first, and the indices as indices into that."""
    if isinstance(op, ops.GatherElements | ops.ScatterElements):
        columns = [positions(indices, axis) for axis in range(x.rank)]
        columns[op.axis] = _from_start(indices, x.shape[op.axis])
    else:
        shared, (depth,) = getattr(op, "batch_axes", 0), fixed(indices.shape[-1:])
        refuse_unless(depth, "its index tuples are empty")
        columns = [positions(indices[..., 0], axis) for axis in range(shared)]
        columns += [_from_start(indices[..., i], x.shape[shared + i]) for i in range(depth)]
    extents, places = fixed(x.shape[: len(columns)]), columns[0]
    for extent, column in zip(extents[1:], columns[1:], strict=True):
        places = places * extent + column
    return reshaped(x, (dims.product(extents), *x.shape[len(columns) :])), places


@writes(ops.Gather)
def _write_gather(op: ops.Gather, x: Value, indices: Value) -> Value:
    output, axis = result_type(op, x, indices), normalize_axis(op.axis, x.rank)
    return native("Gather", [x, _from_start(indices, x.shape[axis])], output, axis=axis)


@writes(ops.GatherElements, ops.GatherND)
def _write_gather_by_rows(op: Any, x: Value, indices: Value) -> Value:
    return native("Gather", _rows(op, x, indices), result_type(op, x, indices), axis=0)


@writes(ops.ScatterElements, ops.ScatterND)
def _write_scatter(op: Any, x: Value, indices: Value, updates: Value) -> Value:
    refuse_unless(op.reduction in ("add", "none"), f"nGraph cannot scatter by {op.reduction!r}")
    rows, places = _rows(op, x, indices)
    places = reshaped(places, (places.type.size,))
    updates = reshaped(updates, (*places.shape, *rows.shape[1:]))

    def added(base: Value, amounts: Value) -> Value:
        return native("ScatterAdd", [base, places, amounts], base.type)

    if op.reduction == "add":
        return reshaped(added(rows, updates), x.shape)
    # Nothing overwrites in nGraph. The sum of the updates at a place is the update if it is alone.
    zeros, ones = ops.full_like(rows, 0), ops.full_like(updates, 1)
    is_hit = added(ops.convert(zeros, "i32"), ops.convert(ones, "i32")) > 0
    return reshaped(ops.select(is_hit, added(zeros, updates), rows), x.shape)


@reads("OneHot")
def _read_one_hot(node: Record, indices: Value) -> Value:
    shape, axis = node.integers("shape"), node.integer("one_hot_axis")
    require(axis < len(shape), f"the shape {list(shape)} has no axis {axis}")
    places = ops.convert(indices, "i64")
    # Ours counts a negative index from the end; to nGraph it is out of range.
    marked = ops.one_hot(ops.select(places < 0, shape[axis], places), shape[axis], axis, "i64")
    require(marked.type.is_compatible(marked.type.with_shape(shape)), f"it gives {marked.type}")
    return ops.convert(marked, indices.dtype)


@reads("TopK")
def _read_top_k(node: Record, x: Value, k: Value | None = None) -> list[Value]:
    axis = normalize_axis(node.integer("top_k_axis"), x.rank)
    count = ops.shape_tensor([node.integer("k") or x.shape[axis]], x)
    values, indices = ops.top_k(x, count, axis, node.flag("compute_max"))
    return [ops.convert(indices, index_dtype(node)), values]


@writes(ops.TopK)
def _write_top_k(op: ops.TopK, x: Value, k: Value) -> list[Value]:
    (count,), types = fixed(k.type.entries), op.apply(x, k).types
    keys = {"top_k_axis": normalize_axis(op.axis, x.rank), "k": count, "compute_max": op.largest}
    operands = [x, constant([count], "i64")]
    call = native_call("TopK", operands, types[::-1], index_element_type=DType.i64, **keys)
    return list(call.outputs[::-1])


@reads("ReverseSequence")
def _read_reverse_sequence(node: Record, x: Value, lengths: Value) -> Value:
    axes = node.integer("batch_axis"), node.integer("sequence_axis")
    return ops.reverse_sequence(x, lengths, *axes)


@writes(ops.ReverseSequence)
def _write_reverse_sequence(op: ops.ReverseSequence, x: Value, lengths: Value) -> Value:
    batch, time = (normalize_axis(axis, x.rank) for axis in (op.batch_axis, op.time_axis))
    operands = [x, ops.convert(lengths, "i32")]
    return native("ReverseSequence", operands, x.type, batch_axis=batch, sequence_axis=time)


READERS.update(
    EmbeddingLookup=lambda node, indices, weights: ops.embedding_lookup(indices, weights),
    Gather=lambda node, x, indices: ops.gather(x, indices, node.integer("axis")),
    GatherND=lambda node, x, indices: ops.gather_nd(x, indices),
    ScatterAdd=lambda node, x, indices, updates: ops.scatter_add(x, indices, updates),
    ScatterNDAdd=lambda node, x, indices, updates: ops.scatter_nd_add(x, indices, updates),
)
