"""The code that the builder gives must build the same graph again."""

import runpy

import ml_dtypes
import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import DATA
from workbench.ui import Builder
from workbench.ui.builder.code import Code

CASES = sorted((DATA / "onnx_cases").glob("*.onnx"))


def rebuilt(graph):
    code = Code(graph, {})
    namespace = {"weights": code.weights}
    exec(code.text(), namespace)
    return namespace["graph"]


def structure(graph):
    return wb.to_text(graph, names=False, types=False), graph.input_names, graph.output_names


def constants(graph):
    return [node.op.tensor for node in graph.order if isinstance(node.op, wb.ops.Constant)]


def test_the_code_reads_as_a_person_would_write_it():
    builder = Builder()
    builder.add_input("x", "f32", ("batch", 4))
    builder.fill(product := builder.add("MatMul", "x"))
    builder.add_output(builder.add("LeakyRelu", product, alpha=0.2), "y")
    assert builder.code.splitlines() == [
        "import numpy as np",
        "",
        "import workbench as wb",
        "from workbench import ops",
        "",
        'x = wb.parameter("x", "f32", ("batch", 4))',
        "matmul_b = wb.constant(np.random.default_rng(1).normal(0, 0.5, (4, 8)), "
        '"f32", "MatMul_1.b")',
        "matmul = x @ matmul_b",
        "leaky_relu = ops.LeakyRelu(alpha=0.2)(matmul)",
        'graph = wb.Graph([x], {"y": leaky_relu})',
    ]
    exec(builder.code, namespace := {})
    assert constants(namespace["graph"]) == constants(builder.graph)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_loaded_models_come_back_with_their_constants(path):
    graph = wb.load(path)
    again = rebuilt(graph)
    assert structure(again) == structure(graph)
    assert constants(again) == constants(graph)


def test_optimised_graphs_with_symbolic_attributes_come_back():
    graph = wb.optimize(wb.zoo.image_classifier(batch="n", size=16)).graph
    assert structure(rebuilt(graph)) == structure(graph)


def test_names_are_never_code():
    names = ['"); raise SystemExit #', "ops", "class", "a\nb\u2028", "1", "é", "é"]
    value = x = wb.parameter("wb", "f32", ('"+1/0+"',))
    for name in names:
        value = wb.ops.Relu()(value, name=name, scope=name)
    again = rebuilt(wb.Graph([x], [value]))
    assert [(node.name, node.scope) for node in again.order[1:-1]] == [(n, n) for n in names]


def test_a_saved_script_finds_its_weights(tmp_path, rng):
    weights = rng.normal(size=(8, 8)).astype(ml_dtypes.bfloat16)
    graph = wb.parse("x: bf16[1, 8]\ny = MatMul(x, file)", file=weights)
    script, _ = Builder(graph).save(tmp_path / "model.py")
    (tensor,) = constants(runpy.run_path(str(script))["graph"])
    np.testing.assert_array_equal(tensor.array, weights, strict=True)


def test_an_unknown_op_keeps_its_domain_and_attributes():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17, "audio" : 1]>'
        "g (float[n] x) => (float[n] y) { y = audio.Warble<alpha = 2.0>(x) }"
    )
    graph, namespace = wb.load(model), {}
    exec(Builder(graph).code, namespace)
    rebuilt, original = (each.order[-2].op for each in (namespace["graph"], graph))
    assert rebuilt.label == "Warble" and rebuilt.attributes == original.attributes
