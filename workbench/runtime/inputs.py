"""Checking the arrays that a graph is called on, and making some up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.common.wording import plural
from workbench.ir import DType, Graph, InputError, Node, SymbolicDim, TensorType, dims, suggest
from workbench.ir.graph import require_graph
from workbench.rewrite.defaults import inputs_with_defaults
from workbench.runtime.conversion import as_array_of
from workbench.runtime.extents import solve_extents, usual_extents


def prepare_inputs(graph: Graph, arguments: Sequence[Any]) -> list[np.ndarray]:
    """Arrays of the graph's input types, from arguments in order or from one dict by name."""
    if len(arguments) == 1 and isinstance(arguments[0], Mapping):
        arguments = _in_order(graph, arguments[0])
    if len(arguments) != len(graph.parameters):
        names = ", ".join(graph.input_names[:8]) + ", ..." * (len(graph.parameters) > 8)
        count = plural(len(graph.parameters), "input")
        is_packed = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
        hint = " If that list holds them, unpack it with `*`." if is_packed else ""
        raise InputError(f"The graph takes {count} ({names}), but got {len(arguments)}.{hint}")
    arrays = [as_input(node, data) for node, data in zip(graph.parameters, arguments, strict=True)]
    bind_dims(graph, [array.shape for array in arrays])
    return arrays


def given_inputs(graph: Graph, inputs: Any) -> list[np.ndarray]:
    """As `prepare_inputs`, for an `inputs=` argument: a list, a dict or one array."""
    return prepare_inputs(graph, inputs if isinstance(inputs, list | tuple) else [inputs])


def bind_dims(graph: Graph, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    """The value of each symbol in the graph's input types, given the inputs' shapes."""
    binding: dict[str, int] = {}
    bound_by: dict[str, str] = {}
    formulas = []
    for node, shape in zip(graph.parameters, shapes, strict=True):
        declared = node.type.dims
        if declared is None or declared == shape:
            continue
        if len(declared) != len(shape):
            raise _wrong_shape(node, shape)
        for dim, extent in zip(declared, shape, strict=True):
            if (name := dims.symbol_name(dim)) is None:
                formulas.append((node, shape, dim, extent))
            elif binding.setdefault(name, extent) != extent:
                raise InputError(
                    f"Input {node.name!r} has shape {list(shape)}, but it is {node.type}, and "
                    f"{bound_by[name]!r} has {dim} = {binding[name]}. If the two may differ, give "
                    "`load` the shapes of the inputs, with None for each extent that is free."
                )
            else:
                bound_by.setdefault(name, node.name)
    for node, shape, dim, extent in formulas:
        wanted = dims.substitute(dim, binding)
        if not isinstance(wanted, SymbolicDim) and wanted != extent:
            raise _wrong_shape(node, shape)
    return binding


def as_input(node: Node, data: Any) -> np.ndarray:
    """`data` as an array of the parameter's element type, if no more than rounding is lost."""
    return as_array_of(node.type.dtype, data, f"Input {node.name!r}")


def random_inputs(
    graph: Graph, seed: int = 0, extents: Mapping[str, int] | int | None = None
) -> list[np.ndarray]:
    """Floats in [-1, 1], and integers of 0 or 1, which are valid as indices and masks.

    `extents` gives symbolic dims their values: one for all, or by name. The others get the values
    that the graph forces, or else those of `usual_extents`.
    """
    generator = np.random.default_rng(seed)
    binding = usual_extents(require_graph(graph))
    given = dict.fromkeys(binding, extents) if isinstance(extents, int) else extents or {}
    for name in given.keys() - binding.keys():
        raise InputError(f"No input has a symbolic extent {name!r}. {suggest(name, binding)}")
    binding = solve_extents(graph, binding, given)
    arrays = []
    for node in graph.parameters:
        if node.type.dims is None or node.type.dtype is DType.unknown:
            raise InputError(f"Input {node.name!r} is {node.type}: give its shape, or give inputs.")
        try:
            arrays.append(random_array(node.type.substitute(binding), generator))
        except (MemoryError, ValueError) as error:
            raise InputError(f"Cannot make up input {node.name!r}, {node.type}: {error}") from None
    return arrays


def random_array(type: TensorType, generator: np.random.Generator) -> np.ndarray:
    """An array of a static type, drawn as `random_inputs` does, but for its known content."""
    shape, dtype = type.static_shape, type.dtype
    data = generator.uniform(-1, 1, shape) if dtype.is_float else generator.integers(0, 2, shape)
    array = np.asarray(data).astype(dtype.numpy)
    for place, item in enumerate(type.content or ()):
        if isinstance(item, int):
            array.flat[place] = item
    return array


def _in_order(graph: Graph, by_name: Mapping[str, Any]) -> list[Any]:
    names = graph.input_names
    for name in by_name.keys() - set(names):
        if name in inputs_with_defaults(graph):
            raise InputError(f"Input {name!r} has a default, which is used here: leave it out.")
        raise InputError(f"The graph has no input {name!r}. {suggest(name, names)}")
    if missing := [name for name in names if name not in by_name]:
        raise InputError(f"These inputs are missing: {', '.join(map(repr, missing))}.")
    return [by_name[name] for name in names]


def _wrong_shape(node: Node, shape: Sequence[int]) -> InputError:
    return InputError(f"Input {node.name!r} has shape {list(shape)}, but it is {node.type}.")
