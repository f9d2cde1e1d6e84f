"""Comparing two models, or two engines, layer by layer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench.comparison.report import Comparison, OutputReport, TensorReport, Unpaired
from workbench.runtime import Backend

__all__ = ["Comparison", "OutputReport", "TensorReport", "Unpaired", "compare"]


def compare(
    executable: Any,
    inputs: Any = None,
    tolerance: float | None = None,
    *,
    reference: Any = None,
    backend: str | Backend | None = None,
    shapes: Mapping[str, Any] | None = None,
    other_extents: Any = False,
    tokens: int | None = None,
) -> Comparison:
    """Find the layer where a model departs from a `reference`, or an engine from the interpreter.

    Each side is a path, a graph, a trace or an executable; the reference may also be recorded
    outputs, or a torch module. `backend` runs the sides that are not compiled yet. `inputs` is a
    list, a dict or a file of arrays; without it, valid ones are made up. `tolerance` is one bound
    on every error, in place of those that follow from the element types. `shapes` is for `load`.
    `other_extents` tries more sizes of the symbolic dims: True, or dicts such as `{"length": 9}`.

    Two decoders also generate from the prompt, until they part or have made `tokens` tokens (32 by
    default). Either may be a `Decoder`, and `inputs` may be the token ids alone.
    """
    from workbench.comparison.comparing import compare_sides  # `import workbench` stays quick

    return compare_sides(
        executable, reference, inputs, backend, tolerance, shapes, other_extents, tokens
    )
