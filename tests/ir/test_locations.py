"""Lines in a model's file. None of this needs PyTorch."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from workbench.ui.search import SearchIndex

FILE = "/home/ada/net/model.py"
LINES = {
    12: "y = self.block(x)",
    41: "h = self.fc(x)",
    42: "return torch.relu(h) * 2",
}
TORCH_FRAME = """File "/env/site-packages/torch/nn/modules/linear.py", line 134, in forward
    return F.linear(input, self.weight, self.bias)
           ^^^^^^^^"""


def exported(file=FILE, lines=LINES):
    """A linear layer and an activation, described as torch's exporter does."""

    def node(op, inputs, output, line, modules, inner=()):
        made = helper.make_node(op, inputs, [output], f"node_{op}_{line}")
        frames = [f'File "{file}", line {n}, in forward\n    {lines[n]}' for n in (12, line)]
        stack = "\n  ".join([*frames, *inner])
        made.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=stack)
        made.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", *modules, output]))
        return made

    nodes = [
        node("MatMul", ["x", "w"], "product", 41, ["block", "block.fc"], [TORCH_FRAME]),
        node("Add", ["product", "b"], "linear", 41, ["block", "block.fc"], [TORCH_FRAME]),
        node("Relu", ["linear"], "relu", 42, ["block"]),
        node("Mul", ["relu", "two"], "y", 42, ["block"]),
    ]
    weights = {"w": np.arange(64).reshape(8, 8) / 9 - 3, "b": np.arange(8), "two": np.array(2)}
    data = [numpy_helper.from_array(x.astype(np.float32), name) for name, x in weights.items()]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 8]) for name in "xy")
    graph = helper.make_graph(nodes, "net", [x], [y], data)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def lines_of(items):
    return {location.line for item in items for location in item.locations}


def test_a_node_has_the_users_line_and_not_torchs():
    node = wb.load(exported()).node("node_MatMul_41")
    (location,) = node.locations
    assert (location.file, location.line, location.function) == (FILE, 41, "forward")
    assert location.code == LINES[41]
    assert [frame.line for frame in location.stack] == [41, 12]
    assert node.module_path == "block.fc"
    assert "block.fc" in repr(node)


@pytest.mark.parametrize("ending", ["wbg", "onnx"])
def test_fused_nodes_keep_every_line_in_a_file(tmp_path, ending):
    executable = wb.compile(wb.load(exported()))
    assert max(len(node.locations) for node in executable.trace.graph.order) == 2
    wb.save(wb.optimize(wb.load(exported())), path := tmp_path / f"net.{ending}")
    again = wb.load(path)
    assert lines_of(again.order) == {41, 42}
    assert all(node.locations[0].caller.line == 12 for node in again.order if node.locations)


def test_counters_lead_to_lines():
    profile = wb.compile(wb.load(exported())).profile(np.ones((4, 8), np.float32))
    assert lines_of(c for c in profile.counters if c.kind == "kernel") == {41, 42}


def test_a_line_or_a_module_finds_its_nodes():
    graph = wb.load(exported())

    def hits(query):
        return [path.node.op.label for path in SearchIndex(graph).find(query)]

    assert hits("model.py:42") == hits("net/Model.py:42") == ["Relu", "Multiply"]
    assert hits("model.py:42 relu") == ["Relu"]
    assert len(hits("model.py:12")) == len(hits("model.py")) == 4
    assert hits("model.py:4") == hits("el.py:42") == []
    assert hits("block.fc") == ["MatMul", "Add"]
    assert graph.node("model.py:41").name == graph.node("block.fc").name == "node_Add_41"


@pytest.mark.parametrize("text", ["", "File", 'File "a", line x, in f', "\n\n\n", 'File "' * 9999])
def test_a_stack_that_makes_no_sense_gives_no_lines(text):
    model = exported()
    model.graph.node[0].metadata_props[0].value = text
    onnx.checker.check_model(model)
    assert wb.load(model).node("node_MatMul_41").locations == ()
