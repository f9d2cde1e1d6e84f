"""Trying a model at other extents than those of its inputs, where a baked length shows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.comparison.report import Comparison, Trial
from workbench.ir import Graph, InputError, RunError, dims, suggest
from workbench.ir.evaluation import Arrays
from workbench.numerics import Verdict
from workbench.runtime.inputs import bind_dims

Extents = dict[str, int]


def at_other_extents(
    graph: Graph, arrays: Arrays, wanted: Any, compare: Callable[[Arrays], Comparison]
) -> Comparison:
    """The first comparison that finds a fault, or else the one on `arrays`.

    `wanted` is True, a dict of extents by symbol, or a list of such.
    """
    given = bind_dims(graph, [array.shape for array in arrays])
    others = _usual(given) if wanted is True else _checked(wanted, given)
    report = compare(arrays)
    trials = [Trial(given, _verdict(report))]
    for extents in (given | other for other in others):
        if trials[-1].verdict is Verdict.WRONG:
            break
        try:
            found = compare(_resized(graph, arrays, extents))
        except (RunError, InputError) as error:  # the reference does not take these either
            trials.append(Trial(extents, Verdict.NOT_CHECKED, str(error).partition("\n")[0]))
            continue
        trials.append(Trial(extents, _verdict(found)))
        report = found if trials[-1].verdict is Verdict.WRONG else report
    return replace(report, trials=trials)


def _usual(given: Extents) -> list[Extents]:
    """Doubling keeps an extent a multiple of what it was, and one more makes it odd or even."""
    changes = (lambda n: 2 * n or 2, lambda n: n // 2 or 1, lambda n: n + 1)
    found = [{name: change(n)} for change in changes for name, n in given.items()]
    found += [{name: change(n) for name, n in given.items()} for change in changes[:2]]
    distinct = {tuple((given | extents).items()): extents for extents in found}
    return [extents for extents in distinct.values() if given | extents != given]


def _checked(wanted: Any, given: Extents) -> list[Extents]:
    listed = list(wanted) if isinstance(wanted, list | tuple) else [wanted]
    for extents in listed:
        if not isinstance(extents, Mapping):
            raise InputError(f"`other_extents` is True, or dicts of extents; got {wanted!r:.60}.")
        for name, n in extents.items():
            if name not in given:
                raise InputError(f"The inputs have no symbol {name!r}. {suggest(name, given)}")
            if not isinstance(n, int) or n < 0:
                raise InputError(f"The extent {name} is a whole number from 0 up; got {n!r}.")
    return list(map(dict, listed))


def _resized(graph: Graph, arrays: Arrays, extents: Extents) -> Arrays:
    """Cut short or repeated, so that ids stay in range and a mask stays a mask."""
    resized = []
    for node, array in zip(graph.parameters, arrays, strict=True):
        for axis, dim in enumerate(node.type.dims or ()):
            if isinstance(n := dims.substitute(dim, extents), int) and n != array.shape[axis]:
                shape = (*array.shape[:axis], n, *array.shape[axis + 1 :])
                has_data = array.shape[axis] > 0
                array = (
                    array.take(range(n), axis, mode="wrap")
                    if has_data and n
                    else np.zeros(shape, array.dtype)
                )
        resized.append(array)
    return resized


def _verdict(report: Comparison) -> Verdict:
    verdicts = report.verdicts
    return (
        Verdict.WRONG if verdicts.wrong else Verdict.RIGHT if verdicts.ok else Verdict.NOT_CHECKED
    )
