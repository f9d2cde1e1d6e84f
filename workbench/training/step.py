"""From a loss to the graph of one training step: forward, backward and update."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from workbench import ops
from workbench.autodiff.graphs import gradients_in, required_gradient, with_outputs
from workbench.autodiff.weights import find_sources, named_leaves
from workbench.ir import (
    Constant,
    DType,
    Graph,
    InputError,
    Module,
    Parameter,
    Ref,
    TensorType,
    Value,
    constant,
    scope,
    suggest,
)
from workbench.ops.batch_mean import batch_mean
from workbench.training.optimizers import Optimizer

RATE, STEP = "optimizer.learning_rate", "optimizer.step"


class TrainingStep(NamedTuple):
    """`graph` takes the loss's inputs, RATE, STEP and all of `state`, by name.

    It gives the loss graph's outputs, and then the next value of each of `state`, in order.
    """

    graph: Graph
    state: dict[str, np.ndarray]
    weights: dict[str, Ref]


def build_step(
    loss: Graph, optimizer: Optimizer, weights: Any, updates: Mapping[str, str]
) -> TrainingStep:
    if (
        not loss.results
        or loss.output_types[0].dims != ()
        or not loss.output_types[0].dtype.is_float
    ):
        raise InputError(f"The first output must be the loss, a float scalar; this is {loss}.")
    kept = _constants(loss, updates) if updates else {}
    candidates = _likely_weights(loss) if weights is None else _constants(loss, weights)
    candidates = {name: ref for name, ref in candidates.items() if name not in kept}

    module = Module(loss)
    value = module.value(loss.results[0].inputs[0])
    sources = [module.value(ref) for ref in candidates.values()]
    adjoints = gradients_in([(value, constant(1, value.dtype))], sources)
    gradients = {
        name: required_gradient(adjoint, source, [value])
        for name, source, adjoint in zip(candidates, sources, adjoints, strict=True)
        if adjoint is not None or weights is not None
    }
    if not gradients:
        raise InputError("The loss depends on no float constant, so there is nothing to train.")
    trained = {name: candidates[name] for name in gradients} | kept
    state = {name: loss.value(ref).array for name, ref in trained.items()}

    count = _batch_size(module)
    outputs = {node.name: module.value(node.inputs[0]) for node in loss.results}
    following = {name: batch_mean(_output(outputs, updates[name]), count) for name in kept}
    outputs[loss.output_names[0]] = batch_mean(value, count)
    # In f64 only if a weight is: a device may lack that type.
    scalar = DType.f64 if any(x.dtype is DType.f64 for x in sources) else DType.f32
    rate, step = (_input(module, name, TensorType(scalar, ())) for name in (RATE, STEP))
    with scope("optimizer"):
        for name, gradient in gradients.items():
            weight = module.value(trained[name])
            wide = weight.type.with_dtype(weight.dtype.widened)
            slots = {
                f"{name}.{slot}": _input(module, f"{name}.{slot}", wide) for slot in optimizer.slots
            }
            state |= {slot: np.zeros(wide.static_shape, wide.dtype.numpy) for slot in slots}
            operands = (weight, batch_mean(gradient, count), rate, step)
            w, dw, r, t = (ops.convert(x, wide.dtype) for x in operands)
            new_weight, *new_slots = optimizer.update(w, dw, list(slots.values()), r, t)
            following |= {
                name: ops.convert(new_weight, weight.dtype),
                **dict(zip(slots, new_slots, strict=True)),
            }

    with module.edit("weights_as_inputs") as edit:
        for name, ref in trained.items():
            declared = loss.type_of(ref).plain()
            if not following[name].type.is_compatible(declared):
                raise InputError(
                    f"{name!r} is {declared}, but its update is {following[name].type}."
                )
            edit.update(ref.node, op=Parameter(declared), name=name, types=(declared,))
    outputs |= {f"{name}.next": following[name] for name in state}
    return TrainingStep(with_outputs(module, outputs, f"{loss.name}.step"), state, trained)


def _constants(graph: Graph, keys: Any) -> dict[str, Ref]:
    found = find_sources(graph, keys)
    for name, ref in found.items():
        if not graph.value(ref).is_constant:
            raise InputError(f"{name!r} is not a constant, so it cannot be trained.")
    return found


def _likely_weights(graph: Graph) -> dict[str, Ref]:
    """The float constants that are not scalars, nor the statistics of a BatchNorm."""
    norms = (node for node in graph.order if isinstance(node.op, ops.BatchNorm))
    statistics = {ref.node for node in norms for ref in node.inputs[3:]}
    return {
        name: Ref(node.id)
        for name, node in named_leaves(graph).items()
        if isinstance(node.op, Constant)
        and node.type.dtype.is_float
        and node.type.rank
        and node.id not in statistics
    }


def _batch_size(module: Module) -> Value:
    for node in module.parameters:
        if node.type.dims:
            return ops.shape_tensor(node.type.dims[:1], module.value(Ref(node.id)), shape=())
    return constant(1)


def _output(outputs: Mapping[str, Value], name: str) -> Value:
    if name not in outputs:
        raise InputError(f"`updates` names {name!r}, which is no output. {suggest(name, outputs)}")
    return outputs[name]


def _input(module: Module, name: str, declared: TensorType) -> Value:
    with module.edit("optimizer_input") as edit:
        node = edit.add(Parameter(declared)(name=name))
    return module.value(Ref(node.id))
