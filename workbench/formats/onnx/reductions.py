"""Reductions."""

from __future__ import annotations

from collections.abc import Callable

from workbench import ops
from workbench.formats.onnx.registry import Ints, integers, reads
from workbench.ir import Value

REDUCTIONS: dict[str, type[ops.Reduction]] = {
    "ReduceSum": ops.Sum,
    "ReduceMean": ops.Mean,
    "ReduceProd": ops.Product,
    "ReduceMax": ops.Max,
    "ReduceMin": ops.Min,
}


def _reader(reduce: Callable[[Value, tuple[int, ...], bool], Value]) -> Callable[..., Value]:
    def read(
        x: Value, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Value:
        is_empty = axes is None or (isinstance(axes, Value) and axes.type.dims == (0,))
        listed = () if is_empty else integers(axes)
        if not listed and not noop_with_empty_axes:
            listed = tuple(range(x.rank))
        return reduce(x, listed, bool(keepdims))

    return read


def _plain(kind: type[ops.Reduction]) -> Callable[..., Value]:
    return _reader(lambda x, axes, keep: kind(axes, keep)(x))


for _name, _kind in REDUCTIONS.items():
    reads(_name)(_plain(_kind))


@reads("GlobalAveragePool")
def read_global_average_pool(x: Value) -> Value:
    return ops.mean(x, range(2, x.rank), keepdims=True)


@reads("GlobalMaxPool")
def read_global_max_pool(x: Value) -> Value:
    return ops.max(x, range(2, x.rank), keepdims=True)


@reads("ArgMax")
def read_arg_max(x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
    return ops.ArgMax(axis, bool(keepdims), bool(select_last_index))(x)


@reads("ArgMin")
def read_arg_min(x: Value, *, axis: int, keepdims: int, select_last_index: int = 0) -> Value:
    return ops.ArgMin(axis, bool(keepdims), bool(select_last_index))(x)
