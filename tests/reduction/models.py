"""Small ONNX models to reduce, and questions about the files that come out."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

import workbench as wb
from workbench.formats.onnx import to_model

HEADER = '<ir_version: 8, opset_import: ["": 17, "vendor": 1]>'


def model_of(text, **weights):
    model = parser.parse_model(HEADER + text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    for node in all_nodes(model.graph):
        node.name = f"make_{node.output[0]}"
    return model


def graph_of(text, **weights):
    return wb.load(model_of(text, **weights))


def chain_model(*op_types, shape="2, 8"):
    """t0 is the input, and the n-th op makes tn."""
    lines = "\n".join(f"t{n + 1} = {op}(t{n})" for n, op in enumerate(op_types))
    return model_of(f"m (float[{shape}] t0) => (float[{shape}] t{len(op_types)}) {{ {lines} }}")


def chain(*op_types, shape="2, 8"):
    return wb.load(chain_model(*op_types, shape=shape))


def blocks(count=6, width=16):
    """Residual blocks over a symbolic batch, with a Reshape to a computed shape in each."""
    rng, lines, weights = np.random.default_rng(0), [], {}
    for n in range(count):
        weights[f"w{n}"] = rng.normal(0, 0.2, (width, width)).astype(np.float32)
        weights[f"b{n}"] = rng.normal(0, 0.2, width).astype(np.float32)
        lines.append(f"""
            p{n} = Gemm<transB = 1>(x{n}, w{n}, b{n})
            a{n} = Tanh(p{n})
            s{n} = Shape(x{n})
            r{n} = Reshape(a{n}, s{n})
            e{n} = Softmax(r{n})
            x{n + 1} = Add(x{n}, e{n})""")
    shape = f"float[batch, {width}]"
    return model_of(f"m ({shape} x0) => ({shape} x{count}) {{ {''.join(lines)} }}", **weights)


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_nodes(attribute.g)


def op_types(graph):
    """As the saved file has them."""
    return [node.op_type for node in all_nodes(to_model(graph).graph) if node.input]


def has(*wanted):
    return lambda graph, inputs: set(wanted) <= set(op_types(graph))


def reduce_here(graph, fails, inputs=None, **options):
    return wb.reduce(graph, fails, inputs, isolate=False, **options)
