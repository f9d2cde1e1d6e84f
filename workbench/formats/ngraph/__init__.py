"""nGraph's JSON format. Each family module holds how its ops are read and how they are written."""

from workbench.formats.ngraph import (  # noqa: F401  (importing them fills the tables)
    elementwise,
    indexing,
    movement,
    quantization,
    reductions,
    structure,
    windows,
)
from workbench.formats.ngraph.reader import read_ngraph
from workbench.formats.ngraph.writer import write_ngraph

__all__ = ["read_ngraph", "write_ngraph"]
