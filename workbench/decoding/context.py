"""A batch of sequences on a device: its KV cache, and the tensors that each run reuses."""

from __future__ import annotations

import numpy as np

from workbench.decoding.caches import Cache
from workbench.decoding.feeds import Piece, last_logits
from workbench.decoding.signature import Signature
from workbench.runtime import DeviceTensor, Executable, Profile


class Context:
    """Each cache is both an input and an output, so the backend extends it in place."""

    def __init__(
        self, executable: Executable, signature: Signature, batch: int, max_length: int
    ) -> None:
        self.batch, self._executable, self._signature = batch, executable, signature
        graph, tensor = executable.trace.graph, executable.backend.tensor
        self._inputs = [tensor(node.type.dtype) for node in graph.parameters]
        self._outputs = [tensor(type.dtype) for type in graph.output_types]
        for cache in signature.caches:
            reserve = None if cache.axis is None else {cache.axis: max_length}
            kept = tensor(cache.dtype, cache.empty(batch).shape, reserve=reserve)
            self._inputs[cache.input] = self._outputs[cache.output] = kept

    def run(self, piece: Piece) -> np.ndarray:
        """The logits of its last position."""
        self._write(piece)
        self._executable.call(self._outputs, self._inputs)
        return last_logits(self._outputs[self._signature.logits].read())

    def profile(self, piece: Piece, iterations: int, warmup: int) -> Profile:
        """Of running `piece`, which is not added to the cache."""
        self._write(piece)
        return self._executable.profile_call(
            self._outputs, self._inputs, iterations=iterations, warmup=warmup
        )

    def inputs_for(self, piece: Piece) -> dict[str, np.ndarray]:
        """What running `piece` would give the model, by name."""
        self._write(piece)
        return {
            name: x.read()
            for name, x in zip(self._signature.input_names, self._inputs, strict=True)
        }

    def fixed_caches(self) -> dict[int, np.ndarray]:
        """Copies of those that do not grow, which `cut_back` could not restore without them."""
        return {c.input: self._tensor(c).read() for c in self._signature.caches if c.axis is None}

    def cut_back(self, length: int, fixed: dict[int, np.ndarray]) -> None:
        for cache in self._signature.caches:
            if cache.axis is None:
                self._tensor(cache).write(fixed[cache.input])
            else:
                self._tensor(cache).truncate(cache.axis, length)

    def clear(self) -> None:
        caches = (cache for cache in self._signature.caches if cache.axis is None)
        self.cut_back(0, {cache.input: cache.empty(self.batch) for cache in caches})

    def _tensor(self, cache: Cache) -> DeviceTensor:
        return self._inputs[cache.input]

    def _write(self, piece: Piece) -> None:
        for position, array in piece.arrays(self._signature).items():
            self._inputs[position].write(array)
