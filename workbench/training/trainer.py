"""A compiled training step, and the state that stays on its device."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from workbench import distributed, passes
from workbench.autodiff.lifting import with_weights_outside
from workbench.common.files import PathLike
from workbench.distributed.mpi import MPICommunicator
from workbench.ir import Graph, InputError
from workbench.ir.graph import require_graph
from workbench.runtime import Backend, Profile, create_backend, prepare_inputs
from workbench.runtime.tensors import DeviceTensor
from workbench.training.checkpoints import Progress, fitted, read_checkpoint, write_checkpoint
from workbench.training.optimizers import SGD, Optimizer
from workbench.training.step import MAX_LOSS_SCALE, MIN_LOSS_SCALE, RATE, SCALE, STEP, build_step
from workbench.training.transfer import with_trained_weights

_STEPS_PER_DOUBLING = 200  # of the loss scale


class Trainer:
    """Trains the constants of a graph whose first output is the loss.

    `weights` names them; by default they are the float constants but for scalars and those in
    `frozen`, such as masks. `updates` maps other constants to the outputs that give their next
    values. With `data_parallel`, each rank of the MPI job gives `step` its share of the batch.
    """

    frozen: dict[str, str]  # why each of these constants is not trained
    _inputs: dict[str, DeviceTensor]
    _state: dict[str, DeviceTensor]
    _next_state: dict[str, DeviceTensor]
    _results: dict[str, DeviceTensor]
    _next_results: dict[str, DeviceTensor]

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
        self.loss, self.optimizer = with_weights_outside(loss), optimizer
        self.learning_rate = optimizer.learning_rate  # may be changed between steps
        self.steps, self._loss_scale, self._updates = 0, MAX_LOSS_SCALE, updates or {}
        self._world = distributed.init() if data_parallel else None
        with self._together():
            self._backend = create_backend(backend, device=device, target=target)
            self._restore(self._compile(weights))

    def step(self, *inputs: Any) -> float:
        """Train on one batch, given as for an executable. Returns the loss before the update.

        A step that raises changes nothing, and if it raises on one rank it does so on all.
        """
        scale = self._loss_scale
        if self.steps and self.steps % _STEPS_PER_DOUBLING == 0:
            scale = min(scale * 2, MAX_LOSS_SCALE)
        with self._together():
            for name, array in self._feed(inputs).items():
                self._inputs[name].write(array)
            while not self._run(scale) and scale > MIN_LOSS_SCALE:
                scale /= 2
        self._state, self._next_state = self._next_state, self._state
        self._results, self._next_results = self._next_results, self._results
        self.steps, self._loss_scale = self.steps + 1, scale
        return float(self._results[self.loss.output_names[0]].read())

    def profile(self, *inputs: Any, **options: int) -> Profile:
        """The counters of a step on this batch. The weights stay as they are."""
        with self._together():
            return self.executable.profile(self._read_state() | self._feed(inputs), **options)

    @property
    def outputs(self) -> dict[str, np.ndarray]:
        """All that the loss graph gave in the latest step."""
        if not self.steps:
            raise InputError("The trainer has made no step yet.")
        return {name: tensor.read() for name, tensor in self._results.items()}

    @property
    def weights(self) -> dict[str, np.ndarray]:
        """Copies, read from the device, in the types that the model has."""
        return {
            name: self._state[name].read().astype(self.loss.type_of(ref).dtype.numpy, copy=False)
            for name, ref in self._weights.items()
        }

    def trained(self, model: Graph | None = None) -> Graph:
        """`model`, by default the loss graph, with the weights as they are now.

        Its constants are those that the loss was built from, or have their names and types. A
        model that would keep an untrained form of some weight is refused.
        """
        model = self.loss if model is None else with_weights_outside(require_graph(model))
        return with_trained_weights(model, self.loss, self.weights)

    def save_checkpoint(self, path: PathLike) -> None:
        """The weights, the optimiser's state and the step count. Only rank 0 writes."""
        if self._is_rank_zero:
            progress = Progress(self.steps, float(self.learning_rate), self._loss_scale)
            write_checkpoint(path, self._read_state(), progress)

    def load_checkpoint(self, path: PathLike) -> None:
        """Resume exactly where `save_checkpoint` was called. Only rank 0 reads.

        If the checkpoint trained constants that are in `frozen`, they are trained here too.
        """
        before = dict(vars(self))
        try:
            with self._together():
                self._resume(path)
        except BaseException:
            vars(self).update(before)
            raise

    def _resume(self, path: PathLike) -> None:
        arrays, progress = read_checkpoint(path) if self._is_rank_zero else ({}, Progress(0, 0))
        is_held = self._from_rank_zero(np.array([name in arrays for name in self.frozen], bool))
        if is_held.any():
            frozen = dict(zip(self.frozen.items(), is_held, strict=True))
            self._compile([*self._weights, *(name for (name, _), held in frozen.items() if held)])
            self.frozen = dict(entry for entry, held in frozen.items() if not held)
        if self._is_rank_zero:
            state = fitted(path, arrays, {name: x.declared for name, x in self._state.items()})
        else:
            state = self._read_state()
        self._restore(state)
        steps, *rest = self._from_rank_zero(np.array(progress, np.float64)).tolist()
        self.steps, (self.learning_rate, self._loss_scale) = int(steps), rest

    def _compile(self, weights: Any) -> dict[str, np.ndarray]:
        """Make the executable and its tensors. Returns the first state."""
        is_shared = self._world is not None
        step = build_step(self.loss, self.optimizer, weights, self._updates, is_shared)
        graph, self._weights, self.frozen = step.graph, step.weights, step.frozen
        pipeline = [distributed.DataParallel(), "default"] if is_shared else None
        self.executable = self._backend.compile(passes.optimize(graph, pipeline))
        tensor, types = self._backend.tensor, {x.name: x.type for x in graph.parameters}
        self._inputs = {n: tensor(t.dtype, t.dims) for n, t in types.items() if n not in step.state}
        # A step writes the second of each pair, and the two change places once it has succeeded.
        self._state, self._next_state = (
            {name: tensor(types[name].dtype, types[name].dims) for name in step.state}
            for _ in range(2)
        )
        self._results, self._next_results = (
            {y.name: tensor(y.type.dtype) for y in self.loss.results} for _ in range(2)
        )
        self._overflow = [tensor(types[SCALE].dtype, ())] if SCALE in types else []
        return step.state

    def _run(self, scale: float) -> bool:
        """Compute the next state. False if the gradients overflowed at this loss scale."""
        if SCALE in self._inputs:
            self._inputs[SCALE].write(scale)
        given = self._inputs | self._state
        inputs = [given[name] for name in self.executable.graph.input_names]
        outputs = [*self._next_results.values(), *self._next_state.values(), *self._overflow]
        self.executable.call(outputs, inputs, validate=False)
        return all(math.isfinite(total.read()) for total in self._overflow)

    def _read_state(self) -> dict[str, np.ndarray]:
        return {name: tensor.read() for name, tensor in self._state.items()}

    def _restore(self, state: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self._next_state.items():
            tensor.write(self._from_rank_zero(state[name]))
        self._state, self._next_state = self._next_state, self._state

    @property
    def _is_rank_zero(self) -> bool:
        return self._world is None or self._world.rank == 0

    def _together(self) -> AbstractContextManager[None]:
        world = self._world
        return world.failing_together() if isinstance(world, MPICommunicator) else nullcontext()

    def _from_rank_zero(self, array: np.ndarray) -> np.ndarray:
        return self._world.broadcast(array, 0) if self._world else array

    def _feed(self, inputs: Any) -> dict[str, Any]:
        batch = dict(zip(self.loss.input_names, prepare_inputs(self.loss, inputs), strict=True))
        numbers = {RATE: float(self.learning_rate), STEP: self.steps + 1.0, SCALE: self._loss_scale}
        return batch | {name: x for name, x in numbers.items() if name in self._inputs}

    def __repr__(self) -> str:
        return f"Trainer of {len(self._weights)} weights with {self.optimizer} at step {self.steps}"
