"""A compiled training step, and the state that stays on its device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from workbench import distributed, passes
from workbench.autodiff.lifting import with_weights_outside
from workbench.autodiff.weights import named_leaves
from workbench.formats.loading import load_saved
from workbench.formats.wbg import write_wbg
from workbench.ir import Constant, FormatError, Graph, InputError, Tensor, constant
from workbench.ir.files import PathLike, as_path
from workbench.runtime import Backend, Profile, create_backend, prepare_inputs
from workbench.training.optimizers import SGD, Optimizer
from workbench.training.step import RATE, STEP, build_step

CHECKPOINT_VERSION = 1


class Trainer:
    """Trains the constants of a graph whose first output is the loss.

    `weights` names them; by default they are the float constants that are not scalars or a
    BatchNorm's statistics. `updates` maps other constants to the outputs that give their next
    values. With `data_parallel`, each rank of the MPI job gives `step` its share of the batch.
    """

    def __init__(
        self,
        loss: Graph,
        optimizer: Optimizer | None = None,
        weights: Any = None,
        *,
        updates: Mapping[str, str] | None = None,
        data_parallel: bool = False,
        backend: str | Backend = "opencl",
        device: Any = None,
        target: str | None = None,
    ) -> None:
        optimizer = SGD() if optimizer is None else optimizer
        if not isinstance(loss, Graph) or not isinstance(optimizer, Optimizer):
            raise InputError("A trainer takes a graph and an optimiser, such as `Adam()`.")
        loss = with_weights_outside(loss)
        self.loss, self.optimizer = loss, optimizer
        self.learning_rate = optimizer.learning_rate  # may be changed between steps
        self.steps = 0
        self._world = distributed.init() if data_parallel else None
        graph, state, self._weights = build_step(loss, optimizer, weights, updates or {})
        chosen = create_backend(backend, device=device, target=target)
        pipeline = [distributed.DataParallel(), "default"] if data_parallel else None
        self.executable = chosen.compile(passes.optimize(graph, pipeline))
        self._tensors = {p.name: chosen.tensor(p.type.dtype, p.type.dims) for p in graph.parameters}
        self._results = {
            y.name: chosen.tensor(y.type.dtype) for y in graph.results[: len(loss.results)]
        }
        self._state = {name: self._tensors[name] for name in state}
        self._restore(state)

    def step(self, *inputs: Any) -> float:
        """Train on one batch, given as for an executable. Returns the loss before the update."""
        for name, array in self._feed(inputs).items():
            self._tensors[name].write(array)
        outputs = [*self._results.values(), *self._state.values()]
        self.executable.call(outputs, list(self._tensors.values()), validate=False)
        self.steps += 1
        return float(outputs[0].read())

    def profile(self, *inputs: Any, **options: int) -> Profile:
        """The counters of a step on this batch. The weights stay as they are."""
        state = {name: tensor.read() for name, tensor in self._state.items()}
        return self.executable.profile(state | self._feed(inputs), **options)

    @property
    def outputs(self) -> dict[str, np.ndarray]:
        """All that the loss graph gave in the latest step."""
        if not self.steps:
            raise InputError("The trainer has made no step yet.")
        return {name: tensor.read() for name, tensor in self._results.items()}

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """Copies, read from the device."""
        return {name: self._state[name].read() for name in self._weights}

    def trained(self, model: Graph | None = None) -> Graph:
        """`model`, by default the loss graph, with the weights as they are now.

        Its constants are those that the loss was built from, or have their names and types.
        """
        model = self.loss if model is None else with_weights_outside(model)
        nodes, leaves = dict(model.nodes), named_leaves(model)
        by_op = {id(node.op): node for node in leaves.values()}
        for name, array in self.weights.items():
            original = self.loss.nodes[self._weights[name].node]
            node = by_op.get(id(original.op)) or leaves.get(name)
            if node and isinstance(node.op, Constant) and node.type == original.type:
                nodes[node.id] = replace(node, op=Constant(Tensor(array)))
        if nodes == model.nodes:
            raise InputError(f"{model.name!r} has none of the weights that were trained.")
        return Graph.from_nodes(nodes, model.name, model.metadata, model.next_id)

    def save_checkpoint(self, path: PathLike) -> None:
        """The weights, the optimiser's state and the step count. Only rank 0 writes."""
        if self._world and self._world.rank:
            return
        state = {name: constant(tensor.read()) for name, tensor in self._state.items()}
        progress = {"steps": self.steps, "learning_rate": float(self.learning_rate)}
        metadata = {"checkpoint": {"version": CHECKPOINT_VERSION, **progress}}
        write_wbg(Graph([], state, "checkpoint", metadata=metadata), as_path(path))

    def load_checkpoint(self, path: PathLike) -> None:
        """Resume exactly where `save_checkpoint` was called. Only rank 0 reads."""
        state = {name: tensor.read() for name, tensor in self._state.items()}
        progress = np.array([self.steps, self.learning_rate], np.float64)
        if not (self._world and self._world.rank):
            state, progress[:] = self._read_checkpoint(path)
        self._restore(state)
        steps, self.learning_rate = self._from_rank_zero(progress).tolist()
        self.steps = int(steps)

    def _read_checkpoint(self, path: PathLike) -> tuple[dict[str, np.ndarray], list[float]]:
        graph = load_saved(path).trace.graph
        record = graph.metadata.get("checkpoint")
        if not isinstance(record, dict) or record.get("version") != CHECKPOINT_VERSION:
            raise FormatError(f"{path} is not a checkpoint of version {CHECKPOINT_VERSION}.")
        found = {
            name: y.type.plain() for name, y in zip(graph.output_names, graph.outputs, strict=True)
        }
        needed = {name: tensor.declared for name, tensor in self._state.items()}
        for name in needed | found:
            if found.get(name) != needed.get(name):
                raise FormatError(
                    f"{path} is of another model or optimiser: for {name!r} it holds "
                    f"{found.get(name, 'nothing')}, not {needed.get(name, 'nothing')}."
                )
        arrays = dict(zip(graph.output_names, (y.array for y in graph.outputs), strict=True))
        return arrays, [record["steps"], record["learning_rate"]]

    def _restore(self, state: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self._state.items():
            tensor.write(self._from_rank_zero(state[name]))

    def _from_rank_zero(self, array: np.ndarray) -> np.ndarray:
        return self._world.broadcast(array, 0) if self._world else array

    def _feed(self, inputs: Any) -> dict[str, Any]:
        batch = dict(zip(self.loss.input_names, prepare_inputs(self.loss, inputs), strict=True))
        return batch | {RATE: float(self.learning_rate), STEP: self.steps + 1.0}

    def __repr__(self) -> str:
        return f"Trainer of {len(self._weights)} weights with {self.optimizer} at step {self.steps}"
