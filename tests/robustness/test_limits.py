"""Past a limit, each format refuses within the caps on memory and time; at the limit, it reads."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import workbench as wb
from tests.robustness.bad_models import absolute, write_ngraph, write_onnx, write_wbg
from workbench import ops
from workbench.formats.wbg.encoding import Encoder
from workbench.ir import Parameter, TensorType
from workbench.ir.limits import MAX_ELEMENTS, MAX_NESTING, MAX_NODES, MAX_RANK, MAX_TERMS

FORMATS = ("onnx", "ngraph", "wbg", "text")


def read(path):
    """The count of ops, as a graph cannot leave its process."""
    graph = wb.parse(path.read_text()) if path.stem == "text" else wb.load(path)
    return graph.op_counts().total()


def with_shape(path, shape):
    def retype(header):
        declared = TensorType.of("f32", shape)
        header["nodes"][0]["op"] = Encoder().value(Parameter(declared))
        for row in header["nodes"]:
            row["types"] = Encoder().value((declared,))

    match path.stem:
        case "onnx":
            write_onnx(path, [absolute("x", "y")], shape)
        case "ngraph":
            write_ngraph(path, [("y", "x")], shape)
        case "wbg":
            write_wbg(path, retype, wb.parse("x: f32[1]\ny = Abs(x)"))
        case "text":
            path.write_text(f"x: f32{list(shape)}\ny = Abs(x)")
    return path


def nested(depth):
    def level(condition, x, depth):
        if depth == 0:
            return ops.abs(x)
        deeper = lambda condition, x: level(condition, x, depth - 1)  # noqa: E731
        return ops.if_else(condition, deeper, lambda condition, x: x, condition, x)[0]

    inputs = [wb.parameter("condition", "bool", ()), wb.parameter("x", "f32", (2,))]
    return wb.Graph(inputs, [level(*inputs, depth)])


def nested_wbg(path, depth, branches):
    """Each level is one more row that uses the row before it, so the file stays small."""

    def deepen(header):
        rows, source = header["nodes"], header["trace"]["source"]
        [at] = (n for n, row in enumerate(rows) if row["op"]["op"][0] == "If")
        for _ in range(depth):
            row = json.loads(json.dumps(rows[at]))
            row["op"]["op"][1].update({branch: {"graph": dict(source)} for branch in branches})
            source["nodes"] = [len(rows) if n == at else n for n in source["nodes"]]
            at = len(rows)
            rows.append(row)

    write_wbg(path, deepen, nested(1))
    return path


def calling_functions(path, depth, calls):
    """ONNX functions, each of which calls the one before it `calls` times."""

    def call(level):
        names = ["x", *(f"v{n}" for n in range(calls - 1)), "y"]
        pairs = itertools.pairwise(names)
        return [helper.make_node(f"f{level}", [a], [b], domain="local") for a, b in pairs]

    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    bodies = [[absolute("x", "y")], *map(call, range(depth))]
    functions = [
        helper.make_function("local", f"f{level}", ["x"], ["y"], body, opsets)
        for level, body in enumerate(bodies)
    ]
    write_onnx(path, call(depth), functions=functions)
    return path


def assert_refused(capped, path, limit):
    with pytest.raises(wb.WorkbenchError, match=limit):
        capped(read, path)


@pytest.mark.parametrize("kind", FORMATS)
def test_rank(kind, capped, tmp_path):
    assert capped(read, with_shape(tmp_path / kind, [1] * MAX_RANK)) == 1
    for rank in (MAX_RANK + 1, 10_000):
        assert_refused(capped, with_shape(tmp_path / kind, [2] * rank), f"\\b{MAX_RANK}\\b")


@pytest.mark.parametrize("kind", FORMATS)
def test_declared_size(kind, capped, tmp_path):
    assert capped(read, with_shape(tmp_path / kind, [2**20, 2**20])) == 1
    for shape in ([2**20, 2**20 + 1], [0, 2**40, 2**40]):
        assert_refused(capped, with_shape(tmp_path / kind, shape), f"limit of {MAX_ELEMENTS:,}")


@pytest.mark.parametrize("kind", FORMATS)
def test_node_count(kind, capped, tmp_path):
    path, count = tmp_path / kind, MAX_NODES + 1
    match kind:
        case "onnx":
            calling_functions(path, 25, 2)
        case "ngraph":
            path.write_text(json.dumps([{"ops": [{}] * count}]))
        case "wbg":
            write_wbg(path, lambda header: header["trace"]["source"].update(nodes=[0] * count))
        case "text":
            path.write_text("x: f32[2]\n" + "x = Abs(x)\n" * count)
    assert_refused(capped, path, f"limit of {MAX_NODES:,} nodes")


def test_bodies_count_at_each_use(capped, tmp_path):
    path = nested_wbg(tmp_path / "wbg", 30, ["then_body", "else_body"])
    assert_refused(capped, path, f"limit of {MAX_NODES:,} nodes")


def test_nesting(capped, tmp_path):
    limit = f"limit of {MAX_NESTING}"
    assert capped(read, nested_wbg(tmp_path / "wbg", MAX_NESTING - 1, ["then_body"])) == 1
    assert_refused(capped, nested_wbg(tmp_path / "wbg", 2000, ["then_body"]), limit)
    assert_refused(capped, calling_functions(tmp_path / "onnx", 2000, 1), limit)
    with pytest.raises(wb.WorkbenchError, match=limit):
        nested(MAX_NESTING + 2)


@pytest.mark.parametrize("ending", [".wbg", ".onnx"])
def test_deep_nesting_optimizes_saves_and_runs(ending, tmp_path):
    # Protobuf stops at 100 levels of messages, and a subgraph takes three.
    graph = nested(MAX_NESTING if ending == ".wbg" else 30)
    wb.save(wb.optimize(graph).graph, path := tmp_path / f"model{ending}")
    outputs = wb.compile(wb.load(path), "interpreter")(True, [-1, 2])
    np.testing.assert_array_equal(outputs[0], [1, 2])


def test_nested_brackets(capped, tmp_path):
    (tmp_path / "ngraph").write_text("[" * 100_000)
    assert_refused(capped, tmp_path / "ngraph", "nested too deeply")
    for text in ("Abs(" * 100_000 + "x" + ")" * 100_000, "Abs(" + "-" * 100_000 + "1)"):
        (tmp_path / "text").write_text(f"x: f32[2]\ny = {text}")
        assert_refused(capped, tmp_path / "text", "nested")


def test_a_formula_that_would_explode(capped, tmp_path):
    formula = "*".join(f"(a{n} + 1)" for n in range(40))
    (tmp_path / "text").write_text(f"x: f32[{formula}]\ny = Abs(x)")
    assert_refused(capped, tmp_path / "text", f"limit of {MAX_TERMS:,} terms")


def test_a_window_that_would_take_a_billion_nodes(capped, tmp_path):
    (tmp_path / "text").write_text("x: f32[1, 3, 2]\ny = LRN(x, size=1000000000)")
    assert_refused(capped, tmp_path / "text", "limit of 4,096")


def optimize_and_run(text):
    graph = wb.parse(text)
    wb.compile(graph, "interpreter")(*wb.random_inputs(graph))


@pytest.mark.parametrize(
    "text",
    [
        "x: f32[1000000, 1000000]\ny = Abs(x)",
        "x: f32[1]\ny = Broadcast(x, i64([1000000, 1000000]))",
        "x: f32[1]\ny = Exp(Broadcast(x, i64([1000000, 1000000])))",
        "x: f16[1]\ny = Sum(Broadcast(x, i64([1000000, 1000000])), axes=[0])",
        "y = Exp(Tile(f32([1, 2]), i64([1000000000000])))",
        "y = Iota(i64(1000000000000))",
    ],
)
def test_a_tensor_larger_than_memory_is_an_error_of_ours(text, capped):
    with pytest.raises(wb.WorkbenchError, match="allocate"):
        capped(optimize_and_run, text)


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    assert MAX_ELEMENTS == 2**40
    for limit in (f"{MAX_NODES:,}", MAX_NESTING, MAX_RANK, "2<sup>40</sup>", f"{MAX_TERMS:,}"):
        assert f"| {limit} |" in page
