"""A debugger for deep-learning compilers that lives in a notebook."""

from workbench import api, ops, zoo
from workbench.api import compile, draw, explore, load, load_executable, load_trace, optimize, save
from workbench.ir import Graph, WorkbenchError, constant, parameter, parse, scope, to_text
from workbench.ir.display import Displayable
from workbench.rewrite import graph_pass, rule
from workbench.runtime import create_backend, random_inputs

__version__ = "0.1.0"

__all__ = [
    "Graph",
    "WorkbenchError",
    "compile",
    "constant",
    "create_backend",
    "draw",
    "explore",
    "graph_pass",
    "load",
    "load_executable",
    "load_trace",
    "ops",
    "optimize",
    "parameter",
    "parse",
    "random_inputs",
    "rule",
    "save",
    "scope",
    "to_text",
    "zoo",
]

Displayable.show = api.show
