"""Where the values at a cut come from: the interpreter, else a peer, else a random draw."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.backends.peers import PEERS, installed_peers
from workbench.comparison.cutting import as_model, input_for
from workbench.comparison.peers import run_on
from workbench.ir import (
    Constant,
    DType,
    Graph,
    Node,
    Ref,
    RunError,
    TensorType,
    UnsupportedError,
    Value,
    WorkbenchError,
    evaluate_graph,
    evaluate_node,
)
from workbench.ir.cutting import cut_values
from workbench.ir.evaluation import Arrays
from workbench.ops.control import ControlFlow, RunBody
from workbench.runtime.inputs import random_array

_LONGEST_LOOP = 60.0  # seconds. A cut, or the fault itself, may make a loop endless.


def interpret(node: Node, operands: Arrays) -> Arrays:
    """The interpreter, but that it gives up on a loop that does not end."""
    if isinstance(node.op, ControlFlow) and node.op.bodies:
        return [np.asarray(y) for y in node.op.execute(body_runner(), *operands)]
    return evaluate_node(node, operands)


def body_runner() -> RunBody:
    deadline = time.monotonic() + _LONGEST_LOOP

    def run(body: Graph, arguments: Sequence[Any]) -> Arrays:
        if time.monotonic() > deadline:
            raise RunError(f"a loop did not end in {_LONGEST_LOOP:g} s")
        return evaluate_graph(body, arguments, interpret)

    return run


def run_on_any_peer(graph: Graph, inputs: Arrays) -> Arrays | None:
    for name in installed_peers():
        try:
            outputs = run_on(PEERS[name](), graph, inputs)
            return [y for y in outputs if isinstance(y, np.ndarray) and DType.of(y.dtype)]
        except WorkbenchError:
            continue
    return None


class Recorder:
    """Gives a value for every node of `source`, or of a cut of it.

    `on_peer` is `run_on_any_peer`, wherever that is safe to run. `made_up` collects the nodes that
    nothing could run.
    """

    def __init__(self, source: Graph, on_peer: Callable[[Graph, Arrays], Arrays | None]) -> None:
        self._source, self._on_peer = source, on_peer
        self._refused: set[str] = set()
        self.made_up: dict[str, str] = {}  # the op, by the node's name

    def __call__(self, node: Node, operands: Arrays) -> Arrays:
        try:
            return interpret(node, operands)
        except UnsupportedError:
            if node.name not in self._refused:
                outputs = self._on_peer(*self._alone(node, operands))
                if outputs is not None and len(outputs) == len(node.types):
                    return outputs
                self._refused.add(node.name)
        except RunError:
            pass
        self.made_up[node.name] = node.op.label
        generator = np.random.default_rng(0)
        return [random_array(_likely_type(type, operands), generator) for type in node.types]

    def _alone(self, node: Node, operands: Arrays) -> tuple[Graph, Arrays]:
        """A weight stays one, since some kernels take no other."""
        origin = next((x for x in self._source.order if x.origin is node.origin), None)
        stand_ins: dict[Ref, Value] = {}
        fed: list[tuple[Value, np.ndarray]] = []
        for slot, (ref, array) in enumerate(zip(node.inputs, operands, strict=True)):
            was = origin and self._source.nodes[origin.inputs[slot].node].op
            if isinstance(was, Constant) and was.tensor.type.dims == array.shape:
                stand_ins.setdefault(ref, was(name=f"weight_{slot}"))
            elif ref not in stand_ins:
                stand_ins[ref] = input_for(array, f"input_{slot}")
                fed.append((stand_ins[ref], array))
        outputs = cut_values({node.id: node}, node.outputs, stand_ins.get)
        names = [f"output_{index}" for index in range(len(outputs))]
        return as_model(self._source, [x for x, _ in fed], outputs, names), [x for _, x in fed]


def _likely_type(declared: TensorType, operands: Arrays) -> TensorType:
    """What the file leaves open is taken from the first operand, as most ops keep its type."""
    like = TensorType.of_array(operands[0]) if operands else TensorType(DType.f32, ())
    dtype = like.dtype if declared.dtype is DType.unknown else declared.dtype
    if declared.dims is None:
        return TensorType(dtype, like.dims)
    pairs = zip(declared.dims, (*like.shape, *[1] * declared.rank), strict=False)
    return TensorType(dtype, tuple(dim if isinstance(dim, int) else n for dim, n in pairs))
