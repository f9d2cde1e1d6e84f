"""How much the outputs feel a change in each tensor, from one backward run for all tensors.

The outputs are projected on random signs. If g is that number's gradient at a tensor, then a small
change d of the tensor has an expected (g . d)^2 that is the squared relative error of the outputs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.autodiff.reverse import backpropagate
from workbench.ir import Graph, Parameter, Value, WorkbenchError, evaluate_graph
from workbench.ir.evaluation import Arrays
from workbench.numerics.metric import loss_norms
from workbench.quantization.progress import Stages
from workbench.quantization.samples import Samples


class Probe:
    """Runs `graph` forward and backward. `notes` tell where no gradient was to be had.

    There the tensor's own relative error stands in for what it does to the outputs.
    """

    def __init__(self, graph: Graph, sources: Sequence[Value], seen: Sequence[Value] = ()) -> None:
        self._graph, self._sources = graph, list(dict.fromkeys(sources))
        self._seen = list(dict.fromkeys([*self._sources, *seen]))
        self._floats = [i for i, y in enumerate(graph.outputs) if y.dtype.is_float]
        self.notes: list[str] = []

    def runs(
        self, samples: Samples, stages: Stages
    ) -> Iterator[tuple[dict[Value, np.ndarray], dict[Value, np.ndarray]]]:
        """For each probing sample: the values of the sources and those `seen`, and the gradients.

        These are scaled so that squared errors add up over the samples.
        """
        joint, reached = self._joint_graph()
        generator, share = np.random.default_rng(0), 1 / math.sqrt(len(samples.probing))
        sizes, lacking = self._output_sizes(samples), set()
        for index in stages("Measuring sensitivities", samples.probing):
            expected = samples.expected(index)
            seeds = [
                _signs(expected[place], generator) * expected[place].dtype.type(1 / size)
                for place, size in zip(self._floats, sizes, strict=True)
            ]
            arrays = evaluate_graph(joint, [*samples.inputs(index), *seeds])
            values = dict(zip(self._seen, arrays, strict=False))
            gradients = dict(zip(reached, arrays[len(values) :], strict=True))
            del arrays
            for x in self._sources:
                if x not in gradients or not np.isfinite(gradients[x]).all():
                    lacking.add(x)
                    size = np.linalg.norm(np.nan_to_num(values[x]).astype(np.float64)) or 1
                    gradients[x] = _signs(values[x], generator) * np.float32(share / size)
            yield values, gradients
            values.clear()
            gradients.clear()
        if lacking:
            self.notes.append(
                f"{len(lacking):,} of {len(self._sources):,} tensors have no gradient, so their "
                "own errors rank them, and more layers than needed may be kept."
            )

    def _joint_graph(self) -> tuple[Graph, list[Value]]:
        outputs = [self._graph.outputs[place] for place in self._floats]
        seeds = [Parameter(y.type.plain())() for y in outputs]
        try:
            found = backpropagate(zip(outputs, seeds, strict=True), self._sources)
        except WorkbenchError as error:
            self.notes.append(str(error).partition(". `")[0].rstrip(".") + ".")
            found = []
        reached = {x: dx for x, dx in zip(self._sources, found, strict=False) if dx is not None}
        return Graph([*self._graph.inputs, *seeds], [*self._seen, *reached.values()]), [*reached]

    def _output_sizes(self, samples: Samples) -> list[float]:
        """Norms over all the probing samples, and such that the outputs' errors are averaged."""

        def squares(outputs: Arrays) -> list[float]:
            return [loss_norms(outputs[i], outputs[i])[0][1] ** 2 for i in self._floats]

        totals = np.sum([squares(samples.expected(index)) for index in samples.probing], 0)
        return [math.sqrt(total * len(totals)) or 1.0 for total in totals]


def _signs(like: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return np.asarray(generator.integers(0, 2, like.shape, np.int8) * 2 - 1).astype(like.dtype)
