"""The passes by name, and the order that they run in by default."""

from __future__ import annotations

from collections.abc import Iterable
from types import MappingProxyType
from typing import Any, TypeGuard

from workbench.ir import InputError, Module, suggest
from workbench.passes.algebra import simplify_algebra
from workbench.passes.batches import fuse_batches
from workbench.passes.broadcasts import constants_to_broadcasts, simplify_broadcasts
from workbench.passes.concats import hoist_above_splits, simplify_concats
from workbench.passes.control_flow import simplify_control_flow
from workbench.passes.cse import merge_duplicates, merge_equal_weights, remove_dead_code
from workbench.passes.folding import fold_constants
from workbench.passes.fusion.activations import recognize_activations
from workbench.passes.fusion.attention import fuse_attention
from workbench.passes.fusion.block_quantized import pack_blocked_weights
from workbench.passes.fusion.matmul import fuse_gemm, merge_products, unflatten_products
from workbench.passes.fusion.normalizations import recognize_normalizations
from workbench.passes.fusion.recurrent import fuse_lstm_cells, fuse_lstm_layers
from workbench.passes.fusion.weights import fold_into_weights
from workbench.passes.guard import Guarded, GuardedRules
from workbench.passes.no_ops import remove_no_ops
from workbench.passes.positions import simplify_positions
from workbench.passes.precision.half import ConvertToF16
from workbench.passes.precision.int8 import QuantizeInt8
from workbench.passes.precision.quantized import fuse_quantized
from workbench.passes.reshapes import simplify_reshapes
from workbench.passes.shapes import fold_shapes
from workbench.passes.transposes import sink_transposes
from workbench.rewrite import Pass, RulePass, legalize
from workbench.rewrite.defaults import fold_defaults
from workbench.rewrite.passes import as_pass
from workbench.rewrite.registry import USER_DEFINITIONS

WITHHELD = "`skip` names it"

# Other engines fuse the forms that these passes destroy, or the result cannot be trained.
BACKEND_ONLY: tuple[RulePass, ...] = (
    merge_equal_weights,
    pack_blocked_weights,
    merge_products,
    hoist_above_splits,
)

FULL_PIPELINE: tuple[Pass, ...] = (
    # Bring the graph to the one form that the fusions look for.
    remove_dead_code,
    fold_shapes,
    fold_constants,
    simplify_control_flow,
    remove_no_ops,
    simplify_reshapes,
    simplify_broadcasts,
    fold_constants,
    merge_equal_weights,
    merge_duplicates,
    simplify_algebra,
    simplify_positions,
    # Fuse.
    recognize_activations,
    recognize_normalizations,
    fuse_quantized,
    fuse_attention,
    sink_transposes,
    fuse_batches,
    fuse_lstm_cells,
    unflatten_products,
    fold_into_weights,
    pack_blocked_weights,
    merge_products,
    simplify_concats,
    hoist_above_splits,
    fuse_gemm,
    # Clear up what the fusions left.
    fold_shapes,
    simplify_broadcasts,
    fold_constants,
    simplify_reshapes,
    remove_no_ops,
    merge_duplicates,
)
DEFAULT_PIPELINE = tuple(each for each in FULL_PIPELINE if each not in BACKEND_ONLY)

decompose = legalize(lambda call: False)
decompose.name, decompose.description = "decompose", "Replaces every fused op by its parts."

OPT_IN: tuple[Pass, ...] = (
    as_pass(fold_defaults),
    fuse_lstm_layers,
    constants_to_broadcasts,
    decompose,
    QuantizeInt8(),
    ConvertToF16(),
)

LIBRARY = MappingProxyType(
    {each.name: each for each in (*DEFAULT_PIPELINE, *BACKEND_ONLY, *OPT_IN)}
)
_RULES = {
    rule.name: rule
    for each in LIBRARY.values()
    if isinstance(each, RulePass)
    for rule in each.rules
}
_DEFAULT_RULES = frozenset(
    rule for each in DEFAULT_PIPELINE if isinstance(each, RulePass) for rule in each.rules
)
_FOR_BACKENDS = {
    *(each.name for each in BACKEND_ONLY),
    *(rule.name for each in BACKEND_ONLY for rule in each.rules if rule not in _DEFAULT_RULES),
}


def select_passes(passes: Any = None, skip: str | Iterable[str] = ()) -> list[Pass]:
    """The passes asked for. `skip` names passes, or single rules, to leave out."""
    known = {**_RULES, **LIBRARY, **USER_DEFINITIONS}
    chosen: list[Pass] = []
    for item in _listed("default" if passes is None else passes):
        if isinstance(item, str) and item == "default":
            chosen += DEFAULT_PIPELINE
        elif isinstance(item, str) and known.get(item) is fuse_quantized:
            chosen.append(fuse_quantized.for_all_nodes())
        elif isinstance(item, Guarded):  # from the record of an earlier run
            chosen.append(item.inner)
        else:
            chosen.append(as_pass(_look_up(item, known) if isinstance(item, str) else item))
    unwanted = {item if isinstance(item, str) else as_pass(item).name for item in _listed(skip)}
    for name in sorted(unwanted):
        _look_up(name, known | {each.name: each for each in chosen})
    kept = (each for each in chosen if each.name not in unwanted)
    passes = [each.without(unwanted) if isinstance(each, RulePass) else each for each in kept]
    return passes + [_Withheld(name) for name in sorted(unwanted & _FOR_BACKENDS)]


def is_default(each: Pass) -> TypeGuard[RulePass]:
    """Whether it is one of the default passes, or some of their rules."""
    if not isinstance(each, RulePass):
        return False
    is_part = bool(each.rules) and _DEFAULT_RULES.issuperset(each.rules)
    return is_part or isinstance(each, GuardedRules)


class _Withheld(Pass):
    """Leaves word in the trace that a backend is not to run this pass or rule either."""

    description = "A backend would run this."

    def __init__(self, name: str) -> None:
        self.name = name

    def skip_reason(self, module: Module) -> str:
        return WITHHELD


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def _look_up(name: str, known: dict[str, Any]) -> Any:
    if name not in known:
        raise InputError(f"There is no pass {name!r}. {suggest(name, ['default', *known])}")
    return known[name]
