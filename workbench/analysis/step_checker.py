"""Finding values that put each step to the test.

A step is first evaluated on the values of one reference run. Where those say nothing, it is tried
on a second run with made-up inputs, then on operands made up for the step alone.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from workbench import ops
from workbench.analysis.branches import body_arguments, has_control_flow
from workbench.analysis.inputs import valid_inputs
from workbench.analysis.judging import Judge, rounding_check
from workbench.analysis.recording import Recording
from workbench.analysis.regions import Rewrite
from workbench.ir import Graph, Module, Node, Ref, Step, UnsupportedError, WorkbenchError
from workbench.ir.evaluation import Arrays
from workbench.numerics import ROUNDING, Verdict, distance, rounding_step, says_nothing
from workbench.rewrite import Check

_MADE_UP_SEED = 1  # the first run may be on made-up inputs too


class StepChecker:
    """Follows one graph, or one body, through its steps."""

    def __init__(self, graph: Graph, inputs: Arrays, is_made_up: bool = False) -> None:
        self.module = Module(graph)
        self.recording = Recording(graph, inputs, is_made_up)
        self.recording.record(graph.nodes, (node.id for node in graph.order))
        self._source = graph
        self._in_bodies: dict[tuple[int, str], tuple[Graph, StepChecker]] = {}

    def check(self, step: Step, max_error: float | None = None) -> Check:
        """Take `step`, and judge it. `max_error` is for a step of a lossy pass."""
        self.module.steps.append(step)
        self.module.redo()
        rewrite, recording = Rewrite(step, self.module), self.recording
        edited = [ref for node in rewrite.edited.values() for ref in node.outputs]
        kept = {ref: recording.values.get(ref) for ref in edited}
        try:
            if (inside := self._check_in_body(rewrite, max_error)) is not None:
                return inside
            expected = recording.read(rewrite.before, rewrite.olds)
            # Later steps are checked on the values that should have been, so one fault shows once.
            kept |= dict(zip(rewrite.news, expected, strict=True))
            recording.forget(rewrite.edited.values())
            return self._check_whole(rewrite, expected, max_error)
        except WorkbenchError as error:  # of the graph as it was; a replacement's is a verdict
            return Check.not_checked(str(error))
        finally:
            for new in filter(rewrite.is_computed, rewrite.news):
                if (value := kept.get(new)) is not None:
                    recording.values[new] = value
            recording.forget(step.removed)
            if spare := vars(self).get("_spare"):
                spare.forget([*step.removed, *rewrite.edited.values()])

    def _check_in_body(self, rewrite: Rewrite, max_error: float | None) -> Check | None:
        """The verdict on a pass's work inside a body, run whether or not the inputs reach it."""
        if not (inner := rewrite.step.inner):
            return None
        was, now = rewrite.before[inner.node], rewrite.after[inner.node]
        body, checker = self._in_bodies.pop((was.id, inner.role), (None, None))
        if checker is None or body is not was.op.bodies[inner.role]:
            checker = self._enter(rewrite, was, inner.role)
        check = _worst([checker.check(step, max_error) for step in inner.steps])
        self._in_bodies[was.id, inner.role] = now.op.bodies[inner.role], checker
        if check.ok and not isinstance(was.op, ops.If) and has_control_flow(was):
            with suppress(WorkbenchError):  # that was one turn of a loop; this is all of them
                judge = Judge(rewrite, max_error)
                whole, _ = judge.check(self.recording.read(rewrite.before, judge.edge))
                return whole if whole.verdict is Verdict.WRONG else check
        return check

    def _enter(self, rewrite: Rewrite, node: Node, role: str) -> StepChecker:
        body = node.op.bodies[role]
        try:
            arguments = body_arguments(node, self.recording.read(rewrite.before, node.inputs))
        except UnsupportedError:
            arguments = None
        return StepChecker(body, valid_inputs(body) if arguments is None else arguments, True)

    def _check_whole(self, rewrite: Rewrite, expected: Arrays, max_error: float | None) -> Check:
        check = self._check_recorded(rewrite, expected, max_error)
        if not check.ok:
            return check
        flaws = {index: flaw for index, y in enumerate(expected) if (flaw := says_nothing(y))}
        # A lossy pass is fitted to the user's data, so other data would overstate its error.
        has_idle_operand = max_error is None and self._has_idle_operand(rewrite)
        if flaws or has_idle_operand or any(map(has_control_flow, rewrite.old_nodes)):
            check = self._check_further(rewrite, check, flaws, has_idle_operand, max_error)
        if check.ok and max_error is None:
            check = self._check_dead_channels(rewrite) or check
        guess = check.ok and self.recording.guess_behind(rewrite.olds)
        return Check.not_checked(guess) if guess else check

    def _check_recorded(self, rewrite: Rewrite, expected: Arrays, max_error: float | None) -> Check:
        """Most steps are plainly right, and are told so without cutting them out as graphs."""
        try:
            actual = self.recording.read(rewrite.after, rewrite.news)
            gaps = list(map(distance, actual, expected))
        except UnsupportedError:
            raise
        except WorkbenchError:
            gaps = [math.inf] * len(expected)
        steps = (rounding_step([rewrite.before[old.node]]) for old in rewrite.olds)
        limits = (
            ROUNDING.allowed(step) if rewrite.type_of(old).dtype.is_float and not max_error else 0
            for old, step in zip(rewrite.olds, steps, strict=True)
        )
        if all(gap <= limit for gap, limit in zip(gaps, limits, strict=True)):
            return rounding_check(max(gaps, default=0.0))
        judge = Judge(rewrite, max_error)
        return judge.check(self.recording.read(rewrite.before, judge.edge))[0]

    def _check_dead_channels(self, rewrite: Rewrite) -> Check | None:
        """The failure, if new weights are wrong only for channels that a Relu has left all zero."""
        is_reweighted = any(isinstance(node.op, ops.Constant) for node in rewrite.step.added)
        operands = {ref for node in rewrite.old_nodes for ref in node.inputs}
        dead = {ref for ref in operands if is_reweighted and self._has_dead_channel(rewrite, ref)}
        if not dead:
            return None
        judge, generator = Judge(rewrite, None), np.random.default_rng(0)
        revived = [
            np.where(x == 0, generator.uniform(0, x.max(), x.shape), x).astype(x.dtype)
            if ref in dead
            else x
            for ref, x in zip(
                judge.edge, self.recording.read(rewrite.before, judge.edge), strict=True
            )
        ]
        check, _ = judge.check(revived)
        if check.verdict is not Verdict.WRONG:
            return None
        return dataclasses.replace(check, summary=f"once dead channels are active, {check.summary}")

    def _has_dead_channel(self, rewrite: Rewrite, ref: Ref) -> bool:
        source, x = rewrite.before[ref.node], self.recording.values.get(ref)
        while isinstance(source.op, ops.Pool | ops.Mean | ops.Reshaping):
            source = rewrite.before[source.inputs[0].node]
        if not isinstance(source.op, ops.Relu) or x is None or x.ndim < 2:
            return False
        others = (tuple(np.delete(range(x.ndim), channels)) for channels in {1, x.ndim - 1})
        return bool(x.size and np.isfinite(x.max())) and not all(x.any(a).all() for a in others)

    def _has_idle_operand(self, rewrite: Rewrite) -> bool:
        """Such as a mask that masks nothing, or an empty KV cache: a rule could drop it unseen.

        A mask that is added is idle at 0, and one that multiplies or selects is idle at 1.
        """
        operands = {ref for node in rewrite.old_nodes for ref in node.inputs}
        data = (ref for ref in operands if rewrite.type_of(ref).content is None)
        values = (self.recording.values.get(ref) for ref in data)
        return any(x is not None and (says_nothing(x) or _is_all_ones(x)) for x in values)

    def _check_further(
        self,
        rewrite: Rewrite,
        first: Check,
        flaws: dict[int, str],
        has_idle_operand: bool,
        max_error: float | None,
    ) -> Check:
        """`first` is the step's verdict on the recorded values; `flaws` tell why they are weak."""
        judge = Judge(rewrite, max_error)
        recorded = self.recording.read(rewrite.before, judge.edge)
        checks = [first]

        def attempt(operands: Arrays, occasion: str) -> Check | None:
            """The failure, if these operands show one."""
            try:
                check, olds = judge.check(operands)
            except WorkbenchError:  # they do not suit the nodes that were replaced
                return None
            if check.verdict is Verdict.WRONG:
                return dataclasses.replace(check, summary=f"{occasion}, {check.summary}")
            if check.ok:
                checks.append(check)
                for index, old in enumerate(olds):
                    if not says_nothing(old):
                        flaws.pop(index, None)
            return None

        made_up = self._made_up(rewrite, judge.edge) if flaws or has_idle_operand else None
        for operands, occasion in _possible_operands(judge, recorded, made_up):
            if failure := attempt(operands, occasion):
                return failure
        for operands in judge.free_operands(made_up or recorded) if max_error is None else ():
            if not flaws:
                break
            if attempt(operands, "") and not all(map(judge.is_settled, flaws)):
                # A rule may rely on what the nodes before these can give, so this proves no fault.
                flaw = next(iter(flaws.values()))
                return Check.not_checked(f"its values are {flaw}, and on other operands it differs")
        for index, flaw in flaws.items():
            if not judge.is_settled(index):
                return Check.not_checked(f"its values are {flaw}")
        missed = judge.coverage.missed
        return Check.not_checked(missed) if missed else _worst(checks)

    def _made_up(self, rewrite: Rewrite, edge: Sequence[Ref]) -> Arrays | None:
        """The values at `edge` in a run on made-up inputs, if there can be one."""
        if edge and self._spare:
            with suppress(WorkbenchError):
                self._spare.record(rewrite.before, (ref.node for ref in edge))
                return self._spare.read(rewrite.before, edge)
        return None

    @cached_property
    def _spare(self) -> Recording | None:
        try:
            return Recording(self._source, valid_inputs(self._source, _MADE_UP_SEED), True)
        except WorkbenchError:
            return None


def _possible_operands(
    judge: Judge, recorded: Arrays, made_up: Arrays | None
) -> Iterator[tuple[Arrays, str]]:
    """More operands that the graph can give the step, each with a phrase for where they arise."""
    if made_up is not None:
        yield made_up, "on made-up inputs"
    if judge.coverage.missed:
        yield recorded, "on the inputs"  # this time, noting which bodies run
    for operands in judge.other_branches(recorded):
        if judge.coverage.missed:
            yield operands, "in a branch that the inputs did not take"


def _is_all_ones(x: np.ndarray) -> bool:
    return bool(x.flat[0] == 1 and (x == 1).all())  # the first element nearly always tells


def _worst(checks: Sequence[Check]) -> Check:
    return max(checks, key=lambda c: (c.verdict is Verdict.WRONG, not c.ok, c.error))
