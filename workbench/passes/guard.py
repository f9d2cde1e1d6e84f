"""What the default passes must not do to a model that may be saved or trained.

A rule need only keep the values. The guard judges each rewrite that a rule proposes, and declines
it if it would enlarge the file, lose a weight, rely on the name of an extent, or make a form that
an engine cannot load. A backend runs the same rules again without it: see `specializing`.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from workbench import ops
from workbench.ir import Call, Constant, Graph, Module, Node, NodeTable, Origin, TensorType, Value
from workbench.ir.provenance import ancestry
from workbench.ir.table import with_bodies
from workbench.ops.elementwise import Binary, Unary
from workbench.ops.shapes import Reshaping
from workbench.passes.extents import StrictTypes
from workbench.passes.facts import uniform
from workbench.passes.growth import (
    added_calls,
    free_tensors,
    is_sparse,
    kept_values,
    removed_calls,
    stored_bytes,
)
from workbench.passes.precision.quantized import QuantizedFusion
from workbench.rewrite import Declined, NearMiss, Pass, Rule, RulePass
from workbench.rewrite.driver import RuleSet
from workbench.rewrite.matching import Bindings
from workbench.rewrite.rules import Replacements

# What all passes together may add, so that a layer can gain a bias, or a norm a scale of ones.
_SLACK_SHARE, _SLACK_BYTES = 0.002, 512
_LONGEST_EPILOGUE = 4  # ops after a product that are looked through
_UNNAMED = re.compile(r"(.*/)?Constant(_\d+)?")  # as we and PyTorch name a mere number


class Guard:
    """The state of one run of passes on `source` and its bodies."""

    def __init__(self, source: Graph) -> None:
        weights = [node for node in with_bodies(source.order) if _is_named_weight(node)]
        self._weight_ops = {id(node.op): node.op for node in weights}
        self._weight_origins: set[Origin] = {node.origin for node in weights}
        self._types: WeakKeyDictionary[NodeTable, StrictTypes] = WeakKeyDictionary()
        self._surveyed: int | None = None  # the count of steps at the last survey
        self.free: frozenset[int] = frozenset()
        sparse = {
            id(n.op.tensor)
            for n in source.order
            if isinstance(n.op, Constant) and is_sparse(n.origin)
        }
        size = stored_bytes((node.op for node in source.order), sparse)
        self.slack = _SLACK_BYTES + _SLACK_SHARE * size
        self.main: Module | None = None  # the module of the whole model, and not of a body

    def types(self, table: NodeTable) -> StrictTypes:
        if table not in self._types:
            self._types[table] = StrictTypes(table.parameters)
        return self._types[table]

    def is_weight(self, node: Node) -> bool:
        """Whether a constant is a named float tensor of the source, or was folded from one."""
        if not _is_float_tensor(node):
            return False
        is_folded = not self._weight_origins.isdisjoint(ancestry([node.origin]))
        return is_folded or id(node.op) in self._weight_ops

    def survey(self, module: Module) -> None:
        """Note where the constants are now. One that moves into a body gets a new origin there."""
        if self._surveyed == module.position:
            return
        self._surveyed, nodes = module.position, list(module.nodes.values())
        self.free = free_tensors(nodes)
        weights = (node for node in with_bodies(nodes) if id(node.op) in self._weight_ops)
        self._weight_origins.update(node.origin for node in weights)

    def release(self) -> None:
        """Let go of what only the run needs, as the trace keeps its passes."""
        self.main = None
        self._types.clear()

    def objection(self, root: Value, replacements: Replacements) -> Declined | None:
        types = self.types(root.stored.table)
        if types.shared and (
            any(map(types.is_settled_by_names, root.inputs))
            or not all(types.are_alike(old, new) for old, new in replacements.items())
        ):
            return Declined("it holds only if extents of two inputs are equal, as their name says")
        if (weight := self._lost_weight(root, replacements)) is not None:
            return Declined(f"{weight} is a weight, which training may change")
        if any(map(_trips_openvino, added_calls(replacements))):
            return Declined("OpenVINO would take the constant for the product's bias, and fail")
        return None

    def growth_objection(self, replacements: Replacements) -> Declined | None:
        come, gone = added_calls(replacements), removed_calls(replacements)
        if all(not (isinstance(call.op, Constant) or call.op.bodies) for call in come):
            return None
        after, before = (stored_bytes((c.op for c in calls), self.free) for calls in (come, gone))
        growth = after - before
        return Declined(f"it would add {growth:,} bytes to the file") if growth > 0 else None

    def _lost_weight(self, root: Value, replacements: Replacements) -> Value | None:
        """A weight that the rewrite drops for the value that it has now, such as a bias of 0."""
        if root.op.bodies or root.op.reads_shapes_only:
            return None
        operands = [x for y in (root, *root.inputs) for x in y.inputs if x.is_constant]
        suspects = [x for x in operands if self.is_weight(x.node)]
        if not suspects:
            return None
        come = added_calls(replacements)
        if any(isinstance(call.op, Constant) and _holds_floats(call.types[0]) for call in come):
            return None  # it is folded into that
        read = {x for call in removed_calls(replacements) for x in call.inputs}
        lost = (x for x in suspects if x in read - kept_values(replacements))
        # A constant is a number in a formula if it has one element, or is that number spread over
        # the data as nGraph's files have it, unless it stands where a bias or a scale does.
        is_affine = not come and isinstance(root.op, ops.Add | ops.Subtract | ops.Multiply)
        spread = root.type.dims if isinstance(root.op, Binary | Unary) else None
        shaped = (x for x in lost if is_affine or not (x.type.size == 1 or x.type.dims == spread))
        return next(filter(_is_filled, shaped), None)


class GuardedRules(RulePass):
    """A pass that also makes edits of its own, and asks `guard` about them if it has one."""

    guard: Guard | None = None

    def strict_types(self, module: Module) -> StrictTypes:
        return self.guard.types(module) if self.guard else StrictTypes()


class Guarded(Pass):
    """`inner`, less the rewrites that the guard declines."""

    def __init__(self, inner: RulePass, guard: Guard) -> None:
        self.inner, self.guard = inner, guard
        self.name, self.description = inner.name, inner.description

    def run(self, module: Module) -> None:
        """A step may add what a later one frees, so the pass is first judged as a whole."""
        guard, start, before = self.guard, module.position, list(module.nodes.values())
        if guard.main is None:
            guard.main = module
        if module is guard.main:
            guard.survey(module)
        self._judged(each_step=False).run(module)
        if module.position == start:
            return
        now, was = (
            stored_bytes((node.op for node in nodes), guard.free)
            for nodes in (module.nodes.values(), before)
        )
        if now - was <= guard.slack:
            guard.slack -= max(now - was, 0)
        else:
            module.seek(start)
            del module.steps[start:]
            self._judged(each_step=True).run(module)
        if module is guard.main:  # the bodies come next
            guard.survey(module)

    def explain(self, graph: Graph, node: Node) -> Iterable[NearMiss]:
        """The guard's reason counts only where nothing else stops a rule."""
        judged = {miss.rule: miss for miss in self._judged(each_step=True).explain(graph, node)}
        misses = self.inner.explain(graph, node)
        return [judged.get(m.rule, m) if m.reason.startswith("nothing") else m for m in misses]

    def _judged(self, each_step: bool) -> RulePass:
        judged = copy.copy(self.inner)
        spares_qdq = isinstance(judged, QuantizedFusion) and judged.spares_files
        judged.rules = tuple(
            _JudgedRule(rule, self.guard, each_step, spares_qdq) for rule in judged.rules
        )
        judged._indexed = RuleSet(judged.rules)
        if isinstance(judged, GuardedRules):
            judged.guard = self.guard
        return judged


