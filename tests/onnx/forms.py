"""Seeded models of one node, in any opset, with random attributes, optional inputs and shapes."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from tests.onnx.drawers import DRAWERS, F32, I64, OPSETS, Draw


class Form(NamedTuple):
    """`operands` and `settings` are the node's inputs by name; a model fixes most settings."""

    node: onnx.NodeProto
    opset: int
    operands: dict
    settings: dict

    def model(self, variant):
        """A model and its inputs. The variants leave ever more open until it runs."""
        fed = self.operands | (self.settings if variant in ("run_time", "unknown_rank") else {})
        inputs = []
        for name, x in fed.items():
            shape = x.shape
            if name in self.operands and variant == "symbolic":
                shape = [f"{name}_{axis}" for axis in range(x.ndim)]
            if name in self.operands and variant == "unknown_rank":
                shape = None
            code = helper.np_dtype_to_tensor_dtype(x.dtype)
            inputs.append(helper.make_tensor_value_info(name, code, shape))
        outputs = [onnx.ValueInfoProto(name=name) for name in self.node.output if name]
        fixed = [numpy_helper.from_array(x, n) for n, x in self.settings.items() if n not in fed]
        graph = helper.make_graph([self.node], "form", inputs, outputs, fixed)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), list(fed.values())


VARIANTS = ("static", "symbolic", "run_time", "unknown_rank")


def draw_form(op_type, seed):
    """The option "#" is the count of outputs; without it, optional outputs are random."""
    d = Draw(f"{op_type} {seed}")
    while not defs.has(op_type, d.opset) or defs.get_schema(op_type, d.opset).deprecated:
        d.opset = d.choice(OPSETS)
    schema = defs.get_schema(op_type, d.opset)
    arrays, options = DRAWERS[op_type](d, op_type)
    options = {name: value for name, value in options.items() if value is not None}
    operands = {f"x{i}": np.asarray(x) for i, x in enumerate(arrays) if x is not None}
    names = [f"x{i}" * (x is not None) for i, x in enumerate(arrays)]
    settings = {}
    for formal in schema.inputs[len(arrays) :]:
        names.append(formal.name * (formal.name in options))
        if formal.name in options:
            value = options[formal.name]
            plain = F32 if isinstance(value, float) else I64
            settings[formal.name] = np.asarray(value, getattr(value, "dtype", plain))
    while names and not names[-1]:
        names.pop()
    count = options.get("#") or d.randint(max(schema.min_output, 1), schema.max_output)
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(count)])
    for name in sorted(options.keys() & schema.attributes.keys()):
        value, kind = options[name], onnx.AttributeProto.AttributeType.Value
        kind = kind(schema.attributes[name].type.name)
        if isinstance(value, np.ndarray):
            value = float(value.item()) if kind == onnx.AttributeProto.FLOAT else value.tolist()
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return Form(node, d.opset, operands, settings)
