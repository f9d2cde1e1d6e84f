"""A recipe says how each layer is quantized, down to its integers. Here it is put into a graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from workbench import ops
from workbench.ir import Module, Ref, Value, constant
from workbench.ir.module import Edit
from workbench.ops.block_quantized import INT8_ACCURACY, pack_bits
from workbench.ops.operands import reshaped
from workbench.passes.precision.layers import WeightedLayer, weighted_layers
from workbench.passes.precision.lossy import LossyPass
from workbench.passes.precision.placement import MOVES, rounded_results
from workbench.passes.precision.rounding import RoundedWeights
from workbench.passes.precision.smoothing import ScalableRegion, smooth

Activations = Literal["static", "dynamic", "float"]

_DESCRIPTIONS = {
    "static": "The layer reads 8-bit data, over its calibrated range, and 8-bit weights.",
    "dynamic": "The layer reads 8-bit data, over its range in each call, and 8-bit weights.",
    "float": "The layer's weights are stored in {bits} bits.",
}
_BETWEEN = "Between quantized layers, this node gives 8-bit data too."
_SHIELD = "shield_float_layer", "No engine is to take the float layer after this for a QDQ one."
_UNGUARD = "drop_nan_guard", "With no mask and finite data, no row of the weights is NaN."
_LARGEST_BIAS = 2**30  # in steps; the rest of i32 is for the sum of products


class Grid(NamedTuple):
    """The real numbers that u8 stands for."""

    scale: np.float32
    zero: int

    @staticmethod
    def over(low: float, high: float) -> Grid:
        low, high = min(float(low), 0), max(float(high), 0)  # zero is exact, as it is the padding
        step = (high - low) / 255
        return (
            Grid(np.float32(step), round(-low / step)) if step > 1e-30 else Grid(np.float32(1), 0)
        )

    def rounded(self, x: Value) -> Value:
        scale, zero = constant(self.scale, "f32"), constant(self.zero, "u8")
        return ops.dequantize(ops.quantize(x, scale, zero), scale, zero)

    def errors(self, x: np.ndarray) -> np.ndarray:
        return np.rint(x / self.scale).clip(-self.zero, 255 - self.zero) * self.scale - x


@dataclass(frozen=True, eq=False)
class LayerRecipe:
    """`correction` is added to the bias. The data is divided by `factors` before it is rounded.

    `remark` is a sentence on why, for the stepper.
    """

    activations: Activations
    weights: RoundedWeights
    correction: np.ndarray | None = None
    factors: np.ndarray | None = None
    remark: str = ""

    @property
    def description(self) -> str:
        what = _DESCRIPTIONS[self.activations].format(bits=self.weights.bits)
        return f"{what} {self.remark}".strip()


@dataclass(frozen=True, eq=False)
class Recipe:
    """`layers` are by node id; any other stays in f32, as do the `kept` nodes between them.

    The weights and the `grids` are those of the graph once its regions are `smoothed`.
    """

    layers: Mapping[int, LayerRecipe]
    grids: Mapping[Ref, Grid] = field(default_factory=dict)
    smoothed: Sequence[tuple[ScalableRegion, np.ndarray]] = ()
    kept: Collection[int] = ()

    def apply(self, module: Module, rule: str) -> None:
        for region, factors in self.smoothed:
            smooth(module, region, factors)
        graph = module.snapshot()
        layers = {layer.y: layer for layer in weighted_layers(graph)}
        chosen = {
            y: self.layers[layer.id] for y, layer in layers.items() if layer.id in self.layers
        }
        static = [layers[y] for y, recipe in chosen.items() if recipe.activations == "static"]
        ends, builder = rounded_results(graph, static, self.kept), _Builder(module, self.grids)
        for y in (graph.value(Ref(node.id)) for node in graph.order if node.types):
            if y in layers and layers[y] not in static:
                builder.shield(layers[y])
            if y not in chosen and y not in ends:
                continue
            now = module.value(y.ref)
            with module.edit(rule, chosen[y].description if y in chosen else _BETWEEN) as edit:
                if y in chosen:
                    new = builder.layer(edit, layers[y], chosen[y])
                else:
                    new = y.op(*now.inputs, name=y.name)
                if y in ends:
                    builder.replace_rounded(edit, now, new, module.value(ends[y].ref))
                else:
                    edit.replace(now, new)


class ApplyRecipe(LossyPass):
    """A pass for one graph: that which the recipe was made for."""

    description = "Quantizes each layer as `quantize` decided."

    def __init__(self, name: str, recipe: Recipe) -> None:
        super().__init__()
        self.name, self.recipe = name, recipe

    def run(self, module: Module) -> None:
        self.recipe.apply(module, self.name)
        if any(each.activations != "float" for each in self.recipe.layers.values()):
            _drop_nan_guards(module, self.recipe.kept)


def _drop_nan_guards(module: Module, kept: Collection[int]) -> None:
    """PyTorch's exporter guards every attention against rows that are masked whole. In ONNX
    Runtime that takes as long as the integer products do."""
    for node in module.order:
        is_guarded = isinstance(node.op, ops.Attention) and node.op.zero_nan_weights
        if is_guarded and len(node.inputs) == 3 and node.id not in kept:
            with module.edit(*_UNGUARD) as edit:
                edit.update(node.id, op=dataclasses.replace(node.op, zero_nan_weights=False))


class _Builder:
    """Builds the quantized layers, which share the data and the weights that they both read."""

    def __init__(self, module: Module, grids: Mapping[Ref, Grid]) -> None:
        self._module, self._grids = module, grids
        self._shared: dict[Any, Ref] = {}
        self._rounded: set[Ref] = set()  # results that are 8-bit for all that read them

    def layer(self, edit: Edit, layer: WeightedLayer, recipe: LayerRecipe) -> Value:
        self._edit, self._scope = edit, layer.y.node.scope
        y, weights = self._module.value(layer.y.ref), recipe.weights
        if layer.is_embedding:
            return self._embedding(layer, y.inputs[1], weights)
        op, (x, _, *rest) = y.op, y.inputs
        if not layer.is_convolution:  # a Transpose would hide the pattern from engines
            op = dataclasses.replace(op, transpose_b=False)
        if recipe.factors is not None:
            x = self._once(("smoothed", x.ref), x * constant(1 / recipe.factors, "f32"))
        bias = None if layer.bias is None else layer.bias.array.ravel()
        if bias is not None and recipe.correction is not None:
            bias = bias + recipe.correction
        if recipe.activations == "static":
            grid = self._grids[layer.x.ref]
            # OpenVINO 2026 gives the integer product of a vector a second axis, and passes that on.
            is_vector = x.type.dims is not None and x.rank == 1
            rows = ops.reshape(x, (1, layer.depth)) if is_vector else x
            x = self._once(("data", x.ref), rows if x.ref in self._rounded else grid.rounded(rows))
            if bias is not None:  # engines add it to the integer sums
                weights = _with_room_for(bias / grid.scale, weights)
                steps = weights.scales[0] * grid.scale
                whole = np.rint(np.divide(bias, steps, out=np.zeros_like(bias), where=steps > 0))
                rest = self._with_bias(layer, whole.astype(np.int32), steps)
            product = op(x, self._dequantized(layer, weights), *rest, name=y.name)
            return ops.reshape(product, (layer.channels,)) if is_vector else product
        if bias is not None and recipe.correction is not None:
            rest = self._with_bias(layer, bias)
        if recipe.activations == "float" and not weights.block_size:
            return op(x, self._expanded(layer, weights), *rest, name=y.name)
        if layer.is_transposed:
            x = self._once(("transposed", x.ref), ops.transpose(x, *range(x.rank - 2), -1, -2))
        multiply = self._block_product if weights.block_size else self._dynamic_product
        product = multiply(layer, x, weights)
        if isinstance(op, ops.Gemm):
            product = product if op.alpha == 1 else product * op.alpha
            for term in rest if op.beta else ():
                product = product + (term if op.beta == 1 else term * op.beta)
        product.call.name = y.name
        return product

    def replace_rounded(self, edit: Edit, old: Value, new: Value, end: Value) -> None:
        """Put `new` for `old`, and round `end`, which is `old` or the activation after it."""
        if end != old:
            edit.replace(old, new)
            new = end.op(new, *end.inputs[1:], name=end.name)
        rounded = self._grids[end.ref].rounded(new)
        rounded.call.name = f"{end.name}/dequantized"
        edit.replace(self._module.value(end.ref), rounded)
        self._rounded.add(edit.ref(rounded))

    def shield(self, layer: WeightedLayer) -> None:
        """ONNX Runtime quantizes the float weights of a layer between a Dequantize and a Quantize,
        with one scale for all channels. So such a layer reads plain arithmetic instead."""
        reader = self._module.value(layer.y.ref)
        while reader.inputs and isinstance(reader.inputs[0].op, MOVES):
            reader = reader.inputs[0]
        if layer.is_embedding or (x := reader.inputs[0]).ref not in self._rounded:
            return
        integers, scale, zero = x.inputs
        real = ops.convert(integers, "f32")
        real = real - float(zero.array) if zero.array else real
        with self._module.edit(*_SHIELD) as edit:
            self._edit, self._scope = edit, x.node.scope
            real = self._once(("plain", x.ref), real * scale)
            edit.update(reader.node.id, inputs=[real, *reader.inputs[1:]])

    def _once(self, key: Any, value: Value) -> Value:
        if key not in self._shared:
            self._shared[key] = self._edit.ref(value, self._scope)
        return self._module.value(self._shared[key])

    def _with_bias(
        self, layer: WeightedLayer, bias: np.ndarray, steps: np.ndarray | None = None
    ) -> list[Value]:
        """The layer's operands after its weights, once the bias is in its place."""
        assert layer.bias is not None
        new = constant(bias, name=layer.bias.name)
        new = new if steps is None else ops.dequantize(new, steps, axis=0)
        if (adder := layer.adder) is None:
            return [new]
        operands = self._module.call(adder.node.id).inputs
        self._edit.update(adder.node.id, inputs=[new if x.is_constant else x for x in operands])
        return []

    def _levels(self, layer: WeightedLayer, weights: RoundedWeights) -> Value:
        """The stored integers: one copy for all the layers that share them."""
        if (weights, "levels") not in self._shared:
            levels = np.ascontiguousarray(_stored(layer, weights))
            self._once((weights, "levels"), constant(levels, name=layer.weights.name))
        return self._module.value(self._shared[weights, "levels"])

    def _scales(self, weights: RoundedWeights) -> Value:
        scales = np.ascontiguousarray(weights.scales.T) if weights.block_size else weights.scales[0]
        return self._once((weights, "scales"), constant(scales))

    def _dequantized(self, layer: WeightedLayer, weights: RoundedWeights) -> Value:
        levels, scales = self._levels(layer, weights), self._scales(weights)
        zeros, axis = np.zeros(layer.channels, np.int8), int(not layer.is_convolution)
        return self._once(weights, ops.dequantize(levels, scales, zeros, axis=axis))

    def _expanded(self, layer: WeightedLayer, weights: RoundedWeights) -> Value:
        """Engines fold this division on loading. ONNX Runtime would run a Dequantize in each call,
        and OpenVINO takes a Multiply as leave to round the layer's data as well."""
        levels = self._levels(layer, weights)
        shape = (-1, *[1] * (levels.rank - 1)) if layer.is_convolution else -1
        return self._once(
            (weights, "expanded"), ops.convert(levels, "f32") / (1 / weights.scales).reshape(shape)
        )

    def _dynamic_product(self, layer: WeightedLayer, x: Value, weights: RoundedWeights) -> Value:
        first = self._once(("dynamic", x.ref), ops.dynamic_quantize(x)[0])
        (data, step, zero), levels = first.call.outputs, self._levels(layer, weights)
        total = ops.integer_matmul(data, levels, zero, constant(np.zeros(layer.channels, np.int8)))
        return ops.convert(total, "f32") * (step * self._scales(weights))

    def _block_product(self, layer: WeightedLayer, x: Value, weights: RoundedWeights) -> Value:
        op = ops.BlockQuantizedMatMul(weights.bits, weights.block_size, INT8_ACCURACY)
        return op(x, self._levels(layer, weights), self._scales(weights))

    def _embedding(self, layer: WeightedLayer, indices: Value, weights: RoundedWeights) -> Value:
        """Only the entries that are looked up are dequantized."""
        levels, scales, name = self._levels(layer, weights), self._scales(weights), layer.y.name
        if weights.block_size and _stands_alone(layer):
            op = ops.BlockQuantizedGather(weights.bits, weights.block_size, layer.depth)
            return op(levels, indices, scales, name=name)
        if weights.block_size:
            entries = _block_entries(levels, indices, scales, weights.bits)
            entries = entries[..., : layer.depth] if layer.depth % weights.block_size else entries
            entries.call.name = name
            return entries
        if _stands_alone(layer):
            entries = ops.gather(levels, indices)
        else:
            entries = ops.transpose(ops.gather(levels, indices, 1), *range(1, indices.rank + 1), 0)
        steps = ops.unsqueeze(ops.gather(scales, indices), indices.rank)
        return ops.Multiply()(ops.convert(entries, "f32"), steps, name=name)


