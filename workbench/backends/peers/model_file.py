"""The ONNX file that an engine is given."""

from __future__ import annotations

from pathlib import Path

from workbench.formats.onnx import write_onnx
from workbench.formats.onnx.write.declarations import shapes_differ
from workbench.formats.onnx.write.source_file import SourceFile
from workbench.formats.onnx.write.storage import save_model
from workbench.formats.onnx.writer import LARGEST_SINGLE_FILE
from workbench.rewrite import Trace
from workbench.runtime.defaults import only_assumes_defaults


def write_model(trace: Trace, path: Path) -> bool:
    """True if it is the user's own model, which is so unless the graph or its shapes changed.

    That is written as it was read, without the repairs of `save`: the engine's verdict on it,
    and its time, are what the user is asking for. It comes from the graph and not from the disk,
    where the file may be another by now.
    """
    is_direct = only_assumes_defaults(trace)
    graph = trace.source if is_direct else trace.graph
    file = SourceFile(graph)
    types = {node.name: node.type for node in graph.parameters}
    if is_direct and file.is_unchanged and not shapes_differ(file.model.graph.input, types):
        save_model(file.model, file.weights_in(file.model), path, LARGEST_SINGLE_FILE)
        return True
    write_onnx(graph, path, None)
    return False
