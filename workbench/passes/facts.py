"""What rules ask about values. Each answer is proved, or else it is None or False."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import Constant, Op, Terminal, Value

_F32 = np.finfo(np.float32)


def is_pure(op: Op) -> bool:
    """Whether we know what the op computes, and it does nothing else."""
    if op.effectful or op.keep_alive or not op.can_evaluate:
        return False
    inner = (node.op for body in op.bodies.values() for node in body.order)
    return all(isinstance(each, Terminal) or is_pure(each) for each in inner)


def uniform(x: Value | None) -> Any:
    """The number that fills a constant, if one does."""
    if x is None or not isinstance(x.op, Constant):
        return None
    data = x.array
    if data.size == 0 or (data.size > 1 and data.flat[0] != data.flat[-1]):
        return None
    if data.size > 1:
        bits = data.view(f"u{data.itemsize}")
        if not (bits == bits.flat[0]).all():
            return None
    return data.flat[:1].astype(x.dtype.widened.numpy).item()


def scalar(x: Value | None) -> Any:
    """The number in a constant of one element."""
    return uniform(x) if x is not None and x.is_constant and x.type.size == 1 else None


def as_scaling(x: Value) -> tuple[float, Value] | None:
    """The number and the value that `x` is the product of."""
    if isinstance(x.op, ops.Multiply | ops.Divide):
        a, b = x.inputs
        if isinstance(x.op, ops.Divide):
            return (1 / scalar(b), a) if scalar(b) else None
        for number, other in ((scalar(a), b), (scalar(b), a)):
            if number is not None:
                return number, other
    return None


def is_close(number: float, wanted: float, like: Value) -> bool:
    """Whether `number` is `wanted` but for rounding to the element type of `like`."""
    return math.isclose(number, wanted, rel_tol=2 * float(like.dtype.finfo.eps))


def is_normal_f32(number: float) -> bool:
    """Whether f32 holds `number` to its full precision, as an op's attribute must be held."""
    return float(_F32.smallest_normal) <= abs(number) <= float(_F32.max)


def same_shape(a: Value, b: Value) -> bool:
    return a.type.dims is not None and a.type.dims == b.type.dims


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Counted from the front, and sorted."""
    return tuple(sorted(axis % rank for axis in axes))


def only_user(x: Value) -> Value | None:
    """The first output of the one node that reads `x`."""
    return Value(x.users[0]) if x.user_count == 1 else None