def _stored(layer: WeightedLayer, weights: RoundedWeights) -> np.ndarray:
    """The levels in the layout that the layer's op reads."""
    levels, size = weights.levels, weights.block_size
    if size:
        unsigned = levels.T.view(np.uint8) + np.uint8(2 ** (weights.bits - 1))
        blocks = np.pad(unsigned, [(0, 0), (0, -layer.depth % size)]).reshape(
            len(unsigned), -1, size
        )
        packed = pack_bits(blocks, weights.bits)
        return packed.reshape(len(packed), -1) if _stands_alone(layer) else packed
    if layer.is_convolution:
        levels = levels.T.reshape(layer.weights.type.static_shape)
    return levels.T if _stands_alone(layer) else levels


def _block_entries(levels: Value, indices: Value, scales: Value, bits: int) -> Value:
    """Rows of the packed weights of a product, in plain float arithmetic.

    GatherBlockQuantized would need those weights reshaped, which OpenVINO 2026 refuses, and that
    engine gets shifts of u8 wrong.
    """
    numbers, steps = ops.convert(ops.gather(levels, indices), "f32"), ops.gather(scales, indices)
    if bits == 4:
        high = ops.floor(numbers / 16)
        pairs = ops.concat([(numbers - high * 16)[..., None], high[..., None]], -1)
        numbers = reshaped(pairs, (*numbers.shape[:-1], numbers.shape[-1] * 2), indices)
    entries = (numbers - 2 ** (bits - 1)) * steps[..., None]
    return reshaped(entries, (*indices.shape, entries.shape[-2] * entries.shape[-1]), indices)


def _stands_alone(layer: WeightedLayer) -> bool:
    """Whether it is an embedding whose table no product shares, and so has its own layout."""
    users = list(layer.weights.users)
    users += [each for x in users if isinstance(x.op, ops.Transpose) for each in Value(x).users]
    return layer.is_embedding and not any(user.op.compute_bound for user in users)


def _with_room_for(bias: np.ndarray, weights: RoundedWeights) -> RoundedWeights:
    """A channel with next to no weights still has to hold its bias, given in steps of the data."""
    scales = np.maximum(weights.scales, np.abs(bias) / _LARGEST_BIAS).astype(np.float32)
    if np.array_equal(scales, weights.scales):
        return weights
    levels = np.trunc(weights.levels * (weights.scales / scales)).astype(np.int8)
    return dataclasses.replace(weights, levels=levels, scales=scales)
