"""The choices for the integer kinds: "int8", "dynamic" and "int4"."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np

from workbench.ir import Graph, Value
from workbench.passes.precision.int8 import round_to_int8
from workbench.passes.precision.layers import WeightedLayer, sharing_weights, weighted_layers
from workbench.passes.precision.placement import (
    grid_owners,
    integer_layers,
    kept_layers,
    reduction_before,
    rounded_results,
)
from workbench.passes.precision.recipe import Activations, ApplyRecipe, LayerRecipe, Recipe
from workbench.passes.precision.rounding import RoundedWeights, round_by_block
from workbench.passes.precision.smoothing import ScalableRegion, scalable_region
from workbench.quantization.choices import FLOAT, Choices, Levels, Option, SharedError, Unit
from workbench.quantization.evidence import Evidence, made_up_moments
from workbench.quantization.fitting import (
    FittedRange,
    FittedWeights,
    Smoothing,
    block_data_error,
    fit_range,
    fit_smoothing,
    fit_weights,
    guess_weights,
)
from workbench.quantization.progress import Stages
from workbench.quantization.samples import Samples
from workbench.rewrite import Pass

WEIGHTS_ONLY = "int8 weights"
_ACTIVATIONS: dict[str, Activations] = {"int8": "static", "dynamic": "dynamic"}
_WORTH_A_NODE = 0.002  # the share of the squared error that an added Multiply must take away

Group = Sequence[WeightedLayer]  # which share their weights


class IntegerChoices(Choices):
    """A layer is of the `kind`, or has 8-bit weights and float data, or stays in f32."""

    def __init__(
        self,
        graph: Graph,
        kind: str,
        samples: Samples | None,
        stages: Stages,
        reduce_range: bool | None,
        block_size: int,
    ) -> None:
        self._kind, self._reduce_range, self._block_size = kind, reduce_range, block_size
        self._layers = layers = weighted_layers(graph)
        self._groups = sharing_weights(layers)
        self._integer = [
            layer
            for layer in integer_layers(layers)
            if kind == "int8" or (kind == "dynamic" and not layer.is_convolution)
        ]
        self._ends = rounded_results(graph, self._integer)
        self._owners = grid_owners(self._integer, self._ends)
        self._evidence = None
        self._regions: list[tuple[ScalableRegion, Smoothing]] = []
        self._multiplied: dict[Value, Smoothing] = {}  # smoothed by a node that is added
        self._ranges: dict[Value, FittedRange] = {}
        if samples is not None and layers:
            axes = {x: self._channel_axis(x) for x in self._owners.values()}
            ends = list(self._ends.values())
            self._evidence = evidence = Evidence(graph, layers, axes, ends, samples, stages)
            self.notes = evidence.notes
            self._smooth(evidence, axes, stages)
            for x in stages("Choosing ranges", list(axes)):
                self._ranges[x] = fit_range(evidence, x, self._factors(x), kind == "dynamic")
        products = [x for x in layers if self._has_blocks([x]) and not x.is_embedding]
        self._guesses = made_up_moments(graph, products, stages) if products and not samples else {}
        self._fitted: dict[tuple[WeightedLayer, str], FittedWeights] = {}
        self.units = [self._unit(group) for group in stages("Rounding weights", self._groups)]
        self.shared = list(self._shared_errors())

    def kept_units(self, named: Collection[int]) -> set[int]:
        kept = kept_layers(self._layers, named)
        return {i for i, group in enumerate(self._groups) if any(x.id in kept for x in group)}

    def pass_for(self, levels: Levels, named: Collection[int]) -> Pass:
        recipes = {}
        for group, option in zip(self._groups, self.chosen(levels), strict=True):
            for layer in group if option.precision != FLOAT else ():
                fitted = self._weights(group, option.precision)
                is_integer = layer in self._integer and option.precision == self._kind
                smoothing = self._multiplied.get(layer.x) if is_integer else None
                methods = self._methods(group, option.precision, fitted)
                recipes[layer.id] = LayerRecipe(
                    _ACTIVATIONS[self._kind] if is_integer else "float",
                    fitted.weights,
                    fitted.correction,
                    smoothing.factors if smoothing else None,
                    f"These measured better: {', '.join(methods)}." if methods else "",
                )
        fits = {x.ref: self._ranges.get(owner) for x, owner in self._owners.items()}
        grids = {ref: fit.grid for ref, fit in fits.items() if fit and fit.grid}
        smoothed = [(region, smoothing.factors) for region, smoothing in self._regions]
        return ApplyRecipe(f"quantize_{self._kind}", Recipe(recipes, grids, smoothed, named))

    def _channel_axis(self, x: Value) -> int | None:
        """None for a tensor whose channels are not told apart."""
        readers = [layer for layer in self._integer if layer.x == x]
        axes = {1 if each.is_convolution else -1 - each.is_transposed for each in readers}
        if x in self._ends.values():
            has_channels = x.type.dims is not None and x.rank > 1 and isinstance(x.shape[1], int)
            return 1 if has_channels else None
        return axes.pop() if len(axes) == 1 else None

    def _smooth(self, evidence: Evidence, axes: dict[Value, int | None], stages: Stages) -> None:
        alone = {group[0].id: group[0] for group in self._groups if len(group) == 1}
        alone = {id: x for id, x in alone.items() if x.weights.user_count == 1}
        done: set[Value] = set()
        total = 0.0
        for x in stages("Smoothing outliers", list(axes)):
            if x in done or axes[x] is None:
                continue
            if region := scalable_region(x, alone):
                done.update(region.values)
                tensors, readers = [y for y in region.values if y in axes], region.readers
                if any(self._owners.get(y, x) not in region.values for y in region.values):
                    continue
            else:
                tensors, readers = [x], tuple(each for each in self._integer if each.x == x)
                if reduction_before(x) is not None:  # OpenVINO may fuse a Multiply there wrongly
                    continue
                if axes[x] != -1 or any(each.id not in alone for each in readers):
                    continue
            if not readers or any(axes[y] is None for y in tensors):
                continue
            rounder = partial(self._round, self._kind)
            found = fit_smoothing(evidence, tensors, readers, rounder, self._kind == "dynamic")
            total += found.error if found else 0
            if found and region:
                self._regions.append((region, found))
            elif found:
                self._multiplied[x] = found
        least = total * _WORTH_A_NODE
        self._multiplied = {x: each for x, each in self._multiplied.items() if each.gain > least}

    def _smoothing(self, x: Value, multiplied: bool = True) -> Smoothing | None:
        found = next((each for region, each in self._regions if x in region.values), None)
        return found or (self._multiplied.get(x) if multiplied else None)

    def _factors(self, x: Value, multiplied: bool = True) -> np.ndarray | None:
        return found.factors if (found := self._smoothing(x, multiplied)) else None

    def _round(
        self, precision: str, group: Group, matrix: np.ndarray, importance: np.ndarray | None
    ) -> RoundedWeights:
        is_narrow = precision == self._kind
        if self._has_blocks(group):
            if all(layer.is_embedding for layer in group):
                importance = np.ones(len(matrix))
            return round_by_block(matrix, 4 if is_narrow else 8, self._block_size, importance)
        integer = [layer for layer in group if is_narrow and layer in self._integer]
        return round_to_int8(integer, matrix, self._reduce_range)

    def _has_blocks(self, group: Group) -> bool:
        return self._kind == "int4" and not group[0].is_convolution

    def _weights(self, group: Group, precision: str) -> FittedWeights:
        """Fitted on first use, since most layers never need their wider option."""
        layer = group[0]
        if (layer, precision) not in self._fitted:
            factors = self._factors(layer.x, multiplied=precision == self._kind)
            rounder = partial(self._round, precision)
            if self._evidence:
                fitted = fit_weights(self._evidence, group, factors, rounder)
            else:
                guess = next((self._guesses[x] for x in group if x in self._guesses), None)
                fitted = guess_weights(group, guess, rounder)
            self._fitted[layer, precision] = fitted.over(self._factors(layer.y, multiplied=False))
        return self._fitted[layer, precision]

    def _unit(self, group: Group) -> Unit:
        evidence, layer = self._evidence, group[0]
        work = sum(evidence.work[each] for each in group) if evidence else 0
        is_narrow = self._has_blocks(group) or any(each in self._integer for each in group)
        precision = self._kind if is_narrow else WEIGHTS_ONLY
        first, size = self._weights(group, precision), layer.depth * layer.channels
        nbytes, methods = first.weights.nbytes, self._methods(group, precision, first)
        options = [Option(precision, first.error, nbytes, 0 if is_narrow else work, methods)]
        if self._has_blocks(group):
            products = (each for each in group if not each.is_embedding)
            data = sum(
                block_data_error(evidence, x, self._block_size) for x in products if evidence
            )
            options[0] = options[0]._replace(error=first.error + data)
            # Its steps are a sixteenth as large, and it reads twice the bytes.
            wider = first.error / 256 + data, nbytes + size // 2, work / 4
            options.append(Option(WEIGHTS_ONLY, *wider))
        elif is_narrow:
            # With no integer products, the weights may use the whole range.
            peaks = np.abs(first.weights.levels).max(0)
            error = first.error * float(np.mean(np.square(peaks / 127)))
            if evidence and layer.x in self._multiplied:
                error = self._weights(group, WEIGHTS_ONLY).error
            options.append(Option(WEIGHTS_ONLY, error, nbytes, work))
        options.append(Option(FLOAT, 0.0, 4 * size, work))
        return Unit(tuple(each.y.node for each in group), tuple(options))

    def _methods(self, group: Group, precision: str, fitted: FittedWeights) -> tuple[str, ...]:
        layer, methods = group[0], []
        if precision == self._kind and layer in self._integer:
            if smoothing := self._smoothing(layer.x):
                methods.append(f"SmoothQuant at {smoothing.alpha:g}")
            if (fit := self._ranges.get(self._owners[layer.x])) and fit.reach != 1:
                methods.append(f"{fit.reach:.0%} of the range")
        return *methods, *fitted.methods

    def _shared_errors(self) -> Iterator[SharedError]:
        """A tensor is rounded for the integer layers that read it, or for the one that makes it."""
        place = {layer: i for i, group in enumerate(self._groups) for layer in group}
        causes: dict[Value, set[int]] = defaultdict(set)
        for layer in self._integer:
            causes[self._owners[layer.x]].add(place[layer])
            if layer.y in self._ends:
                causes[self._ends[layer.y]].add(place[layer])
        for y, end in reversed(self._ends.items()):  # or else for what is made of it
            for x in (self._owners[x] for x in y.inputs if x in self._owners):
                causes[x] = causes[x] or set(causes[self._owners[end]])
        for x, fit in self._ranges.items():
            if causes[x]:
                yield SharedError(fit.error, frozenset(causes[x]))
