"""Keeping the graph that was read from an ONNX file, so that the next load needs no `onnx`.

The entry holds no large weight: it refers to those in the model's own files.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from workbench.cache.results import StoredResult, full_key, is_worth_caching
from workbench.formats.onnx_file import OnnxFile
from workbench.ir import FormatError, Graph, Op
from workbench.ir.table import with_bodies
from workbench.ops.foreign import Opaque

_KIND = "graphs"
_LEAST_MESSAGE_BYTES = 1024  # no graph that is worth it has fewer

_Reads = list[tuple[str, int, list[tuple[int, int]], bytes]]
"""For each weights file: its location and size, the ranges that were read, and their hash."""


def cached_graph(file: OnnxFile, options: Any, read: Callable[[], Graph]) -> Graph:
    """What `read` makes of `file` with these `options`."""
    is_large = len(file.message) >= _LEAST_MESSAGE_BYTES
    parts = file.message, file.path.stem, options, _users_ops(file)
    key = full_key(_KIND, *parts) if is_large else None
    if key is None:
        return read()
    entry = StoredResult(_KIND, key)
    graph: Graph | None = entry.read(lambda reads: _anchors(file) if _holds(reads, file) else None)
    if graph is None:
        file.close_data_files()
        graph = read()
        # An opaque node cannot run, and what is known of it depends on schemas that users register.
        is_opaque = any(isinstance(node.op, Opaque) for node in with_bodies(graph.order))
        if is_worth_caching(graph) and not is_opaque:
            anchors = _anchors(file)  # first, as it reads
            entry.write(graph, anchors, _reads(file))
    if entry.seal:
        graph.cache_key = entry.seal, list(file.data_files.values())
    return graph


def _users_ops(file: OnnxFile) -> list[type[Op]]:
    """The user's classes that the file may name. The reader prefers one to a saved function."""
    return [kind for name, kind in list(Op.user_registry.items()) if name.encode() in file.message]


def _reads(file: OnnxFile) -> _Reads:
    """A graph follows from the few tensors that its reader looked at, so no others are read."""
    found = []
    for location, data in file.data_files.items():
        ranges = sorted(data.ranges_read)
        found.append((location, data.size, ranges, data.digest(ranges)))
    return found


def _holds(reads: _Reads, file: OnnxFile) -> bool:
    try:
        return all(
            (data := file.data_file(location, "")).size == size and data.digest(ranges) == digest
            for location, size, ranges, digest in reads
        )
    except FormatError:  # The reader will name the tensor.
        return False


def _anchors(file: OnnxFile) -> list[Any]:
    opened = list(file.data_files.values())
    in_memory = [data.read(0, data.size) for data in opened if data.is_in_memory]
    return [*file.cut.values(), *opened, *in_memory]