class _JudgedRule(Rule):
    def __init__(self, rule: Rule, guard: Guard, counts_bytes: bool, spares_qdq: bool) -> None:
        vars(self).update(vars(rule))
        self._guard, self._counts_bytes = guard, counts_bytes
        self._spares_qdq = spares_qdq

    def outcome(self, bound: Bindings) -> Replacements | Declined | None:
        found = super().outcome(bound)
        if not isinstance(found, dict):
            return found
        if self._spares_qdq and _reads_files_quantization(bound["root"]):
            return Declined("engines fuse the file's own Quantize and Dequantize, so those stay")
        too_large = self._guard.growth_objection(found) if self._counts_bytes else None
        return too_large or self._guard.objection(bound["root"], found) or found


def _reads_files_quantization(root: Value) -> bool:
    near = (x for y in (root, *root.inputs) for x in (y, *y.inputs) if x.op.quantizes)
    return any("quantize" in each.op_type.lower() for x in near for each in x.node.source_nodes)


def _trips_openvino(call: Call) -> bool:
    """OpenVINO 2026 cannot compile a product of four axes with a constant [1, C, 1, 1] after it."""
    if not isinstance(call.op, Binary) or len(call.types[0].dims or ()) < 4:
        return False
    x, other = sorted(call.inputs, key=lambda each: each.is_constant)
    if not other.is_constant or other.type.size == 1 or other.shape[-1] != 1:
        return False
    for _ in range(_LONGEST_EPILOGUE):
        if isinstance(x.op, Unary | Binary | Reshaping):  # a later pass may remove a reshape
            x = min(x.inputs, key=lambda each: each.is_constant)
    return isinstance(x.op, ops.MatMul | ops.Gemm) and x.inputs[1].is_constant


def _holds_floats(type: TensorType) -> bool:
    return type.dtype.is_float and type.rank > 0


def _is_float_tensor(node: Node) -> bool:
    return isinstance(node.op, Constant) and _holds_floats(node.type)


def _is_named_weight(node: Node) -> bool:
    return _is_float_tensor(node) and not node.origin.parents and not _UNNAMED.fullmatch(node.name)


def _is_filled(x: Value) -> bool:
    return uniform(x) is not None
