"""Decomposing the fused ops that no kernel takes, and tidying up after it."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from workbench.backends.opencl.codegen.epilogue import Epilogue
from workbench.backends.opencl.codegen.formulas import Formula, tracing
from workbench.backends.opencl.codegen.sizes import dynamic
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.plan.candidates import Candidate, Declined, Site
from workbench.backends.opencl.plan.selection import Selector
from workbench.backends.opencl.plan.support import declines
from workbench.ir import Constant, FusedOp, Module, StoredCall, TensorType, WorkbenchError
from workbench.passes import LIBRARY
from workbench.passes.control_flow import move_constants_into_bodies
from workbench.rewrite import Pass, RulePass, legalize


def legalize_for(selector: Selector) -> Pass:
    """Decomposes each fused op that has no candidate for its types."""
    return legalize(lambda call: declines(selector, call) is None)


class Tidy(Pass):
    name = "tidy"
    description = "Folds the constants and the shape arithmetic that legalizing brought out."

    def skip_reason(self, module: Module) -> str | None:
        is_needed = module.steps and module.steps[-1].pass_name == "legalize"
        return None if is_needed else "nothing was legalized"

    def run(self, module: Module) -> None:
        names = ("fold_shapes", "fold_constants", "remove_no_ops", "merge_duplicates")
        # Inside the loop of a recurrent layer, weights can be packed only if they are constants.
        into_bodies = RulePass(self.name, [move_constants_into_bodies])
        for each in (*map(LIBRARY.__getitem__, names), into_bodies):
            each.run(module)
            if module.has_stale_types:
                module.refine_types()


class DecomposeDeclined(Pass):
    """Asks the candidates themselves, which see more than types: sizes, and what is constant.

    An op stays whole if the answer depends on a symbolic extent. The planner then asks again.
    """

    name = "decompose_declined"
    description = "Decomposes each fused op that all its candidates decline, whatever the extents."
    enters_bodies = False

    def __init__(self, selector: Selector) -> None:
        self._selector = selector

    def run(self, module: Module) -> None:
        kept: set[Hashable] = set()
        while self._decompose_all(module, kept):
            legalize_for(self._selector).run(module)
            Tidy().run(module)

    def _decompose_all(self, module: Module, kept: set[Hashable]) -> bool:
        changed = False
        for id in [node.id for node in module.order if isinstance(node.op, FusedOp)]:
            if id not in module.nodes:
                continue
            call = module.call(id)
            problem = call.op, *((x.type, x.is_constant) for x in call.inputs)
            if problem in kept or not (reasons := self._refusals(call)):
                kept.add(problem)
                continue
            assert isinstance(call.op, FusedOp)
            why = " ".join(f"{name} declines: {reason}." for name, reason in reasons.items())
            with module.edit("decompose", f"No kernel takes this op. {why}") as edit:
                for old, new in zip(call.outputs, call.op.decomposed(call.inputs), strict=True):
                    edit.replace(old, new)
            changed = True
        return changed

    def _refusals(self, call: StoredCall) -> dict[str, str]:
        """The reason of each candidate, if all decline at every extent; else nothing."""
        site = self._site(call)
        if site is None:
            return {}
        reasons, types = {}, [x.type for x in call.inputs]
        for candidate in self._selector.candidates(call.op):
            reason = self._selector.objection(candidate, call.op, types)
            reason = reason or _sure_refusal(candidate, site)
            if reason is None:
                return {}
            reasons[candidate.name] = reason
        return reasons

    def _site(self, call: StoredCall) -> Site | None:
        """The node on dense tensors. None if it is not for the candidates to judge yet."""
        types = [*(x.type for x in call.inputs), *call.types]
        if declines(self._selector, call) or any(t.dims is None or 0 in t.dims for t in types):
            return None
        if not all(
            call.inputs[n].is_constant for n in call.op.shape_operands if n < len(call.inputs)
        ):
            return None
        inputs = [
            TensorView.of_constant(x.op.tensor) if isinstance(x.op, Constant) else _view(x.type)
            for x in call.inputs
        ]
        outputs = [_view(type) for type in call.types]
        epilogue = Epilogue((outputs[0].dtype,))
        return Site(call.op, tuple(inputs), tuple(outputs), epilogue, self._selector.device)


class _DependsOnExtents(Exception):
    """A candidate has looked at the value of a symbolic extent."""


def _view(type: TensorType) -> TensorView:
    """The value of a symbolic extent means nothing here: the first guard on it ends the trial."""
    shape = (dim if isinstance(dim, int) else dynamic(1, Formula(int)) for dim in type.shape)
    return TensorView.allocate(type.dtype, shape)


def _sure_refusal(candidate: Candidate, site: Site) -> str | None:
    def give_up(guard: Formula) -> None:
        raise _DependsOnExtents

    try:
        with tracing(give_up):
            outcome = candidate.lower(site.op, replace(site, space={}, copies=[]))
    except (_DependsOnExtents, WorkbenchError, ArithmeticError):
        return None
    return outcome.reason if isinstance(outcome, Declined) else None
