"""Choosing among the candidates for a node: the user's choice, then the tuner's, then priority."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.backends.opencl.codegen.elementwise import copy_launch, elementwise_launch
from workbench.backends.opencl.codegen.epilogue import Epilogue
from workbench.backends.opencl.codegen.expressions import EXPRESSIONS
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.source import needs_long_index
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.plan.candidates import (
    CANDIDATES,
    PORTABLE,
    Candidate,
    Choice,
    Declined,
    Selection,
    Site,
)
from workbench.backends.opencl.plan.family import Family
from workbench.backends.opencl.plan.kernel import Kernel, assembled
from workbench.backends.opencl.plan.vetting import Vetting
from workbench.ir import InputError, Node, Op, Types, suggest


@dataclass
class Selector:
    """The candidates that compete on one device for one target."""

    device: DeviceInfo
    family: Family
    overrides: dict[int, Choice] = field(default_factory=dict)
    """The user's choices, by node id."""
    tuned: Callable[[Site], Choice | None] = lambda site: None
    all_sizes_vary: bool = False
    """Keeps even fixed extents and constants out of the kernels' text, so that bodies which
    differ only in those share their programs."""
    vetting: Vetting = field(default_factory=Vetting)

    @property
    def cache_key(self) -> Any:
        """With what users may have registered. A graph with ops of their own is never cached."""
        members = self.family.members
        competing: dict[int, tuple[Candidate, list[str]]] = {}
        for op, named in list(CANDIDATES.items()):
            for each in named.values() if op.is_built_in() else ():
                if each.family in members:
                    competing.setdefault(id(each), (each, []))[1].append(op.__name__)
        expressions = [pair for pair in EXPRESSIONS.items() if pair[0].is_built_in()]
        listed = ((sorted(ops), each.name, each) for each, ops in competing.values())
        return vars(self), sorted(listed, key=lambda row: row[:2]), expressions

    def candidates(self, op: Op) -> list[Candidate]:
        """Best first."""
        members = self.family.members
        found = [each for each in CANDIDATES[type(op)].values() if each.family in members]
        return sorted(found, key=lambda each: (-each.priority, members.index(each.family)))

    def objection(self, candidate: Candidate, op: Op, types: Types) -> str | None:
        """Why a candidate cannot run `op` on this device, whatever the shapes."""
        return candidate.objection(op, types) or self.vetting.objection(candidate.name, op, types)

    def device_for(self, candidate: str) -> DeviceInfo:
        """The device, with no larger work-groups than this candidate's built kernels allow."""
        return self.vetting.limited(candidate, self.device)

    def named(self, op: Op, name: str) -> Candidate:
        candidates = {each.name: each for each in self.candidates(op)}
        if name not in candidates:
            where = f"for {op.label} on the target {self.family.name!r}"
            raise InputError(f"There is no kernel {name!r} {where}. {suggest(name, candidates)}")
        return candidates[name]

    def select(
        self, node: Node, site: Site, types: Types, override: Choice | None = None
    ) -> tuple[Selection, list[Kernel]]:
        """Ask the candidates in turn, until one gives kernels for `node`.

        `types` are the declared types of `site.inputs`.
        """
        order = [(each, Choice(each.name), "priority") for each in self.candidates(site.op)]
        if override:
            order.insert(0, (self.named(site.op, override.name), override, "user"))
        elif tuned := self.tuned(site):
            order[:0] = [(each, tuned, "tuning") for each, *_ in order if each.name == tuned.name]
        selection = Selection(site, types)
        kernels: list[Kernel] = []
        for candidate, choice, chosen_by in order:
            if selection.choice:
                if choice.name != selection.choice.name:
                    reason = f"{selection.choice.name} came first, by {selection.chosen_by}"
                    selection.declined.setdefault(choice.name, reason)
                continue
            device = self.device_for(candidate.name)
            trial = replace(site, device=device, options=choice.options, space={}, copies=[])
            if chosen_by == "user":  # who may want to see why a candidate was set aside
                objection = candidate.objection(site.op, types)
            else:
                objection = self.objection(candidate, site.op, types)
            try:
                outcome = Declined(objection) if objection else lower(candidate, trial, node)
            except InputError as error:
                if chosen_by != "tuning":
                    raise
                outcome = Declined(str(error))  # a stored option that the candidate no longer has
            if not isinstance(outcome, Declined):
                selection.choice, selection.chosen_by = choice, chosen_by
                kernels, selection.space = outcome, trial.space
                selection.declined.pop(choice.name, None)
            elif chosen_by == "user":
                raise InputError(f"The kernel {choice.name} declines: {outcome.reason}.")
            else:
                selection.declined[choice.name] = outcome.reason
        for kernel in kernels:
            kernel.selection, kernel.declined = selection, selection.declined
        return selection, kernels


def lower(candidate: Candidate, site: Site, node: Node) -> list[Kernel] | Declined:
    """A candidate's kernels, with the copies and the epilogue that it does not do itself."""
    if candidate.family != PORTABLE:
        if not candidate.takes_empty and any(tensor.size == 0 for tensor in site.inputs):
            return Declined("an operand is empty")
        if needs_long_index(*site.inputs, *site.outputs):
            return Declined("a tensor has more than 2^31 elements")
    site, after = _adapted(candidate, site, node)
    outcome = candidate.lower(site.op, site)
    if isinstance(outcome, Declined):
        return outcome
    if unknown := set(site.options).difference(site.space):
        hint = suggest(min(unknown), site.space)
        raise InputError(f"The kernel {candidate.name} has no option {min(unknown)!r}. {hint}")
    launches: Sequence[Launch] = [outcome] if isinstance(outcome, Launch) else outcome
    group, most = (
        max((math.prod(x.group or ()) for x in launches), default=1),
        site.device.max_group_size,
    )
    if group > most:
        return Declined(f"it needs work-groups of {group}, and the device allows it {most}")
    before = [each for pair in site.copies for each in copied(*pair, site.device, node)]
    return [*before, *assembled(candidate.name, candidate.family, launches, node), *after]


def copied(source: TensorView, target: TensorView, device: DeviceInfo, node: Node) -> list[Kernel]:
    return assembled("copy", PORTABLE, [copy_launch(source, target, device)], node)


def _adapted(candidate: Candidate, site: Site, node: Node) -> tuple[Site, list[Kernel]]:
    """The site as the candidate can take it, and the kernels that then finish the node."""
    after = []
    if site.epilogue.steps and not candidate.epilogue:
        result = site.scratch(site.result.dtype, site.result.shape)
        epilogue = elementwise_launch(site.epilogue.reading(result), site.output, site.device)
        after += assembled("elementwise", PORTABLE, [epilogue], node)
        site = replace(site, outputs=(result,), epilogue=Epilogue((result.dtype,)))
    if not candidate.any_layout:
        outputs = [y if y.is_dense else site.scratch(y.dtype, y.shape) for y in site.outputs]
        for dense, output in zip(outputs, site.outputs, strict=True):
            after += [] if dense is output else copied(dense, output, site.device, node)
        site = replace(site, inputs=tuple(map(site.dense, site.inputs)), outputs=tuple(outputs))
    return site, after
