"""Quantizing a float model to 8 bits, with ranges measured on the user's data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from workbench.ir import Graph, InputError, Module, Node, Ref, evaluate_graph, evaluate_node
from workbench.ir.evaluation import Arrays
from workbench.passes.precision.layers import WeightedLayer, sharing_weights, weighted_layers
from workbench.passes.precision.lossy import LossyPass
from workbench.passes.precision.placement import (
    grid_owners,
    integer_layers,
    kept_layers,
    rounded_results,
)
from workbench.passes.precision.recipe import Grid, LayerRecipe, Recipe
from workbench.passes.precision.rounding import RoundedWeights, round_by_channel
from workbench.runtime.inputs import given_inputs

_REDUCED_RANGE = 64


class QuantizeInt8(LossyPass):
    """Puts Quantize and Dequantize around each convolution and product with constant weights.

    Data becomes u8 over the range seen in `calibration`, a list of inputs, each a list or a dict
    of arrays; by default that is the `inputs` of `optimize`. Weights become i8, symmetric, with a
    scale for each output channel. Embeddings become i8 too. What `keep` names stays as it is.

    Engines run a convolution on integers only if its bias and its result are quantized too. So
    they are, as are the sums and poolings between convolutions. A product gives floats.

    `round_to_int8` explains `reduce_range`. `workbench.quantize` chooses the ranges, the rounding
    and the layers to keep by measuring them.
    """

    name = "quantize_int8"
    description = "Quantizes convolutions and products to 8 bits, calibrated on your inputs."

    def __init__(
        self,
        calibration: Iterable[Any] = (),
        keep: str | Iterable[str] = (),
        reduce_range: bool | None = None,
    ) -> None:
        super().__init__(keep)
        if isinstance(calibration, dict | np.ndarray):
            raise InputError("`calibration` is a list of inputs; put a single one in a list.")
        self.calibration, self.reduce_range = list(calibration), reduce_range

    def with_inputs(self, inputs: Any) -> QuantizeInt8:
        if not self.calibration and inputs is None:
            raise InputError(
                "quantize_int8 measures ranges on real data: give `inputs`, or use "
                "`QuantizeInt8(calibration=[...])`."
            )
        return QuantizeInt8(self.calibration or [inputs], self.keep, self.reduce_range)

    def run(self, module: Module) -> None:
        graph = module.snapshot()
        named, layers = self.kept(graph), weighted_layers(graph)
        kept = kept_layers(layers, named)
        integer = [layer for layer in integer_layers(layers) if layer.id not in kept]
        owners = grid_owners(integer, rounded_results(graph, integer, named))
        ranges = _ranges(graph, {x.ref for x in owners.values()}, self.calibration)
        recipes = {}
        for group in sharing_weights([layer for layer in layers if layer.id not in kept]):
            multiplied = [layer for layer in group if layer in integer]
            weights = round_to_int8(multiplied, group[0].matrix(), self.reduce_range)
            for layer in group:
                recipes[layer.id] = LayerRecipe("static" if layer in integer else "float", weights)
        grids = {x.ref: Grid.over(*ranges[owner.ref]) for x, owner in owners.items()}
        Recipe(recipes, grids, kept=named).apply(module, self.name)


def round_to_int8(
    layers: Sequence[WeightedLayer], matrix: np.ndarray, reduce_range: bool | None
) -> RoundedWeights:
    """Round weights so that the `layers` that use them as integers are right on any processor.

    On x86 without VNNI, engines add two products at a time in 16 bits. By default each pair of
    weights is small enough for that. `reduce_range=True` keeps every weight within 64, which holds
    however they are paired. False uses the whole range, which saturates on such a processor.
    """
    layer = next((each for each in layers if reduce_range or not each.is_depthwise), None)
    if layer is None or reduce_range is False:
        return round_by_channel(matrix)
    if reduce_range or layer.depth // layer.taps % 2:  # engines pair an odd channel differently
        return round_by_channel(matrix, _REDUCED_RANGE)
    return round_by_channel(matrix, pair_stride=layer.taps)


def _ranges(
    graph: Graph, wanted: set[Ref], samples: Sequence[Any]
) -> dict[Ref, tuple[float, float]]:
    ranges = dict.fromkeys(wanted, (0.0, 0.0))  # zero must be exact, as it is the padding
    unread = {ref for ref in wanted if graph.nodes[ref.node].inputs == ()}

    def measure(ref: Ref, array: np.ndarray) -> None:
        low, high = float(array.min(initial=0)), float(array.max(initial=0))
        if not np.isfinite([low, high]).all():
            node = graph.nodes[ref.node]
            raise InputError(f"On the calibration inputs, {node} gives NaN or infinity.")
        ranges[ref] = min(ranges[ref][0], low), max(ranges[ref][1], high)

    def measuring(node: Node, operands: Arrays) -> Arrays:
        results = evaluate_node(node, operands)
        for ref, array in zip(node.inputs, operands, strict=True):
            if ref in unread:  # an input or a constant, which no node computes
                measure(ref, array)
        for ref, array in zip(node.outputs, results, strict=True):
            if ref in wanted:
                measure(ref, array)
        return results

    for sample in samples:
        evaluate_graph(graph, given_inputs(graph, sample), measuring)
    return ranges
