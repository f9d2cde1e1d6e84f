""".wbg, our own lossless file for a graph, a trace or an executable. See docs/files.md."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from workbench.formats.wbg.container import read_container, write_container
from workbench.formats.wbg.decoding import Decoder
from workbench.formats.wbg.encoding import Encoder
from workbench.ir import FormatError, Graph, WorkbenchError
from workbench.rewrite import Trace
from workbench.runtime import Executable

# What a header of the wrong structure makes the decoder, or an op's inference, raise.
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError)


class Saved(NamedTuple):
    """A graph alone is a trace with no steps. `backend` is None unless an executable was saved."""

    trace: Trace
    backend: str | None
    options: dict[str, Any]


def write_wbg(item: Graph | Trace | Executable, path: Path) -> None:
    encoder = Encoder()
    trace = item.trace if isinstance(item, Executable) else item
    try:
        header = {"trace": encoder.trace(Trace(trace) if isinstance(trace, Graph) else trace)}
        if isinstance(item, Executable):
            options = encoder.value(item.backend.options)
            header["backend"] = {"name": item.backend.name, "options": options}
    except FormatError as error:
        raise FormatError(f"Cannot write {path}: {error}.") from None
    tables = {"sources": encoder.sources, "origins": encoder.origins, "nodes": encoder.nodes}
    write_container(path, tables | header, encoder.tensors)


def read_wbg(path: Path, import_ops: Callable[[], None] = lambda: None) -> Saved:
    try:
        container = read_container(path)
        header, decoder = container.header, Decoder(container, import_ops)
        trace = decoder.trace(header["trace"])
        if "backend" not in header:
            return Saved(trace, None, {})
        backend = header["backend"]
        return Saved(trace, str(backend["name"]), dict(decoder.value(backend["options"])))
    except (WorkbenchError, OSError) as error:
        reason = str(error).rstrip(".").replace(f"{path} is", "it is", 1)
        raise FormatError(f"Cannot read {path}: {reason}.") from None
    except _MALFORMED as error:
        raise FormatError(f"Cannot read {path}: it is damaged ({error!r:.100}).") from error
