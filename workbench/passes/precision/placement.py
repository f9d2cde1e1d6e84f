"""Which layers and which tensors are 8-bit, so that engines run whole chains on integers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from workbench import ops
from workbench.ir import Graph, Ref, Value, postorder
from workbench.ops.reduction import Reduction
from workbench.passes.facts import axes_of, only_user
from workbench.passes.precision.layers import WeightedLayer
from workbench.passes.reshapes import VIEWS

MOVES = (*VIEWS, ops.Transpose, ops.Slice, ops.MaxPool)  # which keep their operand's grid
_MIXES = (ops.Add, ops.Concat, ops.AvgPool, ops.Mean)
_ACTIVATIONS = (ops.Relu, ops.Clamp)


def integer_layers(layers: list[WeightedLayer]) -> list[WeightedLayer]:
    """Those that gain by computing on integers. Of the others, only the weights are quantized.

    ONNX Runtime's integer kernel for a grouped convolution is slower than its float one. So is a
    depthwise convolution between two such, whose data would change its type and layout twice. And
    on AVX2, OpenVINO 2026 miscomputes some reductions whose results are quantized.
    """
    grouped = {each.y for each in layers if each.groups > 1 and not each.is_depthwise}
    return [
        layer
        for layer in layers
        if not layer.is_embedding
        and layer.y not in grouped
        and ((reduced := reduction_before(layer.x)) is None or is_spatial_mean(reduced))
        and not (layer.is_depthwise and not grouped.isdisjoint(_next_nodes(layer.y)))
    ]


def reduction_before(x: Value) -> Value | None:
    """The reduction whose result x is, perhaps reshaped."""
    while isinstance(x.op, VIEWS):
        x = x.inputs[0]
    return x if isinstance(x.op, Reduction) else None


def is_spatial_mean(y: Value) -> bool:
    """Whether it is a mean that leaves the batch and the channels, on axis 1, alone."""
    if not isinstance(y.op, ops.Mean) or y.inputs[0].type.dims is None:
        return False
    return min(axes_of(y.op.axes, y.inputs[0].rank), default=0) > 1


def _next_nodes(y: Value) -> Iterator[Value]:
    def readers(x: Value) -> list[Value]:
        goes_on = x == y or isinstance(x.op, MOVES + _ACTIVATIONS)
        return [Value(user) for user in x.users if goes_on and user.types]

    return postorder([y], readers)


def rounded_results(
    graph: Graph, integer: Iterable[WeightedLayer], kept: Collection[int] = ()
) -> dict[Value, Value]:
    """The nodes whose results become 8-bit for all that read them, and the value to round.

    `integer` are the layers that compute on integers. Nodes whose ids are `kept` stay in floats.
    """
    layers = {layer.y for layer in integer}
    values = [graph.value(Ref(node.id)) for node in graph.order if node.types]
    feeding = _feeding(values, layers)
    ends: dict[Value, Value] = {}
    rounded: set[Value] = set()
    for y in values:
        if y in layers:
            is_wanted = isinstance(y.op, ops.Convolution)
        else:
            data = y.inputs[:1] if isinstance(y.op, MOVES) else y.inputs
            is_between = y in feeding and rounded.issuperset(data) and y.node.id not in kept
            is_wanted = is_between and isinstance(y.op, MOVES + _MIXES)
        end = y if not is_wanted or isinstance(y.op, MOVES) else _after_activation(y)
        is_left_to_layers = isinstance(y.op, _MIXES) and layers.issuperset(map(Value, end.users))
        if is_wanted and not is_left_to_layers:
            ends[y] = end
            rounded.add(end)
    return ends


def _feeding(values: list[Value], layers: set[Value]) -> set[Value]:
    """The values on the way to an integer layer, short of any that only float layers read."""
    found: set[Value] = set()
    for y in reversed(values):
        users = [Value(user) for user in y.users if user.types]
        heavy = [user for user in users if user.op.compute_bound]
        light = (user for user in users if isinstance(user.op, MOVES + _MIXES + _ACTIVATIONS))
        if not (layers.isdisjoint(heavy) if heavy else found.isdisjoint(light)):
            found.add(y)
    return found


def _after_activation(y: Value) -> Value:
    """Engines leave a Relu or a Clamp to the saturation of the Quantize that follows it."""
    user = only_user(y)
    if user is None or not isinstance(user.op, _ACTIVATIONS):
        return y
    return user if all(bound.is_constant for bound in user.inputs[1:]) else y


def grid_owners(integer: list[WeightedLayer], ends: dict[Value, Value]) -> dict[Value, Value]:
    """For each value that is rounded, the one whose range sets its grid."""
    owners: dict[Value, Value] = {}
    for y, end in ends.items():
        owners[end] = owners[y.inputs[0]] if isinstance(y.op, MOVES) else end
    return {layer.x: layer.x for layer in integer} | owners


def kept_layers(layers: list[WeightedLayer], named: Collection[int]) -> set[int]:
    """The ids of the layers of which any part is `named`."""

    def parts(layer: WeightedLayer) -> list[Value | None]:
        result = _after_activation(layer.y) if layer.is_convolution else None
        return [layer.y, layer.weights, layer.adder, layer.bias, result]

    return {x.id for x in layers if any(p is not None and p.node.id in named for p in parts(x))}
