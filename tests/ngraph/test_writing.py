import json

import numpy as np
import pytest

import workbench as wb
from tests.ngraph import gallery
from tests.ngraph.cases import assert_same, run
from tests.ngraph.op_lists import CORE_OPS, FUSED_OPS
from tests.support import DATA
from workbench import ops
from workbench.ir import DType, UnsupportedError

WRITABLE = [name for name in gallery.EXAMPLES if name not in gallery.UNWRITABLE]
# Version 0.26 dropped the first two, and the readers of both versions misread the others.
NOT_IN_BOTH_VERSIONS = {"Normalize", "LeakyRelu", "MVN", "ScatterNDAdd"}
ONNX_CASES = sorted(path.stem for path in (DATA / "onnx_cases").glob("*.onnx"))
REFUSED_ONNX_CASES = {"if_captures_outer_value": "If", "random_twins": "Random"}
# The length of their KV cache is an input's value.
REFUSED_ONNX_CASES |= {"gqa_default_spelt_out": "MatMul", "gqa_soft_cap": "MatMul"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.json"


def saved(graph, path):
    """The file's nodes, checked to be in the style that both versions read."""
    wb.save(graph, path)
    (function,) = json.loads(path.read_text(), parse_constant=pytest.fail)
    seen = set()
    for node in function["ops"]:
        assert node["op"] in {*CORE_OPS, *FUSED_OPS} - NOT_IN_BOTH_VERSIONS
        assert node["name"] not in seen
        assert {*node.get("inputs", ()), *node.get("control_deps", ())} <= seen
        assert node.get("autob") == node.get("auto_broadcast")
        seen.add(node["name"])
    return function["ops"]


@pytest.mark.parametrize("name", WRITABLE)
def test_an_example_keeps_its_values(name, path):
    example = gallery.EXAMPLES[name]
    saved(example.graph, path)
    assert_same(run(wb.load(path), *example.inputs), example.outputs)


@pytest.mark.parametrize("name", ONNX_CASES)
def test_an_onnx_model_keeps_its_values_or_is_refused_by_name(name, path):
    graph = wb.load(DATA / "onnx_cases" / f"{name}.onnx")
    arrays = np.load(DATA / "onnx_cases" / f"{name}.npz")
    inputs = [arrays[f"in_{i}"] for i in range(len(graph.inputs))]
    shapes = {name: x.shape for name, x in zip(graph.input_names, inputs, strict=True)}
    graph = wb.load(DATA / "onnx_cases" / f"{name}.onnx", shapes)
    if name in REFUSED_ONNX_CASES:
        with pytest.raises(UnsupportedError, match=rf"{REFUSED_ONNX_CASES[name]}\w* node"):
            wb.save(graph, path)
        return
    saved(graph, path)
    again = wb.load(path)

    assert (again.input_names, again.output_names) == (graph.input_names, graph.output_names)
    expected = [arrays[f"out_{i}"] for i in range(len(graph.outputs))]
    assert_same(run(again, *inputs), expected, 1e-3 if "fp16" in name else 1e-4)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64", "i64", "u64", "i8", "bool"])
def test_constants_keep_every_bit(dtype, path, rng):
    kind = DType.of(dtype)
    data = np.frombuffer(rng.bytes(70_000 * kind.itemsize), kind.numpy).copy()
    if kind.is_float:
        with np.errstate(invalid="ignore"):
            data[np.isnan(data)] = np.nan
        data[:3] = [np.inf, -np.inf, -0.0]
    elif dtype == "bool":
        data = data.view(np.uint8) > 127
    saved(wb.Graph([], [wb.constant(data)]), path)

    assert wb.load(path).outputs[0].array.tobytes() == data.tobytes()


def test_the_spelling_of_constants(path):
    values = [[0.1, np.inf, -np.inf, np.nan], np.full((9, 9), 2.5), [0.0, -0.0], np.ones((0, 2))]
    nodes = saved(wb.Graph([], [wb.constant(each) for each in values]), path)

    assert [node["value"] for node in nodes if node["op"] == "Constant"] == [
        ["0.1", "INFINITY", "-INFINITY", "NAN"],
        ["2.5"],
        ["0.0", "-0.0"],
        [],
    ]


def test_names_control_edges_and_unused_collectives_survive(path):
    x = wb.parameter('a "name"\n', "f32", (3,))
    side = ops.exp(x, name="side")
    y = ops.silu(x, name="gated", after=[side])
    saved(wb.Graph([x], {"answer": y}, "tiny", keep=[ops.all_reduce(x)]), path)
    graph = wb.load(path)

    assert (graph.name, graph.input_names, graph.output_names) == ("tiny", (x.name,), ("answer",))
    assert [call.name for call in graph["gated"].call.after] == ["side"]
    assert graph.op_counts()["AllReduce"] == 1


def test_a_dense_layer_keeps_its_ops_and_its_open_batch_size(path, rng):
    weights, bias, data = (rng.normal(size=n).astype("f") for n in [(4, 3), 3, (5, 4)])
    x = wb.parameter("x", "f32", ("batch", 4))
    graph = wb.Graph([x], [ops.relu(x @ weights + bias)])

    assert saved(graph, path)[0]["shape"] == [None, 4]
    assert wb.load(path).op_counts() == graph.op_counts()
    assert_same(run(wb.load(path), data), [np.maximum(data @ weights + bias, 0)])


def test_a_mask_is_written_as_ngraphs_own(path):
    graph = wb.Graph([], [ops.generate_mask(True, (50,), 0.25, seed=7)])

    (mask,) = (node for node in saved(graph, path) if node["op"] == "GenerateMask")
    assert (mask["probability"], mask["seed"], mask["use_seed"]) == (0.25, 7, True)
    assert_same(run(wb.load(path)), run(graph))


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda x: x.T, "Transpose node .*load the model with `shapes`"),
        (lambda x: ops.non_zero(x), "NonZero node .*no such op"),
        (lambda x: x.astype("f8e5m2").astype("f32"), "no element type f8e5m2"),
        (lambda x: ops.if_else(x.sum() > 0, ops.sin, ops.cos, x), "If node"),
    ],
)
def test_a_refusal_names_the_node_and_leaves_the_old_file(build, complaint, path):
    path.write_text("old")
    x = wb.parameter("x", "f32", ("batch", 4))

    with pytest.raises(UnsupportedError, match=complaint):
        wb.save(wb.Graph([x], build(x)), path)
    assert path.read_text() == "old"
