"""The arrays that a model is timed on: the user's own or random ones, at the shapes asked for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.bench.settings import Settings
from workbench.ir import Graph, InputError, TensorType, dims, with_input_shapes
from workbench.runtime import prepare_inputs, random_inputs

if TYPE_CHECKING:
    from workbench.decoding.signature import Signature

_PROMPT = 128

Feed = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]


def choose_inputs(graph: Graph, given: Feed | None, settings: Settings) -> tuple[Feed, list[str]]:
    """The inputs by name, and notes on what was made up."""
    asked = {name: shape for name, shape in settings.shapes.items() if name in shape_names(graph)}
    shaped = with_input_shapes(graph, asked) if asked else graph
    arrays = (
        random_inputs(shaped, settings.seed) if given is None else prepare_inputs(graph, [given])
    )
    feed = dict(zip(graph.input_names, arrays, strict=True))
    shapes = {name: array.shape for name, array in feed.items()}
    wanted = _wanted_shapes(shaped, shapes, extents_of(graph, shapes), settings.batch)
    notes = []
    if given is None:
        guessed = ", ".join(f"{name} = {n}" for name, n in extents_of(shaped, wanted).items())
        notes.append(f"The inputs are random{f', with {guessed}; see --shape' * bool(guessed)}.")
    elif wanted != shapes:
        notes.append("The given inputs are repeated or cut to fit the shapes asked for.")
    return {name: _fitted(name, feed[name], shape) for name, shape in wanted.items()}, notes


def choose_prompt(
    signature: Signature, given: Feed | None, settings: Settings
) -> np.ndarray | None:
    """A decoder's token ids, or None if the inputs or options describe one call instead."""
    from workbench.decoding.feeds import made_up_prompt, plain_prompt

    if settings.shapes or settings.mode != "copy" or not settings.tokens:
        return None
    name = signature.input_names[signature.tokens.position]
    prompt: np.ndarray | None
    if given is None:
        room = (signature.context or math.inf) - settings.tokens - 1
        prompt = made_up_prompt(signature, int(max(min(_PROMPT, room), 1)), settings.seed)
    elif (
        prompt := given[name] if set(given) == {name} else plain_prompt(given, signature)
    ) is None:
        return None
    prompt = np.atleast_2d(prompt)
    return _fitted(
        name, prompt, (settings.batch or len(prompt), settings.prompt or prompt.shape[1])
    )


def shape_names(graph: Graph) -> list[str]:
    """What --shape can set: the inputs, and the symbols of their shapes."""
    return [*graph.input_names, *{name for node in graph.parameters for name in node.type.symbols}]


def extents_of(graph: Graph, shapes: Mapping[str, Sequence[int | str]]) -> dict[str, int]:
    """The symbols that these shapes of inputs fix."""
    pairs = (
        pair
        for node in graph.parameters
        for pair in zip(node.type.dims or (), shapes.get(node.name, ()), strict=False)
    )
    named = ((dims.symbol_name(dim), extent) for dim, extent in pairs)
    return {symbol: extent for symbol, extent in named if symbol and isinstance(extent, int)}


def _wanted_shapes(
    graph: Graph, found: Shapes, extents: Mapping[str, int], batch: int | None
) -> Shapes:
    """The graph's input shapes, with what they leave open taken from the arrays at hand."""
    types = {node.name: node.type.substitute(extents) for node in graph.parameters}
    shapes = found | {name: type.static_shape for name, type in types.items() if type.is_static}
    if batch:
        shapes |= {name: (batch, *shapes[name][1:]) for name in _batched_inputs(graph)}
    return shapes


def _batched_inputs(graph: Graph) -> list[str]:
    """The inputs that start with the first leading symbol; failing one, with the first extent."""
    leading = {node.name: node.type.dims[0] for node in graph.parameters if node.type.dims}
    ranked = sorted(leading.values(), key=lambda dim: isinstance(dim, int))
    return [name for name, dim in leading.items() if dim == ranked[0]]


def _fitted(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Repeating the elements keeps indices and masks valid."""
    if array.shape != shape and (array.ndim != len(shape) or not array.size):
        given = TensorType.of_array(array)
        raise InputError(f"Input {name!r} is {given}, which cannot fill the shape {list(shape)}.")
    for axis, extent in enumerate(shape):
        if extent != array.shape[axis]:
            array = np.take(array, np.arange(extent), axis, mode="wrap")
    return np.asarray(array, order="C")
