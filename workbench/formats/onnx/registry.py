"""Where readers and writers are listed, and what they share.

A reader takes a node's inputs by position and its attributes by name, with the defaults of the
node's opset filled in. What is an attribute in one opset and an input in another thus arrives in
one parameter. A node with an attribute that its reader does not name is never misread: it stays
opaque.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import defs

from workbench.cache.installation import stop_caching
from workbench.formats.onnx.read.opsets import is_newer_than_its_reader
from workbench.ir import Call, Dim, Op, Parameter, Value, constant, evaluate_op, postorder
from workbench.ops.foreign import NotKnownYet

NEWEST_OPSET = defs.onnx_opset_version()

Function = TypeVar("Function", bound=Callable[..., Any])
Ints = Value | Sequence[int]  # an input in some opsets, an attribute in others


class NodeInfo(NamedTuple):
    """What a reader gets if it has a parameter called `node`."""

    opset: int
    outputs: int
    attributes: Mapping[str, Any]
    inputs: Sequence[Any] = ()


class Reader(NamedTuple):
    function: Callable[..., Any]
    since: int
    whole: Callable[[NodeInfo], object]
    signature: inspect.Signature


class Unreadable(Exception):
    """A reader cannot express this form of its op. Its function body may; else it is opaque."""


READERS: dict[tuple[str, str], list[Reader]] = {}
WRITERS: dict[type[Op], Callable[..., Any]] = {}


def reads(
    *op_types: str,
    since: int = 1,
    domain: str = "",
    whole: bool | Callable[[NodeInfo], object] = False,
) -> Callable[[Function], Function]:
    """Register a reader. With `whole`, the node stays one `Composite`, which the reader expands.

    `whole` can also be a test on the node.
    """

    def register(function: Function) -> Function:
        test = whole if callable(whole) else lambda _: whole
        reader = Reader(function, since, test, inspect.signature(function))
        for op_type in op_types:
            READERS.setdefault((domain, op_type), []).append(reader)
        find_reader.cache_clear()
        if not function.__module__.startswith("workbench."):
            stop_caching(f"{function.__name__} is registered as a reader of ONNX ops")
        return function

    return register


def writes(*classes: type[Op]) -> Callable[[Function], Function]:
    """Register a writer: it takes the `Lowering`, the op, and one value for each operand.

    It returns ONNX outputs, values built from simpler ops, or None to have a fused op decomposed.
    """

    def register(function: Function) -> Function:
        WRITERS.update(dict.fromkeys(classes, function))
        return function

    return register


@cache
def find_reader(domain: str, op_type: str, opset: int) -> Reader | None:
    if is_newer_than_its_reader(find_schema(domain, op_type, opset)):
        return None
    fitting = [reader for reader in READERS.get((domain, op_type), ()) if reader.since <= opset]
    return max(fitting, key=lambda reader: reader.since, default=None)


@cache
def find_schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def is_same_version(op_type: str, first: int, second: int) -> bool:
    """Whether two opsets have one definition of this standard op, or both have none."""
    old, new = (find_schema("", op_type, opset) for opset in (first, second))
    return (old and old.since_version) == (new and new.since_version)


def known(item: Any) -> np.ndarray:
    """The data of an attribute, or of an input that constants and fixed shapes determine.

    For any other input this raises NotKnownYet, and the node is read again when the graph runs.
    """
    if not isinstance(item, Value):
        return np.asarray(item)

    def sources(call: Call) -> list[Call]:
        if isinstance(call.op, Parameter) or call.op.effectful or not call.op.can_evaluate:
            raise NotKnownYet(call.outputs[0])
        return [x.call for x in call.inputs if x.type.integers is None]

    def data(value: Value) -> np.ndarray:
        if value.type.integers is None:
            return computed[value.call][value.index]
        return np.array(value.type.integers, value.dtype.numpy).reshape(value.type.static_shape)

    computed: dict[Call, list[np.ndarray]] = {}
    if item.type.integers is None:
        for call in list(postorder([item.call], sources)):
            inputs = [data(x) for x in call.inputs]
            computed[call] = evaluate_op(call.op, inputs, [t.dtype for t in call.types])
    return data(item)


def integers(item: Any) -> tuple[int, ...]:
    if isinstance(item, Value) and item.type.integers is not None:
        return item.type.integers
    return item if isinstance(item, tuple) else tuple(map(int, known(item).flat))


def number(item: Any) -> Any:
    return known(item).item()


def fixed(extents: Sequence[Dim]) -> tuple[int, ...]:
    """Like `known`, for a reader that cannot work with symbolic extents."""
    numbers = tuple(extent for extent in extents if isinstance(extent, int))
    if len(numbers) < len(extents):
        raise NotKnownYet
    return numbers


def operand(item: Any, dtype: Any = "i64") -> Value:
    """An input as it is, or an attribute as a constant."""
    return item if isinstance(item, Value) else constant(item, dtype)


def is_given(x: Any) -> bool:
    """Exporters leave an optional input out by giving a tensor of no elements, too."""
    return x is not None and not (isinstance(x, Value) and x.type.dims == (0,))


def present(*items: Any) -> list[Any]:
    return [item for item in items if item is not None]
