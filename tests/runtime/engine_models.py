"""Small models on which the engines fuse, fold and change layouts. Each node is named after its
first output, in capitals, so that a test can tell the two kinds of name apart."""

import numpy as np
import onnx

from workbench.backends.peers import import_peer

HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
RESIDUAL = """residual (float[1, 32, 16, 16] x) => (float[1, 32, 16, 16] y) {
    c1 = Conv <pads = [1, 1, 1, 1]> (x, w1)
    n1 = BatchNormalization(c1, scale, shift, mean, variance)
    r1 = Relu(n1)
    c2 = Conv <pads = [1, 1, 1, 1]> (r1, w2)
    n2 = BatchNormalization(c2, scale, shift, mean, variance)
    r2 = Relu(n2)
    y = Softmax <axis = 1> (r2)
}"""
# Two blocks alike, so that a kernel with a made-up name fits either.
BLOCKS = """blocks (float[batch, 16, 64] x) => (float[batch, 16, 64] y)
    <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    turned = Transpose(m1)
    p1 = MatMul(x, turned)
    d1 = Div(p1, root)  e1 = Erf(d1)  a1 = Add(e1, one)  t1 = Mul(p1, a1)  g1 = Mul(t1, half)
    p2 = MatMul(g1, m2)
    d2 = Div(p2, root)  e2 = Erf(d2)  a2 = Add(e2, one)  t2 = Mul(p2, a2)  g2 = Mul(t2, half)
    y = Softmax(g2)
}"""
BRANCH = """branch (float[64, 64] x, bool c) => (float[64, 64] y) {
    p = MatMul(x, x)
    y = If(c) <then_branch = t () => (float[64, 64] a) { s = Sin(p) a = MatMul(s, p) },
               else_branch = e () => (float[64, 64] b) { b = Cos(p) }>
}"""
SHAPES = {
    **dict.fromkeys(("w1", "w2"), (32, 32, 3, 3)),
    **dict.fromkeys(("scale", "shift", "mean", "variance"), (32,)),
    **dict.fromkeys(("m1", "m2"), (64, 64)),
}


def model_of(text, named=True):
    model, generator = onnx.parser.parse_model(HEADER + text), np.random.default_rng(0)
    used = {name for node in model.graph.node for name in node.input}
    for name in sorted(used & SHAPES.keys()):
        data = generator.uniform(0.01, 0.05, SHAPES[name]).astype("f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(data, name))
    for node in model.graph.node if named else ():
        node.name = node.output[0].upper()
    return model


def record(model, feeds, folder):
    """The profile that ONNX Runtime writes when a user asks it to."""
    onnxruntime = import_peer("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for feed in feeds:
        session.run(None, feed)
    return folder / session.end_profiling()


def groups(kernels):
    """The sets of source nodes that run together, in lower case."""
    return {" ".join(sorted(kernel.origins)).lower() for kernel in kernels}
