"""Saving what was built: the model with its inputs, or the code with its weights."""

from __future__ import annotations

import itertools
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from workbench.common.files import atomic_write
from workbench.formats.arrays import write_npz
from workbench.ir import FormatError, Graph, InputError
from workbench.runtime.inputs import given_inputs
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
    return {path: main, beside: partial(write_npz, arrays=arrays)} if arrays else {path: main}


class SavedFiles:
    """The files that one builder has written, which it may write again without asking."""

    def __init__(self) -> None:
        self._written: dict[Path, tuple[object, int, int]] = {}

    def note(self, path: Path, part: object) -> None:
        """`part` tells the cuts of a graph apart: a file belongs to the one that it holds."""
        self._written[path.resolve()] = part, *_stamp(path)

    def would_lose(self, path: Path, part: object) -> bool:
        """Whether the file is someone else's, was changed since, or holds another cut."""
        return path.exists() and self._written.get(path.resolve()) != (part, *_stamp(path))

    def clear_inputs(self, model: Path, graph: Graph, part: object) -> str:
        """Take away the inputs beside a model that they no longer fit, and say what was done."""
        beside = model.with_suffix(".inputs.npz")
        if model.suffix.lower() != ".onnx" or not beside.exists():
            return ""
        if not self.would_lose(beside, part):
            beside.unlink()
            return f"Removed {beside}, which no longer fits."
        if _fits(beside, graph):
            return ""
        names = (model.with_suffix(f".inputs.old{n or ''}.npz") for n in itertools.count())
        kept = beside.rename(next(name for name in names if not name.exists()))
        return f"{beside} does not fit it, and is now {kept}."


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def _fits(inputs: Path, graph: Graph) -> bool:
    try:
        with np.load(inputs) as arrays:
            given_inputs(graph, dict(arrays))
    except (InputError, OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        return False
    return True


def _write_text(text: str, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())
