"""Turning calls into ONNX nodes. A node is only written if an output turns out to need it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.formats.onnx.custom import (
    OUR_DOMAIN,
    USERS_DOMAIN,
    onnx_name,
    plain_attributes,
)
from workbench.formats.onnx.registry import WRITERS, find_schema
from workbench.formats.onnx.types import schema_name
from workbench.ir import (
    Call,
    Constant,
    DType,
    FusedOp,
    Graph,
    GraphError,
    Op,
    Parameter,
    Tensor,
    TensorType,
    Terminal,
    UnsupportedError,
    Value,
    constant,
    postorder,
)
from workbench.ops import convert

# These two stand for what is not a node in ONNX.
INPUT, INITIALIZER = "<input>", "<initializer>"


@dataclass(eq=False)
class Planned:
    """An ONNX node. `outputs` tells which of its outputs get names."""

    op_type: str
    inputs: Sequence[Wire | None] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: Sequence[bool] = (True,)
    domain: str = ""
    name: str = ""
    scope: str = ""
    home: Lowering | None = None
    types: Sequence[TensorType] = ()  # only where ONNX cannot infer them
    function: Function | None = None  # the one that this node calls
    captures: dict[str, Wire] = field(default_factory=dict)  # of subgraphs that we cannot read

    @property
    def wires(self) -> list[Wire]:
        return [Wire(self, index) for index, wanted in enumerate(self.outputs) if wanted]

    @property
    def needs(self) -> list[Planned]:
        bodies = (body for body in self.attributes.values() if isinstance(body, Body))
        direct = [wire.node for wire in (*self.inputs, *self.captures.values()) if wire]
        return direct + [node for body in bodies for node in body.borrowed]


class Wire(NamedTuple):
    node: Planned
    output: int = 0


class Body(NamedTuple):
    """A graph of planned nodes. `borrowed` are the nodes outside it that it reads."""

    name: str
    inputs: list[Planned]
    nodes: list[Planned]
    outputs: list[tuple[Wire, TensorType]]
    borrowed: list[Planned]


@dataclass(eq=False)
class Function:
    """A local function that does what `op` does."""

    op: Op
    body: Body


Written: TypeAlias = "Wire | Value | Sequence[Wire | Value] | None"


class NeedsOpset(Exception):
    def __init__(self, version: int, what: str) -> None:
        self.version, self.what = version, what


class _WrongType(Exception):
    def __init__(self, dtype: DType, allowed: frozenset[str]) -> None:
        self.dtype, self.allowed = dtype, allowed


@dataclass
class Target:
    """What the graphs of one saved model share."""

    opset: int
    opsets: dict[str, int]  # of the other domains
    custom_domains: dict[str, str]
    functions: dict[Any, Function] = field(default_factory=dict)


class Lowering:
    """Plans the nodes of one graph. Writers call `node`, and read `opset` and `result`."""

    def __init__(self, target: Target, outer: Lowering | None = None) -> None:
        self.target, self.opset = target, target.opset
        self.memo: dict[Any, Wire] = {}  # for writers that share nodes
        self._constants: dict[Tensor, Wire] = outer._constants if outer else {}
        self._lowered: dict[Call, Sequence[Wire]] = {}
        self._active: list[Call] = []
        self._unnamed: list[Planned] = []

    @property
    def result(self) -> TensorType:
        """The type of the first output of the call that is being written."""
        return self._active[-1].types[0]

    def require_opset(self, version: int) -> None:
        if self.opset < version:
            raise NeedsOpset(version, self._subject)

    def node(self, op_type: str, *inputs: Any, **attributes: Any) -> Wire:
        """An input is a value, a wire, None, or integers. Attributes that are None are left out."""
        return self.nodes(1, op_type, *inputs, **attributes)[0]

    def nodes(self, count: int, op_type: str, *inputs: Any, **attributes: Any) -> list[Wire]:
        """Like `node`, for an op with several outputs."""
        allowed = _input_types(op_type, self.opset)
        for place, x in enumerate(inputs):
            options = allowed[min(place, len(allowed) - 1)]
            is_typed = isinstance(x, Value) and x.dtype is not DType.unknown
            if is_typed and schema_name(x.dtype) not in options:
                raise _WrongType(x.dtype, options)
        stated = {name: value for name, value in attributes.items() if value is not None}
        return self.plan(Planned(op_type, self.wires(inputs), stated, (True,) * count))

    def plan(self, node: Planned) -> list[Wire]:
        node.home = self
        self._unnamed.append(node)
        return node.wires

    def wires(self, items: Sequence[Any]) -> list[Wire | None]:
        wires = [None if item is None else self.wire(item) for item in items]
        while wires and wires[-1] is None:
            wires.pop()
        return wires

    def wire(self, item: Any) -> Wire:
        if isinstance(item, Wire):
            return item
        value = item if isinstance(item, Value) else constant(np.array(item, np.int64))
        if value.call not in self._lowered:
            for call in postorder([value.call], self._waiting):
                self._lowered[call] = self._lower(call)
        return self._lowered[value.call][value.index]

    def function(self, build: Callable[..., Value | Sequence[Value]]) -> Written:
        """The call that is being written as a local function, whose body `build` makes."""
        call = self._active[-1]
        key = (call.op, *(x.type for x in call.inputs))
        if key not in self.target.functions:
            parameters = [Parameter(x.type)(name=f"input_{i}") for i, x in enumerate(call.inputs)]
            built = build(*parameters)
            graph = Graph(parameters, [built] if isinstance(built, Value) else built)
            if graph.op_counts().total() <= 1:
                return build(*call.inputs)
            body = Lowering(self.target).body(graph, [None] * len(parameters))
            self.target.functions[key] = Function(call.op, body)
        return self._call(call, OUR_DOMAIN, self.target.functions[key])

    def subgraph(self, graph: Graph, arguments: Sequence[Value | None]) -> Body:
        """A body whose parameters are the given outer values, or inputs of its own for None."""
        wires = [None if x is None else self.wire(x) for x in arguments]
        return Lowering(self.target, self).body(graph, wires)

    def body(self, graph: Graph, arguments: Sequence[Wire | None]) -> Body:
        """Plan a whole graph. Each output is a different output of one of its own nodes."""
        inputs = []
        for node, wire in zip(graph.parameters, arguments, strict=True):
            if wire is None:
                inputs.append(Planned(INPUT, name=node.name, types=node.types))
            self._lowered[graph.call(node.id)] = [wire or Wire(inputs[-1])]
        unused = []
        for node in graph.order:
            if not isinstance(node.op, Terminal):
                wire = self.wire(Value(graph.call(node.id)))
                unused += [] if graph.is_used(node) else [wire.node]
        outputs: dict[Wire, TensorType] = {}
        for result, value in zip(graph.results, graph.outputs, strict=True):
            wire = self.wire(value)
            if wire.node.home is not self or wire in outputs:
                wire = Wire(Planned("Identity", [wire], name=result.name, home=self))
            outputs[wire] = value.type
        roots = [wire.node for wire in outputs] + unused
        reached = list(postorder(roots, lambda node: node.needs if node.home is self else ()))
        own = [node for node in reached if node.home is self]
        borrowed = [node for node in reached if node.home is not self and node not in inputs]
        return Body(graph.name, inputs, own, list(outputs.items()), borrowed)

    @property
    def _subject(self) -> str:
        call = self._active[0]
        return f"The {call.op.label} node {call.name!r}"

    def _waiting(self, call: Call) -> list[Call]:
        return [x.call for x in call.inputs if x.call not in self._lowered]

    def _lower(self, call: Call) -> Sequence[Wire]:
        if isinstance(call.op, Constant):
            data = Planned(INITIALIZER, attributes={"value": call.op.tensor}, name=call.name)
            return [self._constants.setdefault(call.op.tensor, Wire(data))]
        self._active.append(call)
        try:
            written = self._write(call)
            items = [written] if isinstance(written, Wire | Value) else written or ()
            wires = [self.wire(item) for item in items]
        finally:
            self._active.pop()
        if not self._active:
            self._name(call, wires[0].node)
        return wires

    def _write(self, call: Call) -> Written:
        op, written = call.op, None
        try:
            if writer := WRITERS.get(type(op)):
                written = writer(self, op, *call.inputs)
            elif not op.is_built_in():
                written = self._write_users(call)
        except _WrongType as error:
            if not isinstance(op, FusedOp):
                return self._in_wider_type(call, error)
        if written is not None:
            return written
        if not isinstance(op, FusedOp):
            raise UnsupportedError(f"{self._subject} cannot be saved: ONNX has no {op.label}.")
        try:
            return op.decomposed(call.inputs) if op.bodies else self.function(op.decompose)
        except GraphError:  # the decomposition needs more than its operands' types
            return op.decomposed(call.inputs)

    def _write_users(self, call: Call) -> Written:
        """A node of its own type, unless it is a fused op that no file has named before."""
        domain = self.target.custom_domains.get(onnx_name(type(call.op)))
        if plain_attributes(call.op) is None or (domain is None and isinstance(call.op, FusedOp)):
            return None
        return self._call(call, USERS_DOMAIN if domain is None else domain, None)

    def _call(self, call: Call, domain: str, function: Function | None) -> list[Wire]:
        attributes, outputs = plain_attributes(call.op) or {}, [True] * len(call.types)
        node = Planned(
            onnx_name(type(call.op)), self.wires(call.inputs), attributes, outputs, domain
        )
        node.function, node.types = function, () if function else call.types
        return self.plan(node)

    def _in_wider_type(self, call: Call, error: _WrongType) -> Written:
        narrow = error.dtype
        wide = next((t for t in _wider(narrow) if schema_name(t) in error.allowed), None)
        if wide is None:
            raise UnsupportedError(
                f"{self._subject} cannot be saved: in opset {self.opset}, ONNX has no "
                f"{call.op.label} for {narrow}."
            )
        inputs = [convert(x, wide) if x.dtype is narrow else x for x in call.inputs]
        outputs = call.op.apply(*inputs).outputs
        return [convert(y, t.dtype) for y, t in zip(outputs, call.types, strict=True)]

    def _name(self, call: Call, main: Planned) -> None:
        for node in self._unnamed:
            node.name = call.name if node is main else f"{call.name}/{node.op_type}"
            node.scope = call.scope
        self._unnamed.clear()


def _wider(dtype: DType) -> list[DType]:
    """The types to compute in when ONNX's op does not take this one, best first."""
    if dtype.is_float:
        return [DType.f32] * (dtype.bits < 32)
    small = [DType.u8] * (dtype is DType.bool) + [DType.i32] * (dtype.bits < 32)
    return [*small, DType.i64, DType.f64]


@cache
def _input_types(op_type: str, opset: int) -> list[frozenset[str]]:
    schema = find_schema("", op_type, opset)
    assert schema is not None, f"opset {opset} has no {op_type}"
    return [frozenset(formal.types) for formal in schema.inputs]
