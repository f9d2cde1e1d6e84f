"""A debugger for deep-learning compilers that lives in a notebook.

`__all__` here and in `ops` and `ui`, and what docs/api.md lists, is public. The rest is not.
"""

import importlib
from typing import TYPE_CHECKING, Any

from workbench import ops, zoo
from workbench.api import (
    check_file,
    compile,
    draw,
    edit_kernel,
    explore,
    load,
    load_executable,
    load_trace,
    optimize,
    quantize,
    reduce,
    save,
    save_checked,
)
from workbench.ir import Graph, WorkbenchError, constant, parameter, parse, scope, to_text
from workbench.rewrite import Declined, graph_pass, rule
from workbench.runtime import create_backend, random_inputs

if TYPE_CHECKING:
    from workbench.analysis import diff, why_not
    from workbench.autodiff import grad, split_gradient
    from workbench.comparison import compare
    from workbench.decoding import Decoder

__version__ = "0.1.0"

__all__ = [
    "Declined",
    "Decoder",
    "Graph",
    "WorkbenchError",
    "check_file",
    "compare",
    "compile",
    "constant",
    "create_backend",
    "diff",
    "draw",
    "edit_kernel",
    "explore",
    "grad",
    "graph_pass",
    "load",
    "load_executable",
    "load_trace",
    "ops",
    "optimize",
    "parameter",
    "parse",
    "quantize",
    "random_inputs",
    "reduce",
    "rule",
    "save",
    "save_checked",
    "scope",
    "split_gradient",
    "to_text",
    "why_not",
    "zoo",
]


# These subpackages, and the calls that they give the top level, load when first used.
_LAZY = {
    "analysis": ("diff", "why_not"),
    "autodiff": ("grad", "split_gradient"),
    "cache": (),
    "comparison": ("compare",),
    "decoding": ("Decoder",),
    "distributed": (),
    "onnx_backend": (),
    "passes": (),
    "quantization": (),
    "reduction": (),
    "training": (),
    "ui": (),
}


def __getattr__(name: str) -> Any:
    for package, calls in _LAZY.items():
        if name == package or name in calls:
            module = importlib.import_module(f"workbench.{package}")
            return module if name == package else getattr(module, name)
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_LAZY})
