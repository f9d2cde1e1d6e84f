"""The notebook widgets. Each works alone; `explore` joins them with one selection."""

import importlib
from typing import Any

# By module, so that one widget does not load the libraries of all the others.
_MODULES = {
    "Builder": "builder",
    "ComparisonView": "comparison_view",
    "Counters": "counters",
    "DiffView": "diff_view",
    "Explorer": "explorer",
    "GraphView": "graph_view",
    "Inspector": "inspector",
    "KernelLab": "kernel_lab",
    "QuantizationView": "quantization_view",
    "SourceView": "source_view",
    "Stepper": "stepper",
    "TreeView": "tree_view",
    "explore": "display",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
