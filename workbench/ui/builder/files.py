"""Saving what was built: the model with its inputs, or the code with its weights."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from workbench.ir import DType, FormatError, Graph
from workbench.ir.files import atomic_write
from workbench.ui.builder.code import Code

Arrays = Mapping[str, np.ndarray]


def writers(
    path: Path, graph: Graph, code: Callable[[], Code], inputs: Arrays
) -> dict[Path, Callable[[Path], None]]:
    """Each file that saving to `path` makes, with the function that writes it."""
    if path.suffix.lower() == ".onnx":
        from workbench.formats.onnx import write_onnx

        main = partial(write_onnx, graph)
        beside, arrays = path.with_suffix(".inputs.npz"), inputs
    elif path.suffix.lower() == ".py":
        source = code()
        beside, arrays = path.with_suffix(".weights.npz"), source.weights
        main = partial(_write_text, source.text(beside.name))
    else:
        raise FormatError(
            f"Cannot save {path}: the builder writes .onnx and .py. "
            "For other formats, use wb.save(builder.graph, path)."
        )
    return {path: main, beside: partial(_write_arrays, arrays)} if arrays else {path: main}


def _write_text(text: str, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def _write_arrays(arrays: Arrays, path: Path) -> None:
    """Not `np.savez`, which takes names as keywords and has no bf16 or other narrow types."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array.astype(DType.of(array.dtype).widened.numpy, copy=False))
