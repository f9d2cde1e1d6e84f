"""Turning calls into ONNX nodes. A node is only written if an output turns out to need it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from workbench import ops
from workbench.formats.onnx.attributes import default_attributes
from workbench.formats.onnx.ops.custom import OUR_DOMAIN, USERS_DOMAIN, onnx_name, plain_attributes
from workbench.formats.onnx.registry import NEWEST_OPSET, WRITERS, find_schema, is_same_version
from workbench.formats.onnx.types import schema_name
from workbench.formats.onnx.write.data import DataStore
from workbench.formats.onnx.write.kernels import has_kernel
from workbench.formats.onnx.write.older_opsets import CURRENT_FORMS, older_form
from workbench.formats.onnx.write.planned import INPUT, Body, NeedsOpset, Planned, Scope, Wire
from workbench.formats.onnx.write.quantized_layers import as_dequantized_layer
from workbench.formats.onnx.write.source_file import SourceFile
from workbench.formats.onnx.write.untouched import Untouched, find_untouched, source_of
from workbench.ir import (
    Call,
    Constant,
    DType,
    FusedOp,
    Graph,
    Shape,
    StoredCall,
    TensorType,
    Terminal,
    UnsupportedError,
    Value,
    constant,
    postorder,
)
from workbench.ir.locations import as_text, stated_locations
from workbench.ir.provenance import SourceNode, locations, source_nodes
from workbench.ops import Opaque, Select, convert
from workbench.passes.extents import StrictTypes

Written: TypeAlias = "Wire | Value | Sequence[Wire | Value] | None"


class _WrongType(Exception):
    """An op takes no input of this type; or, if it `is_legal`, ONNX Runtime's kernels do not."""

    def __init__(self, dtype: DType, takes: Callable[[DType], bool], is_legal: bool) -> None:
        self.dtype, self.takes, self.is_legal = dtype, takes, is_legal


@dataclass
class Target:
    """What the graphs of one saved model share."""

    opset: int
    opsets: dict[str, int]  # of the other domains
    file: SourceFile
    data: DataStore = field(init=False)

    def __post_init__(self) -> None:
        self.data = DataStore(self.file)

    def can_keep(self, source: SourceNode, is_call: bool) -> bool:
        """Whether a node of the source file means the same in the saved one."""
        if source.domain == OUR_DOMAIN:  # few engines read the functions of earlier releases
            return False
        if is_call:
            is_defined = (source.domain, source.op_type, source.overload) in self.file.functions
            return is_defined and self.opsets.get("", self.opset) == self.opset
        if source.domain:
            return self.opsets.setdefault(source.domain, source.opset) == source.opset
        return is_same_version(source.op_type, source.opset, self.opset)


