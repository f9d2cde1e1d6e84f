"""Opening a model in any of the formats."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from workbench.formats.detection import detect_format
from workbench.ir import Graph, with_input_shapes
from workbench.ir.files import as_path


def load_graph(source: Any, shapes: Mapping[str, Iterable[Any]] | None = None) -> Graph:
    """The work of `workbench.load`. Only the reader that is needed is imported."""
    kind = "onnx"
    if isinstance(source, str | os.PathLike):
        source = as_path(source)
        kind = detect_format(source)
    if kind == "onnx":
        from workbench.formats.onnx import read_onnx

        graph = read_onnx(source)
    elif kind == "ngraph":
        from workbench.formats.ngraph import read_ngraph

        graph = read_ngraph(source)
    else:
        from workbench.formats.wbg import read_wbg

        graph = read_wbg(source).trace.graph
    return with_input_shapes(graph, shapes) if shapes else graph
