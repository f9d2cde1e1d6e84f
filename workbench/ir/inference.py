"""Type inference for one op: the checks and the content tracking that all ops share."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from workbench.common.errors import GraphError, UnknownRank, WorkbenchError, require
from workbench.common.wording import plural
from workbench.ir import dims
from workbench.ir.dims import Dim, SymbolicDim
from workbench.ir.dtypes import DType
from workbench.ir.evaluation import evaluate_op
from workbench.ir.limits import MAX_RANK, check_elements
from workbench.ir.op import Op, Types
from workbench.ir.terminals import Constant, Parameter, Terminal
from workbench.ir.types import TensorType

_LONGEST_DIM_TEXT = 400  # past this, a formula proves nothing and only costs time


def infer_types(
    op: Op, inputs: Types, name: str = "", *, contents: bool = True
) -> tuple[TensorType, ...]:
    """The output types of `op`, or a GraphError that names the node and its input types.

    Without `contents`, it does not work out what small integer outputs hold.
    """
    try:
        return _infer(op, [t.with_layout(None) for t in inputs], contents)
    except GraphError as error:
        subject = f"{op.label} node {name!r}" if name else op.label
        operands = ", ".join(map(repr, inputs))
        complaint = f"cannot take ({operands})" if inputs else "is not valid"
        raise GraphError(f"{subject} {complaint}: {error}") from None


def operand_counts(op: type[Op]) -> tuple[int, int | None]:
    """The fewest and the most operands that an op takes; None if there is no most."""
    return _operand_counts(getattr(op, "decompose", op.infer))


def sharpened(known: Types, inferred: Types) -> tuple[TensorType, ...]:
    """Newly inferred types, keeping what was known wherever inference could not tell."""
    result = []
    for old, new in zip(known, inferred, strict=True):
        shape = old.dims if new.dims is None else new.dims
        if old.dims is not None and new.dims is not None and len(old.dims) == len(new.dims):
            pairs = zip(old.dims, new.dims, strict=True)
            shape = tuple(was if _is_unnamed(now) else now for was, now in pairs)
        dtype = old.dtype if new.dtype is DType.unknown else new.dtype
        content = old.content if new.content is None and shape == old.dims else new.content
        result.append(TensorType(dtype, shape, content, new.layout or old.layout))
    return tuple(result)


def _is_unnamed(dim: Dim) -> bool:
    return isinstance(dim, SymbolicDim) and any(map(dims.is_provisional, dim.symbols))


@cache
def _operand_counts(method: Any) -> tuple[int, int | None]:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    positional = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    return sum(p.default is p.empty for p in positional), None if variadic else len(positional)


def _infer(op: Op, inputs: Types, contents: bool) -> tuple[TensorType, ...]:
    fewest, most = operand_counts(type(op))
    if len(inputs) < fewest or (most is not None and len(inputs) > most):
        span = f"{fewest} to {most}" if most else f"{fewest} or more"
        wanted = plural(fewest, "operand") if fewest == most else f"{span} operands"
        raise GraphError(f"it takes {wanted}, not {len(inputs)}")
    try:
        inferred = op.infer(*inputs)
    except UnknownRank:
        return tuple(TensorType(dtype, None) for dtype in op.output_dtypes(*inputs))
    outputs = tuple(map(_checked, inferred if isinstance(inferred, list | tuple) else [inferred]))
    if isinstance(op, Parameter | Constant):
        check_elements(outputs[0].dims or ())
    if not contents or isinstance(op, Terminal) or not any(t.can_carry_content for t in outputs):
        return outputs
    return _with_content(op, inputs, outputs)


def _checked(output: object) -> TensorType:
    if not isinstance(output, TensorType):
        raise GraphError(f"`infer` gave {output!r:.40}, not a type such as `x.with_shape(...)`")
    shape = output.dims or ()
    require(len(shape) <= MAX_RANK, f"rank {len(shape)} is over the limit of {MAX_RANK}")
    if all(type(dim) is int and dim >= 0 for dim in shape):
        return output
    tidy = tuple(map(_tidy, shape))
    return TensorType(output.dtype, tidy, output.content, output.layout)


def _tidy(dim: Dim) -> Dim:
    if isinstance(dim, SymbolicDim):
        return dim if len(repr(dim)) <= _LONGEST_DIM_TEXT else dims.unknown_dim()
    require(dim >= 0, f"an extent of the result would be {dim}")
    return _integer(dim)


def _integer(number: Any) -> int:
    """A NumPy number or a boolean, as an int. A size that a backend is tracing stays itself."""
    return number if isinstance(number, int) and type(number) is not bool else int(number)


def _with_content(op: Op, inputs: Types, outputs: tuple[TensorType, ...]) -> tuple[TensorType, ...]:
    if op.effectful or op.bodies or any(t.content is not None for t in outputs):
        return outputs
    if not all(t.can_carry_content for t in (*inputs, *outputs)):
        return outputs
    try:
        if op.can_evaluate and all(map(_is_all_known, inputs)):
            arrays = [_content_array(t).astype(t.dtype.widened.numpy) for t in inputs]
            contents = evaluate_op(op, arrays, [t.dtype for t in outputs])
        else:
            contents = op.infer_content(*map(_content_array, inputs))
    except WorkbenchError:  # a division by zero, say, which is for the run to report
        return outputs
    if contents is None:
        return outputs
    parts = contents if isinstance(contents, tuple | list) else (contents,)
    flat = ([part] if isinstance(part, int) else np.ravel(part) for part in parts)
    return tuple(_holding(t, items) for t, items in zip(outputs, flat, strict=True))


def _is_all_known(of: TensorType) -> bool:
    return of.content is not None and all(type(item) in (int, bool) for item in of.content)


def _content_array(of: TensorType) -> np.ndarray:
    if of.content:
        return np.fromiter(of.content, object).reshape(of.static_shape)
    return np.full(of.static_shape, None, object)


def _holding(output: TensorType, items: Sequence[Any] | np.ndarray) -> TensorType:
    low, high = output.dtype.limits

    def kept(item: Any) -> Dim | None:
        if isinstance(item, SymbolicDim):  # in a narrow type, an extent might wrap
            return (
                item if output.dtype.bits >= 32 and len(repr(item)) <= _LONGEST_DIM_TEXT else None
            )
        return _integer(item) if item is not None and low <= _integer(item) <= high else None

    content = tuple(map(kept, items))
    return (
        output
        if content and all(item is None for item in content)
        else output.with_content(content)
    )