class Lowering:
    """Plans the nodes of one graph. Writers call `node`, and read `opset` and `result`."""

    def __init__(self, target: Target, outer: Scope | None = None) -> None:
        self.target, self.opset, self.scope = target, target.opset, Scope(outer)
        self.memo: dict[Any, Wire] = {}  # for writers that share nodes
        self._lowered: dict[Call, Sequence[Wire | None]] = {}
        self._untouched: dict[Call, Untouched] = {}
        self._active: list[Call] = []
        self._unnamed: list[Planned] = []
        self._strict = StrictTypes()
        self._without_kernel: set[Call] = set()

    @property
    def result(self) -> TensorType:
        """The type of the first output of the call that is being written."""
        return self._active[-1].types[0]

    @property
    def source_nodes(self) -> list[SourceNode]:
        """The nodes of the source file behind the call that is being written."""
        origin = self._active[-1].origin
        return source_nodes([origin]) if origin else []

    def extents(self, x: Value | None = None) -> Shape | None:
        """The shape of x, or of the result, in symbols that are equal only if the extents must be.

        Engines do not check that two inputs' extents of one name are equal, so we cannot trust it.
        """
        return self._strict.of(x if x is not None else Value(self._active[-1])).dims

    def has(self, op_type: str, dtype: DType) -> bool:
        """Whether the opset has this op, and ONNX Runtime a kernel for data of this type."""
        schema = find_schema("", op_type, self.opset)
        is_legal = schema is not None and schema_name(dtype) in schema.inputs[0].types
        return is_legal and has_kernel(op_type, self.opset, 0, dtype)

    def require_opset(self, version: int) -> None:
        if self.opset < version:
            raise NeedsOpset(version, self._subject)

    def node(self, op_type: str, *inputs: Any, **attributes: Any) -> Wire:
        """An input is a value, a wire, None, or integers. Attributes that are None are left out."""
        return self.nodes(1, op_type, *inputs, **attributes)[0]

    def nodes(self, count: int, op_type: str, *inputs: Any, **attributes: Any) -> list[Wire]:
        """Like `node`, for an op with several outputs."""
        stated = {name: value for name, value in attributes.items() if value is not None}
        if self.opset < CURRENT_FORMS:
            return self.plain_node(*older_form(self, op_type, inputs, stated), count)
        return self.plain_node(op_type, inputs, stated, count)

    def plain_node(
        self, op_type: str, inputs: Sequence[Any], attributes: dict[str, Any], count: int = 1
    ) -> list[Wire]:
        """A node that is in the form of this opset already."""
        self.require_opset(_first_opset(op_type, self.opset))
        for place, x in enumerate(inputs):
            if isinstance(x, Value) and x.dtype is not DType.unknown:
                self._check_type(op_type, place, x.dtype)
        return self.plan(Planned(op_type, self.wires(inputs), attributes, (True,) * count))

    def plan(self, node: Planned) -> list[Wire]:
        node.home = self.scope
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
        self._reach(value.call)
        wire = self._lowered[value.call][value.index]
        assert wire is not None, f"{value} is an output that its source node lacks"
        return wire

    def subgraph(self, graph: Graph, arguments: Sequence[Value | None]) -> Body:
        """A body whose parameters are the given outer values, or inputs of its own for None."""
        wires = [None if x is None else self.wire(x) for x in arguments]
        return Lowering(self.target, self.scope).body(graph, wires)

    def body(self, graph: Graph, arguments: Sequence[Wire | None]) -> Body:
        """Plan a whole graph. Each output is a different output of one of its own nodes."""
        self._untouched = find_untouched(graph, self.target.can_keep)
        self._strict = StrictTypes(graph.parameters)
        inputs = []
        for node, wire in zip(graph.parameters, arguments, strict=True):
            if wire is None:
                inputs.append(Planned(INPUT, name=node.name))
                _note_values(graph.call(node.id), inputs[-1].wires)
            self._lowered[graph.call(node.id)] = [wire or Wire(inputs[-1])]
        roots = []
        for node in graph.order:
            is_kept = node.op.keep_alive or not graph.is_used(node)
            if is_kept and not isinstance(node.op, Terminal):
                self._reach(call := graph.call(node.id))
                roots += [wire.node for wire in self._lowered[call] if wire][:1]
        outputs: dict[Wire, TensorType] = {}
        for value in graph.outputs:
            wire = self.wire(value)
            if wire.node.home is not self.scope or wire in outputs:
                wire = Wire(Planned("Identity", [wire], home=self.scope))
            outputs[wire] = value.type
        roots[:0] = [wire.node for wire in outputs]
        reached = list(postorder(roots, lambda n: n.needs if n.home is self.scope else ()))
        own = [node for node in reached if node.home is self.scope]
        borrowed = [node for node in reached if node.home is not self.scope and node not in inputs]
        return Body(graph.name, self.scope, inputs, own, list(outputs.items()), borrowed)

    @property
    def _subject(self) -> str:
        call = self._active[0]
        return f"The {call.op.label} node {call.name!r}"

    def _reach(self, root: Call) -> None:
        if root not in self._lowered:
            for call in postorder([root], self._waiting):
                if call not in self._lowered:  # one source node may give several calls' outputs
                    self._lower(call)

    def _waiting(self, call: Call) -> list[Call]:
        kept = self._untouched.get(call)
        inputs = kept.bound.values() if kept else call.inputs
        return [x.call for x in inputs if x.call not in self._lowered]

    def _lower(self, call: Call) -> None:
        if isinstance(call.op, Constant):
            self._lowered[call] = [self.target.data.of_constant(call, self.scope)]
            return
        if call in self._untouched:
            self._keep(self._untouched[call])
            return
        # A writer may reach behind its operands, for a node of the graph that is not written yet.
        is_in_graph = isinstance(call, StoredCall)
        outer, self._unnamed = self._unnamed, [] if is_in_graph else self._unnamed
        self._active.append(call)
        try:
            wires = self._written(call)
        finally:
            self._active.pop()
        self._lowered[call] = wires
        if is_in_graph:
            self._name(call, wires)
            self._unnamed = outer

    def _keep(self, kept: Untouched) -> None:
        source = kept.source
        inputs = [
            self.target.data.of_input(*x, self.scope) if isinstance(x, tuple) else x
            for x in kept.inputs
        ]
        wires = self.wires(inputs)
        wires += [None] * (len(source.inputs) - len(wires))
        outputs = tuple(map(bool, source.outputs))
        node = Planned(source.op_type, wires, _attributes_of(source), outputs, source.domain)
        node.home, node.source, node.is_untouched = self.scope, source, True
        node.tensor_names = {wire.output: source.outputs[wire.output] for wire in node.wires}
        by_link = dict(zip(map(tuple, kept.expansion.results), node.wires, strict=True))
        for step, call in kept.roots.items():
            self._lowered[call] = [by_link.get((step, y.index)) for y in call.outputs]
            _note_values(call, self._lowered[call])
        first = next(iter(kept.roots.values()))
        is_renamed = len(kept.expansion.steps) == 1 and first.name != _read_name(source)
        node.name = first.name if is_renamed else source.name
        if not self.target.file.positions:  # else the file has whatever declarations it needs
            node.is_opaque = isinstance(first.op, Opaque) or not first.op.is_built_in()

    def _written(self, call: Call) -> list[Wire]:
        written = self._write(call)
        items = [written] if isinstance(written, Wire | Value) else written or ()
        return [self.wire(item) for item in items]

    def _write(self, call: Call) -> Written:
        op, written = call.op, None
        if (layer := as_dequantized_layer(call)) is not None:
            return layer
        try:
            if writer := WRITERS.get(type(op)):
                written = writer(self, op, *call.inputs)
            elif not op.is_built_in():
                written = self._write_users(call)
        except _WrongType as error:
            return self._in_another_type(call, error)
        if written is not None:
            return written
        if not isinstance(op, FusedOp):
            raise UnsupportedError(f"{self._subject} cannot be saved: ONNX has no {op.label}.")
        return op.decomposed(call.inputs)

    def _write_users(self, call: Call) -> Written:
        """A node of its own type, unless it is a fused op that no file has named before."""
        name, attributes = onnx_name(type(call.op)), plain_attributes(call.op)
        domain = self.target.file.notes.get("custom_domains", {}).get(name)
        if attributes is None or (domain is None and isinstance(call.op, FusedOp)):
            return None
        node = Planned(name, self.wires(call.inputs), attributes, [True] * len(call.types))
        node.domain, node.is_opaque = USERS_DOMAIN if domain is None else domain, True
        return self.plan(node)

    def _check_type(self, op_type: str, place: int, dtype: DType) -> None:
        def is_legal(dtype: DType, opset: int = self.opset) -> bool:
            formals = _input_types(op_type, opset)
            return schema_name(dtype) in formals[min(place, len(formals) - 1)]

        def runs(dtype: DType) -> bool:
            return is_legal(dtype) and has_kernel(op_type, self.opset, place, dtype)

        if runs(dtype) or (is_legal(dtype) and self._active[-1] in self._without_kernel):
            return
        if is_legal(dtype) or any(map(runs, _exactly_wider(dtype))):
            raise _WrongType(dtype, runs, is_legal(dtype))
        # A later opset that takes the type is better than a type that may lose digits.
        later = (n for n in range(self.opset + 1, CURRENT_FORMS + 1) if is_legal(dtype, n))
        self.require_opset(next(later, self.opset))
        raise _WrongType(dtype, is_legal, is_legal=False)

    def _in_another_type(self, call: Call, error: _WrongType) -> Written:
        op, narrow = call.op, error.dtype
        if isinstance(op, FusedOp) and not (error.is_legal and _is_no_better_in_parts(op)):
            return op.decomposed(call.inputs)
        candidates = _exactly_wider(narrow)
        if not error.is_legal and not narrow.is_float:
            candidates = [*candidates, DType.i64, DType.f64]
        wide = next(filter(error.takes, candidates), None)
        can_widen = not isinstance(op, FusedOp) and any(x.dtype is narrow for x in call.inputs)
        if wide is not None and can_widen:
            inputs = [convert(x, wide) if x.dtype is narrow else x for x in call.inputs]
            if isinstance(op, Select):
                inputs[0] = call.inputs[0]
            outputs = op.apply(*inputs).outputs
            return [convert(y, t.dtype) for y, t in zip(outputs, call.types, strict=True)]
        if error.is_legal:  # no other form has a kernel either, and other engines may run this one
            self._without_kernel.add(call)
            return self._write(call)
        raise UnsupportedError(
            f"{self._subject} cannot be saved: in opset {self.opset}, ONNX has no "
            f"{op.label} for {narrow}."
        )

    def _name(self, call: Call, wires: Sequence[Wire]) -> None:
        """The node behind the first output stands for the call. The others are its helpers."""
        source, main = source_of(call.origin), wires[0].node
        # Loading names such a node after its output, so a name would only add to the file.
        is_nameless = source is not None and not source.name and source.caller is None
        # A helper takes the name of a source node of its kind, which the rewrite has absorbed.
        origins = [call.origin] if call.origin and self._unnamed[1:] else []
        absorbed = [n for n in source_nodes(origins) if n.name and n.name != call.name]
        lines = locations([call.origin]) if call.origin else ()
        for node in self._unnamed:
            own = lines
            if node is main:
                node.name = "" if is_nameless else call.name
            elif like := next((n for n in absorbed if n.op_type == node.op_type), None):
                node.name, own = like.name, stated_locations(like.properties) or lines
                absorbed.remove(like)
            elif not is_nameless:
                node.name = f"{call.name}/{node.op_type}"
            if node is main:
                node.source = source
            if own != (stated_locations(node.source.properties) if node.source else ()):
                # A graph built by hand gives the same file, whoever calls the code that builds it.
                is_from_file = bool(call.origin and source_nodes([call.origin]))
                node.locations = as_text(own, with_callers=node is main and is_from_file)
            # The scope of a helper is read from its name; saying it again would add to the file.
            node.scope = call.scope if node is main or source is None else ""
        fresh = set(self._unnamed)
        _note_values(call, [wire if wire.node in fresh else None for wire in wires])


