"""Opening a model in any of the formats."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.common.files import PathLike, as_path
from workbench.formats.detection import detect_format
from workbench.ir import FormatError, Graph, InputError, with_input_shapes

if TYPE_CHECKING:
    from workbench.formats.wbg import Saved

_MOST_READS = 3


def load_graph(source: Any, shapes: Mapping[str, Any] | None = None, strict: bool = True) -> Graph:
    """The work of `workbench.load`. Only the reader that is needed is imported."""
    if shapes is not None and not isinstance(shapes, Mapping):
        example = '{"x": (1, 3, 224, 224)}'
        raise InputError(f"`shapes` maps inputs' names to shapes: {example}; got {shapes!r:.80}.")
    kind = "onnx"
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        raise FormatError(f"{source} is an address; download the model, and give its path.")
    if isinstance(source, str | os.PathLike):
        source = as_path(source)
        kind = detect_format(source)
    if kind == "onnx" and isinstance(source, Path):
        return _read_undisturbed(source, lambda: _load_onnx(source, shapes, strict))
    if kind == "onnx":
        return _read_onnx(source, shapes, strict)
    if kind == "ngraph":
        from workbench.formats.ngraph import read_ngraph

        graph = read_ngraph(source)
    else:
        graph = load_saved(source).trace.graph
    return with_input_shapes(graph, shapes) if shapes else graph


def load_saved(path: PathLike) -> Saved:
    """All that a .wbg file holds."""
    from workbench.formats.wbg import read_wbg

    if detect_format(as_path(path)) != "wbg":
        raise FormatError(f"{path} is not a .wbg file; `load` opens the other formats.")
    return read_wbg(as_path(path), _import_every_op)


def _load_onnx(path: Path, shapes: Mapping[str, Any] | None, strict: bool) -> Graph:
    from workbench.formats.graph_cache import cached_graph
    from workbench.formats.onnx_file import OnnxFile

    file, options = OnnxFile(path), (dict(shapes or {}), strict)
    return cached_graph(file, options, lambda: _read_onnx(file, shapes, strict))


def _read_onnx(source: Any, shapes: Mapping[str, Any] | None, strict: bool) -> Graph:
    from workbench.formats.onnx import read_onnx

    return read_onnx(source, shapes, strict)


def _read_undisturbed(path: Path, read: Callable[[], Graph]) -> Graph:
    """A save between reading a model and opening its weights would pair it with the new ones."""
    for _ in range(_MOST_READS):
        before = _version_of(path)
        try:
            graph = read()
        except FormatError:
            if _version_of(path) == before:
                raise
        else:
            if _version_of(path) == before:
                return graph
    raise FormatError(f"{path} keeps changing while it is read; wait until it has been written.")


def _version_of(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _import_every_op() -> None:
    """These packages define ops of their own, which a saved trace may hold."""
    from workbench.backends import hybrid, opencl  # noqa: F401
    from workbench.backends.peers.tracing import grouping  # noqa: F401
    from workbench.formats import ngraph, onnx  # noqa: F401
