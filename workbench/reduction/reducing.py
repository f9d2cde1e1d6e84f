"""`reduce`: its arguments, its progress bar, and stopping early."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from workbench.analysis.inputs import given_or_valid_inputs
from workbench.common.wording import plural
from workbench.comparison.recordings import read_arrays
from workbench.ir import Graph, InputError
from workbench.ir.evaluation import Arrays
from workbench.reduction.case import Case, node_count
from workbench.reduction.isolation import Isolated
from workbench.reduction.recording import Recorder, run_on_any_peer
from workbench.reduction.result import INTERRUPT, OUT_OF_TRIES, Reduction
from workbench.reduction.search import Search
from workbench.reduction.tester import Guarded, Tester
from workbench.runtime.worker import WorkerFailure

_SECONDS_FOR_A_NODE = 120  # on a peer


class _OutOfTries(Exception):
    pass


def reduce(
    graph: Graph,
    fails: Callable[[Graph, Any], Any],
    inputs: Any,
    timeout: float | None,
    max_tries: int | None,
    repeat: int,
    shrink_extents: bool,
    isolate: bool,
    progress: bool,
) -> Reduction:
    """The work of `workbench.reduce`."""
    _check_arguments(fails, timeout, max_tries, repeat, isolate)
    by_name = isinstance(inputs, Mapping)
    arrays = given_or_valid_inputs(graph, read_arrays(inputs, "input"))
    test, stopped = Guarded(fails, by_name), None
    with ExitStack() as stack:
        home = inspect.getmodule(fails.func if isinstance(fails, partial) else fails)
        isolated = stack.enter_context(closing(Isolated(test, graph, home))) if isolate else None
        peers = stack.enter_context(closing(Isolated(run_on_any_peer, graph)))
        bar = stack.enter_context(_progress_bar(progress))

        def on_peer(part: Graph, operands: Arrays) -> Arrays | None:
            try:
                return peers(part, operands, _SECONDS_FOR_A_NODE)
            except WorkerFailure:
                return None

        def show() -> None:
            size = plural(node_count(search.best.graph), "node")
            bar.set_postfix_str(f"{size}, {search.stage}", refresh=False)
            bar.update()

        def still_fails(case: Case) -> bool:
            if max_tries is not None and tester.tries + repeat > max_tries:
                raise _OutOfTries
            return tester.still_fails(case)

        recorder, tester = Recorder(graph, on_peer), Tester(test, isolated, timeout, repeat, show)
        search = Search(Case(graph, arrays, recorder), still_fails)
        tester.begin(search.best)
        try:
            search.run(shrink_extents)
            search.stage = "confirming"
            tester.confirm(search.best)
        except KeyboardInterrupt:
            stopped = INTERRUPT
        except _OutOfTries:
            stopped = OUT_OF_TRIES
    small, arrays = search.best.graph, [np.array(x, order="C") for x in search.best.inputs]
    return Reduction(
        small,
        dict(zip(small.input_names, arrays, strict=True)) if by_name else arrays,
        graph,
        tester.tries,
        tester.description,
        stopped,
        tester.mishaps,
        recorder.made_up,
    )


def _progress_bar(is_shown: bool) -> tqdm:
    """Nothing tells how many tries are to come, so it counts them, beside the size so far."""
    layout = "{desc}: try {n_fmt} [{elapsed}{postfix}]"
    return tqdm(desc="Reducing", bar_format=layout, leave=False, miniters=1, disable=not is_shown)


def _check_arguments(fails: Any, timeout: Any, max_tries: Any, repeat: Any, isolate: bool) -> None:
    if not callable(fails):
        raise InputError(f"`fails` is a function of a graph and its inputs; got {fails!r:.60}.")
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) > 0):
        raise InputError(f"`timeout` is a number of seconds above 0; got {timeout!r:.60}.")
    if timeout is not None and not isolate:
        raise InputError("Only another process can be timed out: drop `timeout` or isolate=False.")
    for name, count in (("repeat", repeat), ("max_tries", 1 if max_tries is None else max_tries)):
        if not isinstance(count, numbers.Integral) or count < 1:
            raise InputError(f"`{name}` is a whole number from 1 up; got {count!r:.60}.")
