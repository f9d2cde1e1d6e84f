"""Made-up inputs that a graph really runs on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench import ops
from workbench.ir import Graph, InputError, UnsupportedError, Value, WorkbenchError, evaluate_graph
from workbench.ops.shapes import View
from workbench.runtime.inputs import given_inputs, random_inputs, usual_extents

_MOST_LENGTHS = 6


def given_or_valid_inputs(graph: Graph, inputs: Any) -> list[np.ndarray]:
    """The arrays for an `inputs=` argument, which may be None."""
    return valid_inputs(graph) if inputs is None else given_inputs(graph, inputs)


def valid_inputs(
    graph: Graph, seed: int = 0, extents: Mapping[str, int] | None = None
) -> list[np.ndarray]:
    """Random inputs on which the interpreter gets through the graph, with finite outputs if any do.

    Indices span the table that they index. `extents` sets symbols by name; left to itself, a
    symbolic batch is 2, so that it is no special case.
    """
    ran, failure = None, None
    for inputs in _candidates(graph, seed, extents or {}):
        try:
            outputs = evaluate_graph(graph, inputs)
        except UnsupportedError:  # there is no telling
            return inputs
        except (WorkbenchError, MemoryError) as error:
            failure = failure or error
            continue
        if ran is not None and [x.shape for x in inputs] != [x.shape for x in ran]:
            break  # the shapes were not what was wrong
        if not inputs or all(np.isfinite(y).all() for y in outputs):
            return inputs
        ran = ran or inputs
    if ran is None:
        raise InputError(f"The graph does not run on made-up inputs, so give `inputs`. {failure}")
    return ran


def _candidates(graph: Graph, seed: int, given: Mapping[str, int]) -> Iterator[list[np.ndarray]]:
    usual = usual_extents(graph)
    choices = [{name: max(extent, 2) for name, extent in usual.items()}, usual]
    # One length may be the sum of two others, as a decoder's mask spans its cache and its tokens.
    lengths = [name for name, extent in usual.items() if extent > 1][:_MOST_LENGTHS]
    choices += [{**choices[0], name: 2 * usual[name]} for name in lengths if len(lengths) > 1]
    choices += [dict.fromkeys(usual, extent) for extent in (1, 2, 64)]
    choices = [{**choice, **given} for choice in choices]
    generator = np.random.default_rng(seed)
    for number, extents in enumerate(choices):
        if extents in choices[:number]:
            continue
        inputs = random_inputs(graph, seed, extents)
        yield [_spread(x, data, generator) for x, data in zip(graph.inputs, inputs, strict=True)]
        # Ones and positive numbers suit divisors, logarithms, variances, lengths and scales.
        yield [
            np.asarray(abs(data) + 0.25 if x.dtype.is_float else np.ones_like(data), data.dtype)
            for x, data in zip(graph.inputs, inputs, strict=True)
        ]


def _spread(x: Value, data: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    rows = _rows_indexed(x) if x.dtype.is_integer else []
    if not rows or min(rows) < 1:
        return data
    limit = min(*rows, x.dtype.limits[1])
    return np.asarray(generator.integers(0, limit, data.shape)).astype(data.dtype)


def _rows_indexed(x: Value, hops: int = 4) -> list[int]:
    """The sizes of the tables that `x`, reshaped or converted, is an index into."""
    rows = []
    for user in x.users:
        if isinstance(user.op, ops.Gather) and user.inputs[1] == x and user.inputs[0].type.dims:
            extent = user.inputs[0].shape[user.op.axis]
            rows += [extent] if isinstance(extent, int) else []
        elif hops and isinstance(user.op, View | ops.Convert) and user.inputs[0] == x:
            rows += _rows_indexed(user.output, hops - 1)
    return rows
