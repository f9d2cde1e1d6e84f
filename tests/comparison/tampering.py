"""What other tools do to an ONNX model, rightly and wrongly, written with `onnx` alone."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workbench.backends.peers import import_peer


def optimized(source, target, level="EXTENDED"):
    """By ONNX Runtime's optimiser."""
    onnxruntime = import_peer("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(
        onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}"
    )
    options.optimized_model_filepath, options.log_severity_level = str(target), 3
    options.intra_op_num_threads = 1
    data = onnx.load(source).SerializeToString()  # or the new file would point to the old weights
    onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    return onnx.load(target)


def quantized(source, target, samples, excluded=(), **options):
    """By ONNX Runtime's static quantizer."""
    import_peer("onnxruntime")
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        def get_next(self):
            return next(remaining, None)

    remaining = iter(samples)
    quantization.quantize_static(
        onnx.load(source), target, Samples(), nodes_to_exclude=list(excluded), **options
    )
    return target


def run(model, feed):
    """On ONNX Runtime, with its optimiser off."""
    onnxruntime = import_peer("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(data, options).run(None, feed)


def renamed(model, generator):
    """Every node and inner tensor gets a name that tells nothing, not even its place."""
    graph = model.graph
    kept = {"", *(x.name for x in (*graph.input, *graph.output))}
    tensors = [t.name for t in graph.initializer] + [y for n in graph.node for y in n.output]
    numbers = generator.permutation(len(tensors))
    new = {old: f"t{n}" for old, n in zip(tensors, numbers, strict=True) if old not in kept}
    for node, number in zip(graph.node, generator.permutation(len(graph.node)), strict=True):
        node.name = f"n{number}"
        node.input[:] = [new.get(x, x) for x in node.input]
        node.output[:] = [new.get(y, y) for y in node.output]
    for tensor in graph.initializer:
        tensor.name = new.get(tensor.name, tensor.name)
    del graph.value_info[:]
    return model


def read_test_data(folder, role):
    files = sorted((folder / "test_data_set_0").glob(f"{role}_*.pb"))
    return {(t := onnx.load_tensor(file)).name: numpy_helper.to_array(t) for file in files}


def reproduces(folder):
    """Whether, on ONNX Runtime, the reference gives the stored output and the model does not."""
    feed, (expected,) = read_test_data(folder, "input"), read_test_data(folder, "output").values()
    expected = expected.astype(np.float64)  # in which a mask's difference does not overflow
    scale = np.median(np.abs(expected[expected != 0]))
    (theirs,), (ours,) = (run(folder / f"{name}.onnx", feed) for name in ("reference", "model"))
    return np.allclose(theirs, expected, rtol=1e-4, atol=1e-4 * scale) and not (
        ours.shape == expected.shape and np.allclose(ours, expected, rtol=1e-4, atol=1e-4 * scale)
    )


class Faults:
    """Each method plants one kind of fault in `node`, or returns False if it does not apply."""

    KINDS = (
        "one_weight",
        "scaled_weights",
        "lost_bias",
        "constant",
        "attribute",
        "other_op",
        "lost_op",
        "swapped_operands",
    )

    def __init__(self, model):
        self.graph = model.graph
        self.data = {t.name: t for t in self.graph.initializer}
        self.data |= {
            n.output[0]: n.attribute[0].t for n in self.graph.node if n.op_type == "Constant"
        }

    def one_weight(self, node):
        def change(array):
            array.flat[np.abs(array).argmax()] *= -1
            return array

        return self._edit(node, lambda t: len(t.dims) > 1 and node.op_type != "Gather", change)

    def scaled_weights(self, node):
        return self._edit(node, lambda t: np.prod(t.dims) > 1, lambda array: array * 1.02)

    def lost_bias(self, node):
        return self._edit(node, lambda t: len(t.dims) == 1 < t.dims[0], np.zeros_like, last=True)

    def constant(self, node):
        is_arithmetic = node.op_type in ("Mul", "Div", "Add")
        return is_arithmetic and self._edit(node, lambda t: np.prod(t.dims) == 1, lambda x: x + 0.1)

    def attribute(self, node):
        now = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if "Normalization" in node.op_type:
            return _set(node, "epsilon", 0.05)
        if node.op_type == "Transpose" and len(perm := now["perm"]) > 2:
            return _set(node, "perm", [*perm[:-2], perm[-1], perm[-2]])
        if node.op_type == "Softmax":
            return _set(node, "axis", 2)
        if node.op_type == "FusedMatMul":
            return _set(node, "alpha", now.get("alpha", 1.0) * 1.5)
        if node.op_type == "Gemm":
            return _set(node, "beta", 0.5)
        if now.get("pads") == [1, 1, 1, 1]:
            return _set(node, "pads", [2, 2, 0, 0])
        return False

    def other_op(self, node):
        others = {"Add": "Sub", "Relu": "Abs", "Erf": "Tanh", "Tanh": "Erf", "Div": "Mul"}
        others |= {"Softmax": "LogSoftmax", "BiasGelu": "FastGelu"}
        if node.op_type not in others:
            return False
        node.op_type = others[node.op_type]
        return True

    def lost_op(self, node):
        if node.op_type == "FusedConv":
            kept = [a for a in node.attribute if not a.name.startswith("activation")]
        elif node.op_type in ("Relu", "Gelu", "Erf", "Tanh", "Softmax", "Sqrt"):
            node.op_type, node.domain, kept = "Identity", "", []
        else:
            return False
        del node.attribute[:]
        node.attribute.extend(kept)
        return True

    def swapped_operands(self, node):
        if node.op_type not in ("Sub", "Div", "Where"):
            return False
        node.input[-2:] = node.input[-2:][::-1]
        return True

    def _edit(self, node, fits, change, last=False):
        """On a copy, as other nodes may read the same constant."""
        places = [
            place
            for place, name in enumerate(node.input)
            if name in self.data and self.data[name].data_type == onnx.TensorProto.FLOAT
            if fits(self.data[name])
        ]
        if not places:
            return False
        place = places[-1 if last else 0]
        array = np.asarray(change(numpy_helper.to_array(self.data[node.input[place]]).copy()))
        name = node.input[place] = node.input[place] + "'"
        self.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
        return True


def _set(node, name, value):
    kept = [a for a in node.attribute if a.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, helper.make_attribute(name, value)])
    return True


def plant(model, kind, generator, has_effect):
    """Plants a fault at a random node where it `has_effect`. Gives the node's name, or None."""
    graph = model.graph
    count = len(graph.initializer)
    for place in generator.permutation(len(graph.node)):
        node, before = graph.node[place], onnx.NodeProto()
        before.CopyFrom(node)
        if getattr(Faults(model), kind)(node) and has_effect(model):
            return node.name
        node.CopyFrom(before)
        del graph.initializer[count:]
    return None
