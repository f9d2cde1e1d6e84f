"""The user's samples, and the float model's outputs for them. They are kept on disk."""

from __future__ import annotations

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from workbench.ir import Graph, InputError
from workbench.ir.evaluation import Arrays
from workbench.runtime.inputs import given_inputs

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and fall in step with no period
_MOST_PROBES = 8


class Samples:
    """Reads `calibration` once, so a generator will do. Each sample has one of three roles.

    Ranges and weights are fitted to `fitting`. On `probing`, each method is compared with the
    others, and each layer's sensitivity is measured. Neither sees `held_out`, which is a third.
    """

    def __init__(self, graph: Graph, calibration: Iterable[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._inputs: list[int] = []  # places in the file
        self._expected: dict[int, int] = {}
        for index, sample in enumerate(calibration):
            try:
                self._inputs.append(self._write(given_inputs(graph, sample)))
            except InputError as error:
                raise InputError(f"Sample {index} of `calibration` does not fit. {error}") from None
        count = len(self._inputs)
        shuffled = sorted(range(count), key=lambda index: (index + 1) * _GOLDEN % 1)
        held = (count + 1) // 3
        probes = min((count - held + 1) * 3 // 8, _MOST_PROBES)
        self.held_out = sorted(shuffled[:held])
        self.fitting = sorted(shuffled[held + probes :])
        self.probing = sorted(shuffled[held : held + probes]) or self.fitting

    def __len__(self) -> int:
        return len(self._inputs)

    def inputs(self, index: int) -> Arrays:
        return self._read(self._inputs[index])

    def expected(self, index: int) -> Arrays:
        return self._read(self._expected[index])

    def expect(self, index: int, outputs: Arrays) -> None:
        self._expected[index] = self._write(outputs)

    def _write(self, arrays: Arrays) -> int:
        with self._lock:
            place = self._file.seek(0, os.SEEK_END)
            pickle.dump(list(arrays), self._file, pickle.HIGHEST_PROTOCOL)
            return place

    def _read(self, place: int) -> Arrays:
        with self._lock:
            self._file.seek(place)
            return pickle.load(self._file)


def require_samples(calibration: Any) -> Iterable[Any]:
    if isinstance(calibration, Mapping | np.ndarray | str) or not isinstance(calibration, Iterable):
        raise InputError(
            "`calibration` is a list of samples, each a list or a dict of the model's inputs; got "
            f"{type(calibration).__name__}. To split a batch, use [x[i : i + 1] for i in ...]."
        )
    return calibration
