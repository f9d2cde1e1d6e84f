"""Choosing among the candidates for a node: the user's choice, then the tuner's, then priority."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from workbench.backends.opencl.codegen.elementwise import copy_launch, elementwise_launch
from workbench.backends.opencl.codegen.epilogue import Epilogue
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
    Site,
)
from workbench.backends.opencl.plan.family import Family
from workbench.ir import InputError, Op, Types, suggest


class Lowered(NamedTuple):
    """A launch, and the name and family that its kernel goes by."""

    name: str
    family: str
    launch: Launch


@dataclass
class Selection:
    """The outcome for one node. `choice` is None if every candidate declined."""

    site: Site
    types: Types
    """The declared types of `site.inputs`."""
    choice: Choice | None = None
    chosen_by: str = "priority"
    declined: dict[str, str] = field(default_factory=dict)
    """For each other candidate, why it does not run."""
    space: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)


@dataclass
class Selector:
    """The candidates that compete on one device for one target."""

    device: DeviceInfo
    family: Family
    overrides: dict[int, Choice] = field(default_factory=dict)
    """The user's choices, by node id."""
    tuned: Callable[[Site], Choice | None] = lambda site: None
    all_sizes_vary: bool = False
    """Whether even fixed extents and constants are kept out of the kernels' text."""

    def candidates(self, op: Op) -> list[Candidate]:
        """Best first."""
        members = self.family.members
        found = [each for each in CANDIDATES[type(op)].values() if each.family in members]
        return sorted(found, key=lambda each: (-each.priority, members.index(each.family)))

    def named(self, op: Op, name: str) -> Candidate:
        candidates = {each.name: each for each in self.candidates(op)}
        if name not in candidates:
            where = f"for {op.label} on the target {self.family.name!r}"
            raise InputError(f"There is no kernel {name!r} {where}. {suggest(name, candidates)}")
        return candidates[name]

    def select(
        self, site: Site, types: Types, override: Choice | None = None
    ) -> tuple[Selection, list[Lowered]]:
        """Ask the candidates in turn. `types` are the declared ones of `site.inputs`."""
        order = [(each, Choice(each.name), "priority") for each in self.candidates(site.op)]
        if override:
            order.insert(0, (self.named(site.op, override.name), override, "user"))
        elif tuned := self.tuned(site):
            order[:0] = [(each, tuned, "tuning") for each, *_ in order if each.name == tuned.name]
        selection, launches = Selection(site, types), []
        for candidate, choice, chosen_by in order:
            if selection.choice:
                if choice.name != selection.choice.name:
                    reason = f"{selection.choice.name} came first, by {selection.chosen_by}"
                    selection.declined.setdefault(choice.name, reason)
                continue
            trial = replace(site, options=choice.options, space={}, copies=[])
            objection = candidate.objection(site.op, types)
            try:
                outcome = Declined(objection) if objection else lower(candidate, trial)
            except InputError as error:
                if chosen_by != "tuning":
                    raise
                outcome = Declined(str(error))  # a stored option that the candidate no longer has
            if not isinstance(outcome, Declined):
                selection.choice, selection.chosen_by = choice, chosen_by
                launches, selection.space = outcome, trial.space
                selection.declined.pop(choice.name, None)
            elif chosen_by == "user":
                raise InputError(f"The kernel {choice.name} declines: {outcome.reason}.")
            else:
                selection.declined[choice.name] = outcome.reason
        return selection, launches


def lower(candidate: Candidate, site: Site) -> list[Lowered] | Declined:
    """A candidate's launches, between the copies and the tail that it leaves to others."""
    if candidate.family != PORTABLE:
        if not candidate.takes_empty and any(tensor.size == 0 for tensor in site.inputs):
            return Declined("an operand is empty")
        if needs_long_index(*site.inputs, *site.outputs):
            return Declined("a tensor has more than 2^31 elements")
    site, after = _adapted(candidate, site)
    outcome = candidate.lower(site.op, site)
    if isinstance(outcome, Declined):
        return outcome
    if unknown := set(site.options).difference(site.space):
        hint = suggest(min(unknown), site.space)
        raise InputError(f"The kernel {candidate.name} has no option {min(unknown)!r}. {hint}")
    launches: Sequence[Launch] = [outcome] if isinstance(outcome, Launch) else outcome
    before = [copied(source, target, site.device) for source, target in site.copies]
    return [*before, *(Lowered(candidate.name, candidate.family, x) for x in launches), *after]


def copied(source: TensorView, target: TensorView, device: DeviceInfo) -> Lowered:
    return Lowered("copy", PORTABLE, copy_launch(source, target, device))


def _adapted(candidate: Candidate, site: Site) -> tuple[Site, list[Lowered]]:
    """The site as the candidate can take it, and the launches that then finish the node."""
    after = []
    if site.epilogue.steps and not candidate.epilogue:
        result = site.scratch(site.result.dtype, site.result.shape)
        tail = elementwise_launch(site.epilogue.reading(result), site.output, site.device)
        after.append(Lowered("elementwise", PORTABLE, tail))
        site = replace(site, outputs=(result,), epilogue=Epilogue((result.dtype,)))
    if not candidate.any_layout:
        outputs = [y if y.is_dense else site.scratch(y.dtype, y.shape) for y in site.outputs]
        pairs = zip(outputs, site.outputs, strict=True)
        after += [copied(dense, y, site.device) for dense, y in pairs if dense is not y]
        site = replace(site, inputs=tuple(map(site.dense, site.inputs)), outputs=tuple(outputs))
    return site, after
