"""What the float model's tensors look like on the samples, in a fixed amount of memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from workbench import ops
from workbench.analysis.inputs import valid_inputs
from workbench.ir import Graph, InputError, Module, Value, WorkbenchError, evaluate_graph
from workbench.ops.nn.window import patches
from workbench.passes.precision.layers import WeightedLayer
from workbench.quantization.gradients import Probe
from workbench.quantization.progress import Stages
from workbench.quantization.samples import Samples

_WIDEST_COVARIANCE = 1536  # a deeper layer keeps only blocks on the diagonal
_MADE_UP_RUNS = 6
_ROWS_FITTED = 512  # of each sample
_ROWS_PROBED = 256  # of all probing samples together
_ELEMENTS_PROBED = 2**17  # likewise, for a tensor with few channels


class Moments:
    """The mean and the covariance of the rows that a layer multiplies its matrix with."""

    def __init__(self, with_covariance: bool) -> None:
        self.count, self._with_covariance = 0, with_covariance

    def add(self, rows: np.ndarray) -> None:
        if not len(rows):
            return
        if not self.count:
            self._origin = rows.mean(0)  # so that a large mean does not cancel the digits away
            self._sum, self._squares = np.zeros((2, rows.shape[1]))
            count = -(-rows.shape[1] // _WIDEST_COVARIANCE)
            ends = np.linspace(0, rows.shape[1], count + 1).astype(int)
            self._blocks = list(map(slice, ends, ends[1:])) if self._with_covariance else []
            self._products = [np.zeros((b.stop - b.start,) * 2, np.float32) for b in self._blocks]
        rows = rows - self._origin
        self.count += len(rows)
        self._sum += rows.sum(0)
        self._squares += np.square(rows).sum(0)
        for block, total in zip(self._blocks, self._products, strict=True):
            total += rows[:, block].T @ rows[:, block]

    @property
    def mean(self) -> np.ndarray:
        return (self._origin + self._sum / self.count).astype(np.float32)

    @property
    def mean_squares(self) -> np.ndarray:
        return self._squares / self.count - (self._sum / self.count) ** 2 + self.mean**2

    def covariances(self, factors: np.ndarray, centred: bool) -> list[np.ndarray]:
        """Of the rows over `factors`. The fewer rows there were, the more it is mere variances."""
        found = []
        for block, total in zip(self._blocks, self._products, strict=True):
            offset, mean = self._sum[block] / self.count, self.mean[block]
            matrix = total / self.count - np.outer(offset, offset)
            if not centred:
                matrix += np.outer(mean, mean)
            matrix /= np.outer(factors[block], factors[block])
            variances = np.maximum(matrix.diagonal(), 0)
            floor = 0.01 * np.median(variances) + 1e-6 * variances.max() or 1
            doubt = min(0.01 + 0.1 * len(matrix) / self.count, 1)
            np.fill_diagonal(matrix, variances * (1 + doubt) + floor)
            found.append(matrix)
        return found


class Rows(NamedTuple):
    """Some rows of a tensor. An error d in them costs the outputs sum(weights * d^2)."""

    data: np.ndarray
    weights: np.ndarray


class Range(NamedTuple):
    """The least and the greatest value of each channel, with zero between them."""

    low: np.ndarray
    high: np.ndarray

    @property
    def peaks(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)


class Evidence:
    """Of `layers`, and of `tensors`: the values that may be rounded, each with its channel axis.

    A tensor in `rounded_for_all` is rounded for all that read it, and any other only for layers.
    """

    def __init__(
        self,
        graph: Graph,
        layers: Sequence[WeightedLayer],
        tensors: Mapping[Value, int | None],
        rounded_for_all: Sequence[Value],
        samples: Samples,
        stages: Stages,
    ) -> None:
        self._layers, self._tensors, self._samples = layers, tensors, samples
        self._generator = np.random.default_rng(0)
        self.ranges: dict[Value, Range] = {}
        self.positions = dict.fromkeys(tensors, 0)  # how many values each channel's range is of
        self.moments: dict[WeightedLayer, Moments] = {}
        self.work = dict.fromkeys(layers, 0)  # multiplications, over the fitting samples
        self.layer_rows: dict[WeightedLayer, Rows] = {}
        self.tensor_rows: dict[Value, list[tuple[Rows, Range]]] = {x: [] for x in tensors}
        self._fit(graph, stages)
        self.notes = self._probe(graph, rounded_for_all, stages)

    def _fit(self, graph: Graph, stages: Stages) -> None:
        samples, readers = self._samples, _first_readers(self._layers)
        for layer, first in readers.items():
            self.moments[layer] = self.moments.get(first) or Moments(layer.groups == 1)
        seen = list(dict.fromkeys([*self._tensors, *(layer.x for layer in self.moments)]))
        watched, fitting = Graph(graph.inputs, [*seen, *graph.outputs]), set(samples.fitting)
        for index in stages("Calibrating", range(len(samples))):
            arrays = evaluate_graph(watched, samples.inputs(index))
            samples.expect(index, arrays[len(seen) :])
            values = dict(zip(seen, arrays, strict=False))
            for x in (x for x in seen if not np.isfinite(values[x]).all()):
                raise InputError(f"On sample {index}, {x.node} gives NaN or infinity.")
            if index in fitting:
                self._add(values, list(readers.values()))
            del arrays, values

    def _add(self, values: Mapping[Value, np.ndarray], readers: Sequence[WeightedLayer]) -> None:
        for x, axis in self._tensors.items():
            low, high = _range(values[x], axis)
            self.positions[x] += values[x].size // len(low)
            was = self.ranges.get(x, Range(low, high))
            self.ranges[x] = Range(np.minimum(low, was.low), np.maximum(high, was.high))
        for layer in self.moments:
            view, count = _row_view(layer, values[layer.x])
            self.work[layer] += count * layer.depth * layer.channels
            if layer in readers:
                places = self._generator.choice(count, min(count, _ROWS_FITTED), replace=False)
                self.moments[layer].add(_rows_at(layer, view, places))

    def _probe(self, graph: Graph, rounded_for_all: Sequence[Value], stages: Stages) -> list[str]:
        # The layers read copies, whose gradients leave out the readers that get no rounded value.
        module, copies = Module(graph), {}
        with module.edit("copy") as edit:
            for layer in self._layers:
                if layer.x in self._tensors and layer.x not in rounded_for_all:
                    if layer.x not in copies:
                        copies[layer.x] = edit.ref(ops.Identity()(module.value(layer.x.ref)))
                    edit.update(layer.id, inputs=[copies[layer.x], *layer.y.node.inputs[1:]])
        copied = module.snapshot()
        tensors = {x: copied.value(copies.get(x, x.ref)) for x in self._tensors}
        ends = {each: (copied.value(each.x.ref), copied.value(each.y.ref)) for each in self._layers}
        sources = [*tensors.values(), *(y for _, y in ends.values())]
        probe = Probe(copied, sources, [x for x, _ in ends.values()])
        parts: dict[WeightedLayer, list[Rows]] = {layer: [] for layer in self._layers}
        for values, gradients in probe.runs(self._samples, stages):
            for x, own in tensors.items():
                self.tensor_rows[x].append(self._of_tensor(x, values[own], gradients[own]))
            for layer, (x, y) in ends.items():
                parts[layer].append(self._of_layer(layer, values[x], gradients[y]))
        for layer in self._layers:
            self.layer_rows[layer] = Rows(*map(np.concatenate, zip(*parts.pop(layer), strict=True)))
        return probe.notes

    def _of_tensor(self, x: Value, array: np.ndarray, gradient: np.ndarray) -> tuple[Rows, Range]:
        """Rows with outliers are few, yet decide what clipping costs, so they are sought out."""
        axis = self._tensors[x]
        data, squares = _as_rows(array, axis), np.square(_as_rows(gradient, axis))
        importance, sizes = squares.sum(1, dtype=np.float64), np.abs(data)
        peaks = self.ranges[x].peaks
        tails = [sizes.max(1), (sizes / (peaks + 1e-3 * peaks.max() + 1e-30)).max(1)]
        tails = [importance * (t / (t.max(initial=0) or 1)).astype(np.float64) ** 8 for t in tails]
        wanted = max(_ROWS_PROBED, _ELEMENTS_PROBED // data.shape[1])
        places, counts = self._drawn([importance, importance, *tails], wanted)
        return Rows(data[places], squares[places] * counts), _range(array, axis)

    def _of_layer(self, layer: WeightedLayer, x: np.ndarray, gradient: np.ndarray) -> Rows:
        """Rows of the layer's data, weighted by the gradients of its results for them."""
        rows = _as_rows(gradient, 1 if layer.is_convolution else -1)
        rows = rows * np.float32(layer.y.op.attributes.get("alpha", 1))
        importance = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
        places, counts = self._drawn([importance], _ROWS_PROBED)
        weights = np.square(rows[places]) * counts
        if layer.is_embedding:
            return Rows(x.reshape(-1)[places], weights)
        data = _rows_at(layer, _row_view(layer, x)[0], places)
        if len(places) < 2:
            return Rows(data, weights)
        # What the rows have in common meets the same error in each, and those add up in step.
        common = np.average(data, 0, importance[places] * counts[:, 0]).astype(np.float32)
        in_step = np.maximum(np.square(rows.sum(0)) - np.einsum("ij,ij->j", rows, rows), 0)
        return Rows(np.vstack([data, common]), np.vstack([weights, in_step]))

    def _drawn(self, scores: Sequence[np.ndarray], wanted: int) -> tuple[np.ndarray, np.ndarray]:
        """Importance sampling: the places of some rows, and how many rows each stands for."""
        shares = [score / score.sum() for score in scores if score.any()]
        if not shares:
            return np.zeros(0, int), np.zeros((0, 1), np.float32)
        count, chances = max(wanted // len(self._samples.probing), 1), np.mean(shares, 0)
        if np.count_nonzero(chances) <= count:
            places = np.flatnonzero(chances)
            return places, np.ones((len(places), 1), np.float32)
        draws = self._generator.choice(len(chances), count, p=chances)
        places, times = np.unique(draws, return_counts=True)
        return places, (times / (count * chances[places])).astype(np.float32)[:, None]


def made_up_moments(
    graph: Graph, layers: Sequence[WeightedLayer], stages: Stages
) -> dict[WeightedLayer, Moments]:
    """Of these products' data on made-up inputs, as far as the graph runs on any.

    Which channels are large, and which go together, is mostly a matter of the weights before them.
    """
    readers = _first_readers(layers)
    found = {layer: Moments(with_covariance=True) for layer in readers.values()}
    watched = Graph(graph.inputs, [layer.x for layer in found])
    with suppress(WorkbenchError):
        for seed in stages("Running made-up inputs", range(_MADE_UP_RUNS)):
            arrays = evaluate_graph(watched, valid_inputs(graph, seed))
            for (layer, moments), x in zip(found.items(), arrays, strict=True):
                if np.isfinite(x).all():
                    moments.add(_row_view(layer, x)[0][:_ROWS_FITTED])
    return {layer: found[first] for layer, first in readers.items() if found[first].count}


def _first_readers(layers: Sequence[WeightedLayer]) -> dict[WeightedLayer, WeightedLayer]:
    """For each layer, the first that multiplies the same rows, as q, k and v do."""
    firsts: dict[Any, WeightedLayer] = {}
    return {
        layer: firsts.setdefault(
            layer if layer.is_convolution else (layer.x, layer.is_transposed), layer
        )
        for layer in layers
        if not layer.is_embedding
    }


def _as_rows(array: np.ndarray, axis: int | None) -> np.ndarray:
    """As [positions, channels]. With no `axis`, all is one channel."""
    if axis is None:
        return array.reshape(-1, 1)
    return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])


def _range(array: np.ndarray, axis: int | None) -> Range:
    rows = _as_rows(array, axis)
    return Range(rows.min(0, initial=0), rows.max(0, initial=0))


def _row_view(layer: WeightedLayer, x: np.ndarray) -> tuple[np.ndarray, int]:
    """The layer's data with the positions first, and how many positions there are."""
    op = layer.y.op
    if not isinstance(op, ops.Convolution):
        rows = _as_rows(x, -2 if layer.is_transposed else -1)
        return rows, len(rows)
    window: list[Any] = op.window(x.shape, layer.weights.type.static_shape)
    seen = patches(op.dilated(x, window), window, 0)
    view = np.moveaxis(seen, range(-len(window), 0), range(1, 1 + len(window)))
    return view, math.prod(view.shape[: 1 + len(window)])


def _rows_at(layer: WeightedLayer, view: np.ndarray, places: np.ndarray) -> np.ndarray:
    positions = view.shape[: layer.weights.rank - 1] if layer.is_convolution else view.shape[:1]
    picked = view[np.unravel_index(places, positions)] if len(places) else view[:0]
    return picked.reshape(len(places), layer.depth * layer.groups)
