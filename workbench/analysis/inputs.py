"""Made-up inputs that a graph really runs on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench import ops
from workbench.ir import (
    Graph,
    InputError,
    Terminal,
    UnsupportedError,
    Value,
    WorkbenchError,
    dims,
    evaluate_graph,
)
from workbench.ir.graph import require_graph
from workbench.ir.table import with_bodies
from workbench.ops.shapes import Reshaping
from workbench.runtime.extents import solve_extents, usual_extents
from workbench.runtime.inputs import given_inputs, random_inputs

_LONGEST_START = 64  # an image this wide still has several pixels after five strides
_MOST_LENGTHS = 6


class MadeUpInputs(NamedTuple):
    """`note` says so if the first values drawn had to be changed, as they gave NaN or failed."""

    arrays: list[np.ndarray]
    extents: dict[str, int]
    note: str | None = None


def given_or_valid_inputs(graph: Graph, inputs: Any, uneven: bool = False) -> list[np.ndarray]:
    """The arrays for an `inputs=` argument, which may be None."""
    if inputs is not None:
        return given_inputs(graph, inputs)
    return made_up_inputs(graph, uneven=uneven).arrays


def valid_inputs(
    graph: Graph, seed: int = 0, extents: Mapping[str, int] | None = None
) -> list[np.ndarray]:
    """Random inputs on which the interpreter gets through the graph, with finite outputs if any do.

    Indices span the table that they index. `extents` sets symbols by name. The others get the
    values that the graph forces, or else low ones; a batch is 2, so that it is no special case.
    """
    return made_up_inputs(graph, seed, extents).arrays


def made_up_inputs(
    graph: Graph, seed: int = 0, extents: Mapping[str, int] | None = None, uneven: bool = False
) -> MadeUpInputs:
    """As `valid_inputs`, with what was chosen.

    With `uneven`, an input's last two symbolic axes differ in length if the graph lets them, so
    that a check sees a height taken for a width.
    """
    failure = None
    for chosen in _extents_to_try(require_graph(graph), extents or {}, uneven):
        ran, trouble = None, ""
        for arrays, change in _values_to_try(graph, seed, chosen):
            note = f"Random inputs {trouble}, so {change}." if trouble else None
            try:
                outputs = evaluate_graph(graph, arrays)
            except UnsupportedError:  # there is no telling
                return MadeUpInputs(arrays, chosen, note)
            except (WorkbenchError, MemoryError) as error:
                failure, trouble = failure or error, trouble or "made the run fail"
                continue
            if not arrays or all(np.isfinite(y).all() for y in outputs):
                return MadeUpInputs(arrays, chosen, note)
            ran = ran or MadeUpInputs(arrays, chosen, note)
            trouble = trouble or "gave NaN or infinity"
        if ran:  # the shapes were not what was wrong
            return ran
    raise InputError(f"The graph does not run on made-up inputs, so give `inputs`. {failure}")


def _extents_to_try(
    graph: Graph, given: Mapping[str, int], uneven: bool
) -> Iterator[dict[str, int]]:
    """The first is right unless the graph asks for something that its types do not show."""
    usual = usual_extents(graph)
    low = {name: min(max(extent, 2), _LONGEST_START) for name, extent in usual.items()}
    starts = [low, usual]
    # Only a run tells whether the graph takes uneven extents, and an unknown op allows no run.
    work = (node.op for node in with_bodies(graph.order) if not isinstance(node.op, Terminal))
    if uneven and all(op.can_evaluate for op in work):
        starts.insert(0, _uneven(graph, low))
    # One length may be the sum of two others, as a decoder's mask spans its cache and its tokens.
    lengths = [name for name, extent in usual.items() if extent > 1][:_MOST_LENGTHS]
    starts += [low | {name: 2 * low[name]} for name in lengths if len(lengths) > 1]
    starts += [dict.fromkeys(usual, extent) for extent in (1, 2)]
    tried = []
    for start in starts:
        if (extents := solve_extents(graph, start, given)) not in tried:
            tried.append(extents)
            yield extents


def _uneven(graph: Graph, extents: Mapping[str, int]) -> dict[str, int]:
    """Growing by half keeps a length divisible by strides: 64 beside 64 becomes 96."""
    found = dict(extents)
    for node in graph.parameters:
        names = [*filter(None, dict.fromkeys(map(dims.symbol_name, node.type.dims or ())))]
        if len(names) > 1 and found[names[-2]] == found[names[-1]]:
            found[names[-1]] = extents[names[-1]] * 3 // 2
    return found


def _values_to_try(
    graph: Graph, seed: int, extents: Mapping[str, int]
) -> Iterator[tuple[list[np.ndarray], str]]:
    """Each set of arrays, with how it differs from the first."""
    generator = np.random.default_rng(seed)
    drawn = random_inputs(graph, seed, extents)
    pairs = [(x, _spread(x, data, generator)) for x, data in zip(graph.inputs, drawn, strict=True)]
    yield [data for _, data in pairs], ""

    # Ones and positive numbers suit divisors, logarithms, variances, lengths, masks and scales.
    def tamed(x: Value, data: np.ndarray) -> np.ndarray:
        return np.asarray(abs(data) + 0.25 if x.dtype.is_float else np.ones_like(data), data.dtype)

    are_indices = [x.dtype.is_integer and bool(_rows_indexed(x)) for x, _ in pairs]
    change = "floats were made positive and integers 1"
    if any(are_indices):
        kept = zip(pairs, are_indices, strict=True)
        yield [pair[1] if keep else tamed(*pair) for pair, keep in kept], f"{change}, but indices"
    yield [tamed(*pair) for pair in pairs], change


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
        elif hops and isinstance(user.op, Reshaping | ops.Convert) and user.inputs[0] == x:
            rows += _rows_indexed(user.output, hops - 1)
    return rows
