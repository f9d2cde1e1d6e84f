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
        self._caches = signature.caches
        for cache in self._caches:
            reserve = None if cache.axis is None else {cache.axis: max_length}
            kept = tensor(cache.dtype, cache.empty(batch).shape, reserve=reserve)
            self._inputs[cache.input] = self._outputs[cache.output] = kept
        self._length = 0
        self._is_changing = False  # it stays set after a change that did not finish

    def run(self, piece: Piece) -> np.ndarray:
        """The logits of its last position."""
        self._write(piece)
        self._is_changing = True
        self._executable.call(self._outputs, self._inputs)
        self._length = piece.mask.shape[1]
        self._is_changing = False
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

    def rewind(self, length: int) -> bool:
        """Go back to the first `length` tokens. False if a cache no longer has what that takes."""
        if length == self._length and not self._is_changing:
            return True
        if length and not (length <= self._length and all(map(self._is_whole, self._caches))):
            return False
        self._is_changing = True
        for cache in self._caches:
            if cache.axis is None:
                self._tensor(cache).write(cache.empty(self.batch))
            else:
                self._tensor(cache).truncate(cache.axis, length)
        self._length = length
        self._is_changing = False
        return True

    def _is_whole(self, cache: Cache) -> bool:
        """Whether it has an entry for each token, unlike a recurrent state or a sliding window."""
        shape = self._tensor(cache).shape
        return cache.axis is not None and shape is not None and shape[cache.axis] >= self._length

    def _tensor(self, cache: Cache) -> DeviceTensor:
        return self._inputs[cache.input]

    def _write(self, piece: Piece) -> None:
        for position, array in piece.arrays(self._signature).items():
            self._inputs[position].write(array)
