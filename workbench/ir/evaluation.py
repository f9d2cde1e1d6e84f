"""The plain NumPy walk. Ops with bodies use it, and the interpreter is built on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from workbench.common.errors import GraphError, RunError
from workbench.ir.dtypes import DType
from workbench.ir.node import Node, Ref
from workbench.ir.op import Op

if TYPE_CHECKING:
    from workbench.ir.graph import Graph

Arrays = Sequence[np.ndarray]


class Datum(Protocol):
    """A NumPy array, or a tensor on a device that `numpy.asarray` brings to the host."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> DType | np.dtype[Any]: ...

    @property
    def nbytes(self) -> int: ...

    def __array__(self) -> np.ndarray: ...


def evaluate_op(op: Op, inputs: Arrays, dtypes: Sequence[DType]) -> list[np.ndarray]:
    """Run one op. Narrow types are computed wide and rounded once, to `dtypes`, at the end."""
    try:
        with np.errstate(all="ignore"):  # overflow, NaN and infinity are values here, not faults
            if op.widens:
                inputs = [x.astype(DType.of(x.dtype).widened.numpy, copy=False) for x in inputs]
            produced = op.evaluate(*inputs)
            outputs = produced if isinstance(produced, tuple | list) else (produced,)
            return [
                np.asarray(y)
                if dtype is DType.unknown
                else np.asarray(y).astype(dtype.numpy, copy=False)
                for y, dtype in zip(outputs, dtypes, strict=True)
            ]
    except (ValueError, IndexError, GraphError, MemoryError) as error:  # what types left open
        raise RunError(str(error)) from error


def evaluate_node(node: Node, inputs: Arrays) -> list[np.ndarray]:
    """Run one node; an error names it."""
    try:
        outputs = evaluate_op(node.op, inputs, [t.dtype for t in node.types])
        if not node.op.is_built_in():
            _check_shapes(node, outputs)
        return outputs
    except RunError as error:
        shapes = ", ".join(str(list(x.shape)) for x in inputs)
        raise RunError(f"{node} failed on inputs of shapes {shapes}: {error}") from error


def _check_shapes(node: Node, outputs: Arrays) -> None:
    """Broadcasting would hide a slip in an op that a user wrote."""
    for declared, array in zip(node.types, outputs, strict=True):
        if not declared.is_compatible(declared.with_shape(array.shape)):
            raise RunError(
                f"`evaluate` gave shape {list(array.shape)}, but `infer` said {declared}"
            )


def evaluate_graph(
    graph: Graph,
    inputs: Arrays,
    run_node: Callable[[Node, Arrays], Arrays] = evaluate_node,
) -> list[np.ndarray]:
    """Run a graph on unchecked inputs. The outputs may share memory with inputs and constants.

    `run_node` is called for every node but the parameters: wrap `evaluate_node` to time or record.
    """
    values = {Ref(node.id): x for node, x in zip(graph.parameters, inputs, strict=True)}
    for node, expired in graph.schedule:
        outputs = run_node(node, [values[ref] for ref in node.inputs])
        values.update(zip(node.outputs, outputs, strict=True))
        for ref in expired:
            del values[ref]
    return [values[Ref(node.id)] for node in graph.results]
