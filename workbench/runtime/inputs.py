"""Checking the arrays that a graph is called on, and making some up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.common.wording import plural
from workbench.ir import DType, Graph, InputError, Node, SymbolicDim, TensorType, dims, suggest
from workbench.ir.dims import Dim, Shape
from workbench.ir.graph import require_graph
from workbench.rewrite.defaults import inputs_with_defaults
from workbench.runtime.conversion import as_array_of
from workbench.runtime.extents import solve_extents, usual_extents


class InputSignature:
    """Checks calls against a graph's inputs. Inputs that are alike are checked once."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._nodes = graph, graph.parameters
        types = (node.type.dtype for node in self._nodes)
        self._dtypes = [None if each is DType.unknown else each.numpy for each in types]
        numbers: dict[Shape | None, int] = {}
        self._kinds = [numbers.setdefault(node.type.dims, len(numbers)) for node in self._nodes]
        self._patterns = [
            shape and [dims.symbol_name(dim) or dim for dim in shape] for shape in numbers
        ]
        """For each kind of input, its extents, with a bare symbol as its name."""

    def arrays(self, arguments: Sequence[Any]) -> list[np.ndarray]:
        """Arrays of the graph's input types, from arguments in order or from one dict by name."""
        if len(arguments) == 1 and isinstance(arguments[0], Mapping):
            arguments = _in_order(self.graph, arguments[0])
        if len(arguments) != len(self._nodes):
            names = ", ".join(self.graph.input_names[:8]) + ", ..." * (len(self._nodes) > 8)
            count = plural(len(self._nodes), "input")
            is_packed = len(arguments) == 1 and isinstance(arguments[0], list | tuple)
            hint = " If that list holds them, unpack it with `*`." if is_packed else ""
            raise InputError(f"The graph takes {count} ({names}), but got {len(arguments)}.{hint}")
        arrays = [
            data if type(data) is np.ndarray and data.dtype is dtype else as_input(node, data)
            for node, dtype, data in zip(self._nodes, self._dtypes, arguments, strict=True)
        ]
        self.bind([array.shape for array in arrays])
        return arrays

    def bind(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """The value of each symbol in the graph's input types, given the inputs' shapes."""
        binding: dict[str, int] = {}
        formulas: list[tuple[Any, Dim, int]] = []
        cases = list(zip(self._kinds, shapes, strict=True))
        for case in dict.fromkeys(cases):
            pattern, shape = self._patterns[case[0]], case[1]
            if pattern is None:
                continue
            if len(pattern) != len(shape):
                raise _wrong_shape(self._nodes[cases.index(case)], shape)
            for dim, extent in zip(pattern, shape, strict=True):
                if not isinstance(dim, str):
                    formulas += [(case, dim, extent)] if dim != extent else ()
                elif binding.setdefault(dim, extent) != extent:
                    raise self._conflict(self._nodes[cases.index(case)], shape, dim, binding[dim])
        for case, formula, extent in formulas:
            wanted = dims.substitute(formula, binding)
            if not isinstance(wanted, SymbolicDim) and wanted != extent:
                raise _wrong_shape(self._nodes[cases.index(case)], case[1])
        return binding

    def _conflict(self, node: Node, shape: Sequence[int], name: str, value: int) -> InputError:
        symbol = dims.symbol(name)
        first = next(each for each in self._nodes if symbol in (each.type.dims or ()))
        return InputError(
            f"Input {node.name!r} has shape {list(shape)}, but it is {node.type}, and "
            f"{first.name!r} has {symbol} = {value}. If the two may differ, give "
            "`load` the shapes of the inputs, with None for each extent that is free."
        )


def prepare_inputs(graph: Graph, arguments: Sequence[Any]) -> list[np.ndarray]:
    """Arrays of the graph's input types, from arguments in order or from one dict by name."""
    return InputSignature(graph).arrays(arguments)


def given_inputs(graph: Graph, inputs: Any) -> list[np.ndarray]:
    """As `prepare_inputs`, for an `inputs=` argument: a list, a dict or one array."""
    return prepare_inputs(graph, inputs if isinstance(inputs, list | tuple) else [inputs])


def bind_dims(graph: Graph, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    """The value of each symbol in the graph's input types, given the inputs' shapes."""
    return InputSignature(graph).bind(list(map(tuple, shapes)))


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
