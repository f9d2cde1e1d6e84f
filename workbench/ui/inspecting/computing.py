"""What Compute values runs a graph on, and the sentence that says so."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.analysis.inputs import MadeUpInputs, made_up_inputs
from workbench.ir import Graph, InputError
from workbench.runtime.extents import usual_extents
from workbench.runtime.inputs import given_inputs, random_inputs
from workbench.ui.inputs import extents_text
from workbench.ui.inspecting.observed_run import ObservedRun, observe_run


class Computed(NamedTuple):
    """A run, and a sentence on the inputs that it had."""

    run: ObservedRun
    inputs: str


def compute(graph: Graph, inputs: Any, extents: Mapping[str, int]) -> Computed:
    """On the user's `inputs`, or if those are None, on made-up ones of these `extents`."""
    if inputs is not None:
        return Computed(observe_run(graph, given_inputs(graph, inputs)), "On your inputs.")
    usual = usual_extents(graph)
    wanted = {name: extents.get(name, extent) for name, extent in usual.items()}
    made = _make_up(graph, wanted, usual)
    sentences = [f"On made-up inputs{' at ' * bool(made.extents)}{extents_text(made.extents)}."]
    if any(made.extents.get(name, extent) != extent for name, extent in wanted.items()):
        sentences.append(f"The model does not run at {extents_text(wanted)}.")
    sentences += [made.note] if made.note else []
    return Computed(observe_run(graph, made.arrays), " ".join(sentences))


def _make_up(graph: Graph, wanted: dict[str, int], usual: dict[str, int]) -> MadeUpInputs:
    """Sizes left as usual may give way. If nothing runs, plain random inputs will show why."""
    chosen = {name: extent for name, extent in wanted.items() if extent != usual[name]}
    for extents in [wanted] if chosen == wanted else [wanted, chosen]:
        with contextlib.suppress(InputError):
            return made_up_inputs(graph, extents=extents)
    return MadeUpInputs(random_inputs(graph, extents=wanted), wanted)
