"""Summaries of tensors. Only these go to the browser, never the elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.ir import DType, Graph, Node, Ref, Terminal, evaluate_graph, evaluate_node

BINS = 40
CHUNK = 1 << 20  # elements at a time, so that a large weight is never copied whole
SAMPLE = 1 << 17


@dataclass(frozen=True)
class Summary:
    """The range and counts are exact. The histogram, mean and deviation are of a sample."""

    size: int
    nans: int
    infinities: int
    zeros: int
    low: float = 0.0
    high: float = 0.0
    mean: float = 0.0
    deviation: float = 0.0
    histogram: tuple[int, ...] = ()


def summarise(array: np.ndarray) -> Summary:
    nans = infinities = zeros = 0
    low, high = np.inf, -np.inf
    stride = (array.size // SAMPLE) | 1  # odd, so as not to fall in step with the rows
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    wide = np.float32 if DType.of(array.dtype) is DType.f32 else np.float64
    samples = []
    for start in range(0, array.size, CHUNK):
        chunk = np.asarray(flat[start : start + CHUNK], wide)
        zeros += chunk.size - int(np.count_nonzero(chunk))
        if not (finite := np.isfinite(chunk)).all():
            nans += int(np.isnan(chunk).sum())
            infinities += int(np.isinf(chunk).sum())
            chunk = chunk[finite]
        if chunk.size:
            low, high = min(low, float(chunk.min())), max(high, float(chunk.max()))
            samples.append(chunk[::stride].astype(np.float64))
    counts = array.size, nans, infinities, zeros
    if not samples:
        return Summary(*counts)
    scale = max(abs(low), abs(high)) or 1.0  # sums of huge values must not overflow
    sample = np.concatenate(samples) / scale
    span = (high / scale - low / scale) or 1.0
    bins = np.minimum(((sample - low / scale) / span * BINS).astype(int), BINS - 1)
    histogram = tuple(np.bincount(bins, minlength=BINS).tolist())
    mean, deviation = float(sample.mean()) * scale, float(sample.std()) * scale
    return Summary(*counts, low, high, mean, deviation, histogram)


def summarise_run(graph: Graph, inputs: Sequence[np.ndarray]) -> dict[Ref, Summary]:
    """Every value of one run of the interpreter."""
    found = {Ref(n.id): summarise(x) for n, x in zip(graph.parameters, inputs, strict=True)}

    def observed(node: Node, operands: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        outputs = evaluate_node(node, operands)
        if node.inputs or not isinstance(node.op, Terminal):
            found.update(zip(node.outputs, map(summarise, outputs), strict=True))
        return outputs

    evaluate_graph(graph, inputs, observed)
    return found
