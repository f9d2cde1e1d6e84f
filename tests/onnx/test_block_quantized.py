"""Products and gathers on packed weights: their values, and their form in files."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.onnx.models import afresh, exported, op_types, oracle
from tests.packed_weights import FORMS, Packed
from tests.support import interpret
from workbench import ops
from workbench.ir import DType, GraphError, RunError
from workbench.ops.block_quantized import PackBits

IDS = np.array([[3, -1], [0, 3]])


def product_and_gather(weights):
    x = np.random.default_rng(0).normal(size=(2, 3, weights.length)).astype(weights.dtype)
    inputs = [
        wb.parameter("x", x.dtype, ("n", 3, weights.length)),
        wb.parameter("i", "i64", (2, 2)),
    ]
    graph = wb.Graph(inputs, [weights.product(inputs[0]), weights.gather(inputs[1])])
    return graph, [x, IDS], [x @ weights.matrix.T, weights.matrix[IDS]]


def assert_near(outputs, expected, dtype):
    for ours, theirs in zip(outputs, expected, strict=True):
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours, theirs, atol=1e-2 if dtype == "float16" else 2e-5)


@pytest.mark.parametrize("weights", FORMS, ids=repr)
def test_the_interpreter_the_parts_and_the_saved_file_agree_with_numpy(weights):
    graph, inputs, expected = product_and_gather(weights)
    assert_near(interpret(graph, inputs), expected, weights.dtype)
    parts = wb.optimize(graph, "decompose").graph
    assert not any(isinstance(node.op, ops.BlockQuantized) for node in parts.order)
    assert_near(interpret(parts, inputs), expected, weights.dtype)
    saved = exported(graph)
    assert "MatMulNBits" in op_types(saved)
    assert ("GatherBlockQuantized" in op_types(saved)) == (weights.zeros != "float")
    assert_near(oracle(saved, inputs), expected, weights.dtype)
    assert_near(interpret(wb.load(saved), inputs), expected, weights.dtype)


def test_the_portable_kernels_agree_with_numpy():
    cases = list(map(product_and_gather, FORMS))
    for weights, (graph, inputs, expected) in zip(FORMS, cases, strict=True):
        executable = wb.compile(graph, target="portable")
        names = {kernel.candidate for kernel in executable.kernels}
        assert names == {"block_quantized_matmul", "block_quantized_gather"}
        assert_near(executable(*inputs), expected, weights.dtype)
    with pytest.raises(RunError, match="out of range"):
        executable(inputs[0], IDS + 17)


def test_weights_stay_packed_through_passes_and_files(tmp_path):
    weights, x = Packed(64, 256), wb.parameter("x", "f32", (1, 256))
    graph = wb.load(exported(wb.Graph([x], [weights.product(x, accuracy_level=4) + 1])))
    wb.save(wb.optimize(graph).graph, tmp_path / "model.wbg")
    loaded = wb.load(tmp_path / "model.wbg")
    [node] = [node for node in loaded.order if node.op.compute_bound]
    assert node.op == ops.BlockQuantizedMatMul(4, 32, accuracy_level=4)
    cost = node.op.cost(loaded.input_types(node), node.types)
    assert cost == (2 * 64 * 256, 64 * 256 // 2 + 4 * (64 * 8 + 256 + 64))
    [written] = [n for n in exported(afresh(loaded)).graph.node if n.op_type == "MatMulNBits"]
    assert {a.name: a.i for a in written.attribute}["accuracy_level"] == 4


def test_a_whole_node_of_an_earlier_release_becomes_the_op():
    weights, x = Packed(8, 32), wb.parameter("x", "f32", (1, 32))
    settings = (("K", 32), ("N", 8), ("block_size", 32))
    old = ops.Composite("MatMulNBits", "com.microsoft", 1, settings, (True,) * 3)
    executable = wb.compile(wb.Graph([x], old(x, *map(wb.constant, weights.operands))))
    assert [kernel.node.op.label for kernel in executable.kernels] == ["BlockQuantizedMatMul"]
    assert_near(executable(np.ones((1, 32), "f4")), [weights.matrix.sum(1)[None]], "float32")


@pytest.mark.parametrize("dtype", ["i4", "u4"])
def test_a_table_of_four_bit_integers_is_packed_for_the_device(dtype):
    rng, (low, high) = np.random.default_rng(0), DType.of(dtype).limits
    table = rng.integers(low, high + 1, (6, 40)).astype(DType.of(dtype).numpy)
    scales = rng.normal(size=(6, 3)).astype("f4")
    node = helper.make_node(
        "GatherBlockQuantized", ["t", "i", "s"], ["y"], domain="com.microsoft", block_size=16
    )
    ids, y = (
        helper.make_tensor_value_info("i", TensorProto.INT64, (2, 2)),
        helper.make_tensor_value_info("y", TensorProto.FLOAT, None),
    )
    stored = [numpy_helper.from_array(table, "t"), numpy_helper.from_array(scales, "s")]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    proto = helper.make_model(
        helper.make_graph([node], "g", [ids], [y], stored), opset_imports=opsets, ir_version=10
    )
    executable = wb.compile(wb.load(proto))
    [kernel] = executable.kernels
    assert isinstance(kernel.node.op, ops.BlockQuantizedGather)
    assert_near(executable(IDS), oracle(proto, [IDS]), "float32")


def test_packing_bits_in_a_graph():
    x = wb.parameter("x", "i4", (1, 3))
    graph, data = wb.Graph([x], [PackBits()(x)]), np.array([[-8, 7, -1]]).astype(DType.i4.numpy)
    for each in (graph, wb.optimize(graph, "decompose").graph):
        assert interpret(each, [data])[0].tolist() == [[0xF0, 0x07]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bits": 3}, "2, 4 or 8 bits"),
        ({"bits": 8}, "holds 32 numbers, not 64"),
        ({"block_size": 16}, "4 blocks do not fit"),
        ({"zeros": np.zeros(8, "u1")}, "need 4 elements"),
    ],
)
def test_operands_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(GraphError, match=message):
        ops.block_quantized_matmul(
            wb.parameter("x", "f32", (64,)), *Packed(4, 64).operands, **changes
        )


@pytest.mark.parametrize("name", ["i4", "u4", "i2", "f4e2m1"])
def test_narrow_weights_are_packed_in_wbg(tmp_path, name):
    dtype = DType.of(name)
    numbers = np.random.default_rng(0).integers(dtype.limits[0], 2, (333, 301))
    weights = wb.constant(numbers.astype(dtype.numpy).T)
    wb.save(wb.Graph([], [weights]), path := tmp_path / "model.wbg")
    assert path.stat().st_size < numbers.size * dtype.bits / 8 + 4096
    loaded = wb.load(path).outputs[0].array
    np.testing.assert_array_equal(loaded.astype("f4"), weights.array.astype("f4"))


def test_a_saved_executable_with_fused_layers_runs_again(tmp_path):
    weights, x = Packed(24, 64, zeros="packed"), wb.parameter("x", "f32", (2, 64))
    gate, up = ops.split(
        weights.product(ops.rms_norm(x, np.ones(64, "f4"), epsilon=0)), [12, 12], 1
    )
    wb.save(wb.compile(wb.Graph([x], [ops.relu(gate) * up])), tmp_path / "model.wbg")
    data, sums = np.full((2, 64), 3, "f4"), weights.matrix.sum(1)
    expected = [np.tile(np.maximum(sums[:12], 0) * sums[12:], (2, 1))]
    assert_near(wb.load_executable(tmp_path / "model.wbg")(data), expected, "float32")
    assert_near(interpret(wb.load(tmp_path / "model.wbg"), [data]), expected, "float32")
