"""A trainer's state as a .wbg file: a graph whose outputs are constants.

Version 2 holds the weights of narrow floats in f32, and the loss scale. Version 1 has neither.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from workbench.common.files import PathLike, as_path
from workbench.formats.loading import load_saved
from workbench.formats.wbg import write_wbg
from workbench.ir import DType, FormatError, Graph, TensorType, constant
from workbench.training.step import MAX_LOSS_SCALE

CHECKPOINT_VERSION = 2


class Progress(NamedTuple):
    steps: int
    learning_rate: float
    loss_scale: float = MAX_LOSS_SCALE


def write_checkpoint(path: PathLike, state: Mapping[str, np.ndarray], progress: Progress) -> None:
    outputs = {name: constant(array) for name, array in state.items()}
    metadata = {"checkpoint": {"version": CHECKPOINT_VERSION, **progress._asdict()}}
    write_wbg(Graph([], outputs, "checkpoint", metadata=metadata), as_path(path))


def read_checkpoint(path: PathLike) -> tuple[dict[str, np.ndarray], Progress]:
    graph = load_saved(path).trace.graph
    record = graph.metadata.get("checkpoint")
    if not isinstance(record, dict) or record.get("version") not in (1, CHECKPOINT_VERSION):
        raise FormatError(f"{path} is not a checkpoint of version 1 or {CHECKPOINT_VERSION}.")
    arrays = dict(zip(graph.output_names, (y.array for y in graph.outputs), strict=True))
    return arrays, Progress(**{name: record[name] for name in Progress._fields if name in record})


def fitted(
    path: PathLike, arrays: Mapping[str, np.ndarray], needed: Mapping[str, TensorType]
) -> dict[str, np.ndarray]:
    """The arrays of a checkpoint in the `needed` types, which may only be their widened ones."""
    found = {name: TensorType(DType.of(x.dtype), x.shape) for name, x in arrays.items()}
    for name in {**needed, **found}:
        held = found.get(name)
        if held is None or needed.get(name) not in (held, held.with_dtype(held.dtype.widened)):
            raise FormatError(
                f"{path} is of another model or optimiser: for {name!r} it holds "
                f"{held or 'nothing'}, not {needed.get(name, 'nothing')}."
            )
    return {name: x.astype(needed[name].dtype.numpy, copy=False) for name, x in arrays.items()}