def _note_values(call: Call, wires: Sequence[Wire | None]) -> None:
    """Tell the nodes behind `wires` the types and the names of the call's outputs."""
    for index, (wire, type) in enumerate(zip(wires, call.types, strict=False)):
        if wire is not None:
            wire.node.types[wire.output] = type
            for name in (call.origin.tensor_names(index) if call.origin else ())[:1]:
                wire.node.tensor_names.setdefault(wire.output, name)


def _attributes_of(source: SourceNode) -> dict[str, Any]:
    """The checker infers some ops by their function bodies, and fills in no defaults there."""
    schema = find_schema(source.domain, source.op_type, source.opset)
    if schema is None or schema.has_type_and_shape_inference_function:
        return dict(source.attributes)
    return default_attributes(source.domain, source.op_type, source.opset) | dict(source.attributes)


def _read_name(source: SourceNode) -> str:
    return source.name or next(filter(None, source.outputs), source.op_type)


def _exactly_wider(dtype: DType) -> list[DType]:
    """The types that hold every value of this one and compute alike, best first."""
    if dtype.is_float:
        return [DType.f32] * (dtype.bits < 32)
    integers = [wide for wide in (DType.i32, DType.i64) if wide.bits > dtype.bits]
    return [DType.u8] * (dtype is DType.bool) + integers


@cache
def _first_opset(op_type: str, lowest: int) -> int:
    return next(n for n in range(lowest, NEWEST_OPSET + 1) if find_schema("", op_type, n))


@cache
def _input_types(op_type: str, opset: int) -> list[frozenset[str]]:
    schema = find_schema("", op_type, opset)
    assert schema is not None, f"opset {opset} has no {op_type}"
    return [frozenset(formal.types) for formal in schema.inputs]


def _is_no_better_in_parts(op: FusedOp) -> bool:
    """Its parts lack kernels too, and an engine that has the op runs it faster."""
    is_pool = isinstance(op, ops.Pool | ops.MaxPoolBackprop | ops.AvgPoolBackprop)
    return op.quantizes or is_pool or (op.compute_bound and not isinstance(op, ops.Attention))
