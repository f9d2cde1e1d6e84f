"""The two tables that the family modules fill, and what their entries build with.

A reader takes a node's record and its operands, and returns values of our ops. A writer takes one
of our ops and its operands, and returns `native` nodes, simpler ops of ours, or a mix; whatever
is not yet native is written in turn. If it returns None, the op's decomposition is written.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from workbench.formats.ngraph.elements import dtype_name
from workbench.ir import Call, Dim, DType, Op, TensorType, UnsupportedError, Value, postorder

Entry = TypeVar("Entry", bound=Callable[..., Any])

READERS: dict[str, Callable[..., Value | Sequence[Value]]] = {}
WRITERS: dict[type[Op], Callable[..., Value | Sequence[Value] | None]] = {}

NEEDS_FIXED_SHAPES = "nGraph needs fixed shapes here, so load the model with `shapes`"


def reads(*names: str) -> Callable[[Entry], Entry]:
    def register(reader: Entry) -> Entry:
        READERS.update(dict.fromkeys(names, reader))
        return reader

    return register


def writes(*ops: type[Op]) -> Callable[[Entry], Entry]:
    def register(writer: Entry) -> Entry:
        WRITERS.update(dict.fromkeys(ops, writer))
        return writer

    return register


class Native(Op, abstract=True):
    """A node as the file has it. It exists only while a graph is being written."""

    name: str
    keys: dict[str, Any]

    @property
    def label(self) -> str:
        return self.name


def native_call(
    name: str, operands: Sequence[Value], types: Iterable[TensorType], /, **keys: Any
) -> Call:
    spelt = {key: dtype_name(v) if isinstance(v, DType) else v for key, v in keys.items()}
    return Call(Native(name, spelt), tuple(operands), tuple(t.plain() for t in types))


def native(name: str, operands: Sequence[Value], type: TensorType, /, **keys: Any) -> Value:
    return native_call(name, operands, [type], **keys).output


def result_type(op: Op, *operands: Value) -> TensorType:
    return op(*operands).type


def refuse_unless(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


def fixed(extents: Iterable[Dim | None]) -> list[int]:
    """Extents or amounts as a file must state them."""
    listed: list[Any] = list(extents)
    for extent in listed:
        refuse_unless(extent is not None, "one of its extents is known only at run time")
        refuse_unless(isinstance(extent, int), f"{NEEDS_FIXED_SHAPES} (an extent is {extent})")
    return listed


def known_array(x: Value) -> np.ndarray | None:
    """The data of a constant, or of a small integer tensor that inference has worked out."""
    if x.is_constant:
        return x.array
    if x.type.integers is None:
        return None
    return np.array(x.type.integers, x.dtype.numpy).reshape(x.type.static_shape)


def name_new_calls(outputs: Sequence[Value], name: str) -> None:
    """Of the unnamed calls behind `outputs`, the last gets `name` and the others names under it."""

    def unnamed(values: Iterable[Value]) -> list[Call]:
        return [x.call for x in values if not x.name]

    calls = list(postorder(unnamed(outputs), lambda call: unnamed(call.inputs)))
    for call in calls:
        call.name = name if call is calls[-1] else f"{name}/{call.op.label}"
