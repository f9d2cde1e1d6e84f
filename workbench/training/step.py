"""From a loss to the graph of one training step: forward, backward and update."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from workbench import ops
from workbench.autodiff.graphs import gradients_in, required_gradient, with_outputs
from workbench.autodiff.weights import find_sources
from workbench.ir import (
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
from workbench.ir.table import with_bodies
from workbench.ops.batch_mean import batch_mean
from workbench.training.optimizers import Optimizer
from workbench.training.selection import default_weights, require_unfolded
from workbench.training.shares import balanced, batch_size

RATE, STEP, SCALE = "optimizer.learning_rate", "optimizer.step", "optimizer.loss_scale"
MIN_LOSS_SCALE, MAX_LOSS_SCALE = 2.0**-8, 2.0**15  # the seed of an f16 loss must fit its type


class TrainingStep(NamedTuple):
    """`graph` takes the loss's inputs, RATE, STEP and all of `state`, by name.

    It gives the loss graph's outputs, and then the next value of each of `state`, in order. A
    weight of a narrow type is f32 in `state`, or small updates would be rounded away.

    Small gradients would vanish in f16. A step through f16 therefore takes SCALE too, by which the
    backward pass is multiplied, and its last output is finite unless that made it overflow.
    """

    graph: Graph
    state: dict[str, np.ndarray]
    weights: dict[str, Ref]
    frozen: dict[str, str]


def build_step(
    loss: Graph,
    optimizer: Optimizer,
    weights: Any,
    updates: Mapping[str, str],
    data_parallel: bool = False,
) -> TrainingStep:
    if (
        not loss.results
        or loss.output_types[0].dims != ()
        or not loss.output_types[0].dtype.is_float
    ):
        raise InputError(f"The first output must be the loss, a float scalar; this is {loss}.")
    kept = _constants(loss, updates) if updates else {}
    candidates, frozen = (
        default_weights(loss) if weights is None else (_constants(loss, weights), {})
    )
    candidates = {name: ref for name, ref in candidates.items() if name not in kept}

    module = Module(loss)
    value = module.value(loss.results[0].inputs[0])
    sources = [module.value(ref) for ref in candidates.values()]
    count = samples = batch_size([module.value(Ref(node.id)) for node in module.parameters])
    if data_parallel:
        value, count = balanced(value, sources, samples)
    # In f64 only if a weight is: a device may lack that type.
    scalar = DType.f64 if any(x.dtype is DType.f64 for x in sources) else DType.f32
    rate, step = (_input(module, name, TensorType(scalar, ())) for name in (RATE, STEP))
    scale = _input(module, SCALE, TensorType(scalar, ())) if _uses_f16(loss) else None

    seed = constant(1, value.dtype) if scale is None else ops.convert(scale, value.dtype)
    adjoints = gradients_in([(value, seed)], sources)
    gradients = {
        name: ops.widened(required_gradient(adjoint, source, [value]))
        for name, source, adjoint in zip(candidates, sources, adjoints, strict=True)
        if adjoint is not None or weights is not None
    }
    if not gradients:
        reasons = "".join(f" {name!r} is {why}." for name, why in list(frozen.items())[:3])
        raise InputError(f"The loss depends on no weight, so there is nothing to train.{reasons}")
    trained = {name: candidates[name] for name in gradients}
    if weights is None:
        require_unfolded(loss, trained)

    outputs = {node.name: module.value(node.inputs[0]) for node in loss.results}
    following = {name: batch_mean(_output(outputs, updates[name]), samples) for name in kept}
    outputs[loss.output_names[0]] = batch_mean(value, count)
    state = {name: loss.value(ref).array for name, ref in (trained | kept).items()}
    held = {
        name: _held(module, name, ref, name in trained) for name, ref in (trained | kept).items()
    }
    averages = []
    with scope("optimizer"):
        for name, gradient in gradients.items():
            weight = held[name]
            slots = {
                f"{name}.{slot}": _input(module, f"{name}.{slot}", weight.type)
                for slot in optimizer.slots
            }
            state[name] = state[name].astype(weight.dtype.numpy, copy=False)
            state |= {slot: np.zeros_like(state[name]) for slot in slots}
            if scale is not None:
                gradient = gradient / ops.convert(scale, gradient.dtype)
            averages.append(batch_mean(gradient, count))
            r, t = (ops.convert(x, weight.dtype) for x in (rate, step))
            updated = optimizer.update(weight, averages[-1], list(slots.values()), r, t)
            following |= dict(zip((name, *slots), updated, strict=True))
        sizes = (ops.convert(abs(x).sum(), scalar) for x in averages)
        overflow = {} if scale is None else {"optimizer.gradient_sum": reduce(ops.add, sizes)}

    for name, old in held.items():
        if not following[name].type.is_compatible(old.type):
            raise InputError(f"{name!r} is {old.type}, but its update is {following[name].type}.")
    outputs |= {f"{name}.next": following[name] for name in state} | overflow
    frozen = {name: reason for name, reason in frozen.items() if name not in kept}
    graph = with_outputs(module, outputs, f"{loss.name}.step")
    return TrainingStep(graph, state, trained | kept, frozen)


def _uses_f16(graph: Graph) -> bool:
    return any(t.dtype is DType.f16 for node in with_bodies(graph.order) for t in node.types)


def _held(module: Module, name: str, ref: Ref, widens: bool) -> Value:
    """Make a constant an input. If that is wider, the constant's node rounds it for the model."""
    declared = module.value(ref).type.plain()
    is_narrow = widens and declared.dtype is not declared.dtype.widened
    held = _input(module, name, declared.with_dtype(declared.dtype.widened)) if is_narrow else None
    with module.edit("weights_as_inputs") as edit:
        if held is None:
            edit.update(ref.node, op=Parameter(declared), name=name, types=(declared,))
        else:
            rounding = {"op": ops.Convert(declared.dtype), "inputs": (held.ref,)}
            edit.update(ref.node, name=f"{name}.rounded", types=(declared,), **rounding)
    return module.value(ref) if held is None else held


def _constants(graph: Graph, keys: Any) -> dict[str, Ref]:
    found = find_sources(graph, keys)
    for name, ref in found.items():
        if not graph.value(ref).is_constant:
            raise InputError(f"{name!r} is not a constant, so it cannot be trained.")
    return found


def _output(outputs: Mapping[str, Value], name: str) -> Value:
    if name not in outputs:
        raise InputError(f"`updates` names {name!r}, which is no output. {suggest(name, outputs)}")
    return outputs[name]


def _input(module: Module, name: str, declared: TensorType) -> Value:
    with module.edit("optimizer_input") as edit:
        node = edit.add(Parameter(declared)(name=name))
    return module.value(Ref(node.id))
