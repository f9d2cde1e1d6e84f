"""What the widgets run a graph on, and the values of its symbolic dims."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench import analysis
from workbench.ir import Graph, InputError
from workbench.runtime.inputs import bind_dims, given_inputs, usual_extents


def extents_of(graph: Graph, inputs: Any = None) -> dict[str, int]:
    """From `inputs` if they are given, or else the usual ones."""
    if inputs is not None:
        return bind_dims(graph, [x.shape for x in given_inputs(graph, inputs)])
    return usual_extents(graph)


def extents_text(extents: dict[str, int]) -> str:
    return ", ".join(f"{name} = {extent}" for name, extent in extents.items())


def inputs_for(graph: Graph, inputs: Any, sizes: dict[str, int]) -> list[np.ndarray]:
    """The user's inputs, checked, or else made-up ones. Extents not in `sizes` may give way."""
    if inputs is not None:
        return given_inputs(graph, inputs)
    usual = usual_extents(graph)
    sizes = {name: size for name, size in sizes.items() if name in usual}
    try:
        return analysis.valid_inputs(graph, extents=usual | sizes)
    except InputError:
        if usual.keys() == sizes.keys():
            raise
    return analysis.valid_inputs(graph, extents=sizes)
