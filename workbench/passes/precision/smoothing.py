"""Moving outliers from activations into weights, as SmoothQuant does, at no cost when it runs.

Each channel of some tensors is divided by a factor. The layers that make them do the dividing, and
those that read them have their weights multiplied, so the model computes what it did.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from workbench import ops
from workbench.ir import Module, Origin, Value, constant
from workbench.passes.facts import same_shape
from workbench.passes.folding import folded
from workbench.passes.precision.layers import WeightedLayer
from workbench.passes.precision.placement import is_spatial_mean
from workbench.passes.reshapes import VIEWS

SMOOTH = "smooth_outliers"
_DESCRIPTION = "The channels' ranges are evened out, and the weights that read them make up for it."


@dataclass(frozen=True, eq=False)
class ScalableRegion:
    """The `values` whose channels must be scaled together: the results of `writers`, and all that
    is made of them on the way to `readers`. A writer is a convolution or a LayerNorm."""

    values: tuple[Value, ...]
    writers: tuple[Value, ...]
    readers: tuple[WeightedLayer, ...]


def scalable_region(x: Value, layers: Mapping[int, WeightedLayer]) -> ScalableRegion | None:
    """The region around x, if only these `layers`, by id, write and read it."""
    if isinstance(x.op, ops.LayerNorm):
        return _after_norm(x, layers)
    values, writers, readers = [x], [], []
    for y in values:
        if y.type.dims is None or y.rank < 2:
            return None
        neighbours: list[Value] = []
        if y.node.id in layers and layers[y.node.id].is_convolution:
            if len(y.inputs) > 2 and layers[y.node.id].bias is None:
                return None
            writers.append(y)
        elif operands := _scaled_with(y):
            neighbours += operands
        else:
            return None
        for user in (user for user in y.users if not user.op.reads_shapes_only):
            layer = layers.get(user.node.id)
            if layer and _reads_channels(layer, y) and (layer.is_convolution or y.rank == 2):
                readers.append(layer)
            elif user.types and y in _scaled_with(Value(user)):
                neighbours.append(Value(user))
            else:
                return None
        values += [each for each in dict.fromkeys(neighbours) if each not in values]
    return ScalableRegion(tuple(values), tuple(writers), tuple(readers))


def _after_norm(x: Value, layers: Mapping[int, WeightedLayer]) -> ScalableRegion | None:
    users = [user for user in x.users if not user.op.reads_shapes_only]
    readers = [layers[user.node.id] for user in users if user.node.id in layers]
    if len(readers) < len(users) or len(x.call.types) > 1 or x.type.dims is None:
        return None
    if any(each.is_convolution or not _reads_channels(each, x) for each in readers):
        return None
    has_vectors = all(v.is_constant and v.shape == x.shape[-1:] for v in x.inputs[1:])
    return ScalableRegion((x,), (x,), tuple(readers)) if has_vectors else None


def _reads_channels(layer: WeightedLayer, x: Value) -> bool:
    return layer.x == x and x not in layer.y.inputs[1:] and not layer.is_transposed


def _scaled_with(y: Value) -> tuple[Value, ...]:
    """The operands whose channels, on axis 1, pass a positive factor on to those of y."""
    op = y.op
    if not y.inputs or any(x.type.dims is None for x in (y, *y.inputs)):
        return ()
    x = y.inputs[0]
    if isinstance(op, ops.Add):
        return tuple(y.inputs) if all(same_shape(each, y) for each in y.inputs) else ()
    keeps_channels = isinstance(op, VIEWS) and y.rank > 1 and x.shape[:2] == y.shape[:2]
    passes_on = isinstance(op, ops.Relu | ops.MaxPool | ops.AvgPool)
    return (x,) if is_spatial_mean(y) or keeps_channels or passes_on else ()


def smooth(module: Module, region: ScalableRegion, factors: np.ndarray) -> None:
    """Divide the region's channels by `factors`, in one step. Every node keeps its id."""
    with module.edit(SMOOTH, _DESCRIPTION) as edit:
        for layer in region.readers:
            x, weights, *rest = module.call(layer.id).inputs
            by_weight = layer.by_weight(factors)
            if not layer.axis:
                shape = layer.weights.type.static_shape
                by_weight = by_weight.T.reshape(-1, *shape[1:])
            edit.update(layer.id, inputs=[x, _times(weights, by_weight), *rest])
        for y in region.values:
            node, (x, *rest) = y.node, module.call(y.node.id).inputs
            if y in region.writers:
                rest = [_times(v, 1 / factors.reshape(-1, *[1] * (v.rank - 1))) for v in rest]
            # Its value is now another, so it must not keep the name that the file has for that.
            origin = Origin(SMOOTH, parents=(node.origin,))
            edit.update(node.id, op=copy.copy(node.op), inputs=[x, *rest], origin=origin)
            # The checker lets a step change a value only if it edits all that read it.
            for user in (user for user in y.users if user.op.reads_shapes_only):
                edit.update(user.node.id, op=copy.copy(user.op))


def _times(weights: Value, factors: np.ndarray) -> Value:
    return folded(weights * constant(factors, "f32")).op(name=weights.name)
