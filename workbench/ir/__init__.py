"""The intermediate representation: types, ops, values, graphs and the journal of their edits."""

from workbench.common.errors import (
    DeviceError,
    FormatError,
    GraphError,
    InputError,
    RewriteError,
    RunError,
    UnknownRank,
    UnsupportedError,
    WorkbenchError,
    require,
    suggest,
)
from workbench.ir import dims
from workbench.ir.copying import inline, replay, with_input_shapes, with_input_types
from workbench.ir.dims import Dim, Shape, SymbolicDim
from workbench.ir.dtypes import DType
from workbench.ir.evaluation import evaluate_graph, evaluate_node, evaluate_op
from workbench.ir.fused import FusedOp
from workbench.ir.graph import Graph
from workbench.ir.inference import infer_types
from workbench.ir.journal import Change, Step
from workbench.ir.locations import Location
from workbench.ir.module import Edit, Module
from workbench.ir.node import Node, Ref
from workbench.ir.op import Adjoints, Cost, MultiOutputOp, Op, Types
from workbench.ir.paths import NodePath
from workbench.ir.provenance import Origin, SourceNode
from workbench.ir.table import NodeTable, postorder
from workbench.ir.tensor import LazyTensor, Tensor
from workbench.ir.terminals import Constant, Parameter, Result, Terminal
from workbench.ir.text import parse, to_text
from workbench.ir.types import Layout, TensorType
from workbench.ir.value import Call, StoredCall, Value, constant, parameter, scope
from workbench.ir.verify import verify

__all__ = [
    "Adjoints",
    "Call",
    "Change",
    "Constant",
    "Cost",
    "DType",
    "DeviceError",
    "Dim",
    "Edit",
    "FormatError",
    "FusedOp",
    "Graph",
    "GraphError",
    "InputError",
    "Layout",
    "LazyTensor",
    "Location",
    "Module",
    "MultiOutputOp",
    "Node",
    "NodePath",
    "NodeTable",
    "Op",
    "Origin",
    "Parameter",
    "Ref",
    "Result",
    "RewriteError",
    "RunError",
    "Shape",
    "SourceNode",
    "Step",
    "StoredCall",
    "SymbolicDim",
    "Tensor",
    "TensorType",
    "Terminal",
    "Types",
    "UnknownRank",
    "UnsupportedError",
    "Value",
    "WorkbenchError",
    "constant",
    "dims",
    "evaluate_graph",
    "evaluate_node",
    "evaluate_op",
    "infer_types",
    "inline",
    "parameter",
    "parse",
    "postorder",
    "replay",
    "require",
    "scope",
    "suggest",
    "to_text",
    "verify",
    "with_input_shapes",
    "with_input_types",
]
