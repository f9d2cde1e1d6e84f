"""Finding the nodes of the source file whose ops no rewrite has touched.

Each source node has a record of the ops that it was read as. Where the graph still holds those ops,
joined in the same way, the source node means the same, whatever has become of its operands.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from workbench import ops
from workbench.formats.onnx.read.records import Expansion, Link, recorded_op
from workbench.formats.onnx.registry import find_schema
from workbench.ir import Call, Graph, Node, Origin, Ref, Tensor, TensorType, Value
from workbench.ir.provenance import SourceNode

_FIRST_THAT_ENGINES_RUN, _LAST_EXPERIMENTAL = 7, 10  # opsets


@dataclass(eq=False)
class Untouched:
    """A source node, with the values that its inputs are now, and the calls behind its outputs."""

    source: SourceNode
    expansion: Expansion
    bound: dict[int, Value] = field(default_factory=dict)  # by the number of the input
    roots: dict[int, Call] = field(default_factory=dict)  # by the number of the step

    @property
    def inputs(self) -> list[Value | tuple[str, Tensor] | None]:
        """An input that the reader took into an attribute comes as its name and its data."""
        found: list[Value | tuple[str, Tensor] | None] = []
        for slot, operand in enumerate(self.expansion.operands):
            if isinstance(operand, Tensor):
                found.append((self.source.inputs[slot], operand))
            else:
                found.append(found[operand] if isinstance(operand, int) else self.bound.get(slot))
        return found


def find_untouched(
    graph: Graph, can_stay: Callable[[SourceNode, bool], bool]
) -> dict[Call, Untouched]:
    """By the calls that give their outputs. `can_stay` also gets whether it calls a function."""
    members: dict[tuple[SourceNode, bool], list[Call]] = defaultdict(list)
    for node in graph.order:
        if (source := node.origin.source) is not None and not needs_repair(graph, node):
            members[_outermost(source), source.caller is not None].append(graph.call(node.id))
    found: dict[Call, Untouched] = {}
    for (source, is_call), calls in members.items():
        if source.expansion is None or not can_stay(source, is_call):
            continue
        # A body that was inlined twice holds each of its source nodes twice.
        while (match := _match(source, calls)) is not None:
            calls = [call for call in calls if call not in match.roots.values()]
            if _is_whole(graph, match):
                found.update(dict.fromkeys(match.roots.values(), match))
    return found


def needs_repair(graph: Graph, node: Node) -> bool:
    """Whether the node was read from a form that the standard has dropped or never allowed."""
    source = node.origin.source
    if source is None or source.domain or not source.opset or isinstance(node.op, ops.Opaque):
        return False
    if source.op_type == "STFT":  # torch leaves out the axis of a real signal's parts
        return any(len(type.dims or ()) == 2 for type in graph.input_types(node)[:1])
    schema = find_schema("", source.op_type, source.opset)
    if schema is None:  # ONNX Runtime has ops of its own in the standard domain, and they stay
        return source.opset <= _LAST_EXPERIMENTAL
    return schema.deprecated or source.opset < _FIRST_THAT_ENGINES_RUN


def source_of(origin: Origin | None) -> SourceNode | None:
    """The source node whose value a node gives: its own, or the one that it took over from."""
    while origin is not None and origin.source is None:
        names = {name for names in origin.tensors for name in names}
        holders = (p for p in origin.parents if any(not names.isdisjoint(n) for n in p.tensors))
        origin = next(holders, None)
    return origin.source if origin else None


def _outermost(source: SourceNode) -> SourceNode:
    while source.caller is not None:
        source = source.caller
    return source


def _match(source: SourceNode, calls: list[Call]) -> Untouched | None:
    assert source.expansion is not None
    match = Untouched(source, Expansion(*source.expansion))
    for step in dict.fromkeys(step for step, _ in match.expansion.results if step >= 0):
        for call in reversed(calls):  # what gives an output comes after its helpers
            if (bound := _bindings(match, step, call)) is not None:
                match.bound, match.roots[step] = bound, call
                break
    return match if match.roots else None


def _bindings(match: Untouched, step: int, call: Call) -> dict[int, Value] | None:
    """The node's inputs, if `call` is what that step of the expansion was."""
    bound, seen = dict(match.bound), set()
    pending: list[tuple[Link, Value]] = [((step, 0), Value(call))]
    while pending:
        (place, output), x = pending.pop()
        if place < 0:
            if bound.setdefault(~place, x) != x:
                return None
        elif (place, output, x) not in seen:
            seen.add((place, output, x))
            op, links = match.expansion.steps[place]
            if x.index != output or recorded_op(x.op) != op or len(links) != len(x.inputs):
                return None
            pending += zip(links, x.inputs, strict=True)
    return bound


def _is_whole(graph: Graph, match: Untouched) -> bool:
    """Whether each input is there and fits, and the node has each output that is needed."""
    for slot, seen in enumerate(match.expansion.operands):
        now = match.bound.get(slot)
        if isinstance(seen, TensorType) and (now is None or not _fits(now.type, seen)):
            return False
    results = set(map(tuple, match.expansion.results))
    for step, call in match.roots.items():
        is_inner = any(place == step for _, links in match.expansion.steps for place, _ in links)
        spare = (y for y in call.outputs if (step, y.index) not in results)
        if not is_inner and any(graph.user_count(Ref(y.node.id, y.index)) for y in spare):
            return False
        if is_inner and next(spare, None) is not None:
            return False
        # Written afresh, such a shape is often a constant with 0 and -1.
        if isinstance(call.op, ops.Reshape) and _is_folded_shape(call.inputs[1]):
            return False
    return True


def _is_folded_shape(shape: Value) -> bool:
    origin = shape.call.origin
    return isinstance(shape.op, ops.Dims) and (origin is None or origin.source is None)


def _fits(now: TensorType, seen: TensorType) -> bool:
    """Whether all still holds that the reader may have built on."""

    def keeps(new: tuple[object, ...] | None, old: tuple[object, ...] | None) -> bool:
        if old is None or new is None or len(new) != len(old):
            return old is None
        return all(a == b for a, b in zip(new, old, strict=True) if isinstance(b, int))

    has_numbers = any(isinstance(item, int) for item in seen.content or ())
    is_same = now.dtype is seen.dtype and keeps(now.dims, seen.dims)
    return is_same and (not has_numbers or keeps(now.content, seen.content))
