"""Running the test: what counts as the same failure, how long a try may take, and flakiness."""

from __future__ import annotations

import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import Graph, InputError, WorkbenchError, parameter
from workbench.ir.evaluation import Arrays
from workbench.reduction.case import Case
from workbench.reduction.isolation import Isolated
from workbench.reduction.predicates import Command, Predicate, Symptom
from workbench.runtime.worker import WorkerFailure, WorkerTimeout

_FIRST_SECONDS = 600.0  # for the whole model, if the user sets no limit
_LEAST_SECONDS, _SLOWDOWN = 10.0, 10  # then a try may take this long, or this many times the first
_CONFIRMATIONS = 4
_CRASHED, _HUNG, _RAISED, _INTERRUPTED = "crashed", "timed out", "raised an error", "interrupted"


@dataclass(frozen=True)
class Guarded:
    """The user's test, as a function that gives a symptom or None and raises nothing."""

    fails: Callable[[Graph, Any], Any]
    by_name: bool

    def __call__(self, graph: Graph, inputs: Arrays) -> Symptom | None:
        arrays = [np.array(x) for x in inputs]  # the test may write to them
        try:
            if isinstance(self.fails, Predicate):
                return self.fails.symptom(graph, arrays)
            named = dict(zip(graph.input_names, arrays, strict=True))
            return (
                Symptom("fails", "")
                if self.fails(graph, named if self.by_name else arrays)
                else None
            )
        except KeyboardInterrupt:
            return Symptom(_INTERRUPTED, "")
        except WorkbenchError as error:
            return Symptom(_RAISED, str(error))
        except (Exception, SystemExit) as error:
            frames = error.__traceback__ and error.__traceback__.tb_next
            return Symptom(_RAISED, "".join(traceback.format_exception(None, error, frames)))


class Tester:
    """`tries` counts every run of the test; `mishaps` counts those that gave no answer."""

    def __init__(
        self,
        test: Guarded,
        isolated: Isolated | None,
        timeout: float | None,
        repeat: int,
        on_try: Callable[[], None],
    ) -> None:
        self._test, self._isolated, self._repeat, self._on_try = test, isolated, repeat, on_try
        self._timeout, self._seconds = timeout, timeout or _FIRST_SECONDS
        self._kind = ""
        self.description = ""
        self.tries = 0
        self.mishaps: Counter[str] = Counter()

    def begin(self, case: Case) -> None:
        """Learn how the whole model fails, and see that it does so twice."""
        began = time.monotonic()
        symptom = next(filter(None, (self._run(case) for _ in range(self._repeat))), None)
        if symptom is None:
            raise InputError(f"The model does not fail to begin with: {self._why_it_passes(case)}.")
        if symptom.kind == _RAISED:
            raise InputError(
                "The test raised an error on the whole model. If that error is the fault, catch it "
                f"and return True, or use `refuses`.\n{symptom.description.rstrip()}"
            )
        if symptom.kind == _HUNG and self._timeout is None:
            raise InputError(
                f"The test did not end in {_FIRST_SECONDS:g} s on the whole model. Set a timeout: "
                "a longer one if it is slow, or a short one if the hang is the fault."
            )
        self._kind, self.description = symptom
        self._seconds = self._timeout or max(_LEAST_SECONDS, _SLOWDOWN * (time.monotonic() - began))
        self._require_failure(case, "the whole model")
        if isinstance(self._test.fails, Command):
            self._require_a_pass(case)

    def still_fails(self, case: Case) -> bool:
        return self._verdict(case) is True

    def confirm(self, case: Case) -> None:
        """In a fresh process, so that the result owes nothing to the tries before it."""
        if self._isolated:
            self._isolated.restart()
        for _ in range(1 if self._kind in (_CRASHED, _HUNG) else _CONFIRMATIONS):
            self._require_failure(case, "the reduced model")

    def _verdict(self, case: Case) -> bool | None:
        """None if the test gave no answer."""
        verdict: bool | None = False
        for _ in range(self._repeat):
            symptom = self._run(case)
            if symptom and symptom.kind == self._kind:
                self.description = symptom.description
                return True
            if symptom and symptom.kind in (_CRASHED, _HUNG, _RAISED):
                self.mishaps[symptom.kind] += 1
                verdict = None
        return verdict

    def _run(self, case: Case) -> Symptom | None:
        symptom: Symptom | None
        try:
            if self._isolated:
                symptom = self._isolated(case.graph, case.inputs, self._seconds)
            else:
                symptom = self._test(case.graph, case.inputs)
        except WorkerTimeout:
            symptom = Symptom(_HUNG, f"the test does not end in {self._seconds:g} s")
        except WorkerFailure as error:
            symptom = Symptom(_CRASHED, f"the test crashes ({error})")
        if symptom and symptom.kind == _INTERRUPTED:
            raise KeyboardInterrupt
        self.tries += 1
        self._on_try()
        return symptom

    def _require_failure(self, case: Case, what: str) -> None:
        if self._verdict(case) is False:
            raise InputError(
                f"The test is flaky: {what} failed, and then did not fail in the same way. Make "
                "the test repeatable, or raise `repeat`: one failure in that many runs counts."
            )

    def _require_a_pass(self, case: Case) -> None:
        """A script with a slip in it fails on every model, and would blame an innocent node."""
        x = parameter("x", "f32", (1,))
        trivial = case.derive(Graph([x], {"y": ops.Identity()(x)}), [np.ones(1, np.float32)])
        if (symptom := self._run(trivial)) and symptom.kind == self._kind:
            raise InputError(
                "The command fails in the same way on a model that only copies its input: "
                f"{symptom.description}. It must read the model and the inputs that it is given. "
                "To count only one message as the failure, set `match`."
            )

    def _why_it_passes(self, case: Case) -> str:
        fails = self._test.fails
        if isinstance(fails, Predicate):
            return fails.why_it_passes(case.inputs)
        return "the test must return True for a model that has the fault"
