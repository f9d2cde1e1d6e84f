import numpy as np
import pytest

import workbench as wb
from tests.passes.support import (
    assert_same_values,
    check_rewrite,
    ops_of,
    optimized,
    parse,
    weights,
)
from tests.support import interpret
from workbench import ops
from workbench.analysis.summaries import sizes
from workbench.ir import LazyTensor


def constant_bytes(trace):
    return sizes(trace)[-1][1].constant_bytes


def test_constants_fold():
    check_rewrite(
        "fold_constants",
        "x: f32[2]",
        "y = Add(x, Sqrt(Add([4.0, 9.0], f32(0))))",
        "y = Add(x, [2.0, 3.0])",
    )
    check_rewrite(
        "fold_constants", "x: i32[1]", "y = Add(x, Divide(i32([-7]), 2))", "y = Add(x, [-3])"
    )


@pytest.mark.parametrize("grow", ["Tile(c, [500, 500])", "Broadcast(c, [9000, 2, 2])"])
def test_folding_never_blows_a_model_up(grow):
    trace = optimized(parse(f"x: f32[1]; y = Add(x, {grow})", c=weights(2, 2)))
    assert constant_bytes(trace) < 100


def test_tied_weights_are_stored_once():
    table = weights(3000, 100)
    text = "i: i64[2]; y = MatMul(Gather(table, i), Transpose(table, perm=[1, 0]))"
    trace = optimized(parse(text, table=table))
    assert constant_bytes(trace) == table.nbytes
    assert ops_of(trace) == {"Gather": 1, "MatMul": 1}


def test_slices_of_one_large_constant_fold():
    rows = "a = Slice(c, [0], [1], axes=[0]); b = Slice(c, [1], [2], axes=[0])"
    text = f"x: f32[1]; {rows}; return Add(x, a), Add(x, b)"
    assert ops_of(optimized(parse(text, c=weights(2, 300_000)))) == {"Add": 2}


def test_a_fault_is_left_for_the_run_to_report():
    graph = wb.optimize(parse("y = Divide(i32([1]), i32([0]))")).graph
    with pytest.raises(wb.WorkbenchError, match="division by zero"):
        interpret(graph, [])


def test_large_folds_are_recipes_however_long_the_chain():
    y = wb.constant(np.zeros(20_000, np.float32))
    for _ in range(1100):
        y = y + 1
    trace = wb.optimize(wb.Graph([], [y]), "fold_constants")
    assert isinstance(trace.steps[0].added[0].op.tensor, LazyTensor)
    assert (trace.graph.outputs[0].array == 1100).all()


EXTENTS = "s = ShapeOf(Relu(x)); b = Gather(s, [0]); t = Gather(s, [1])"


def test_a_shape_chain_becomes_a_constant_target():
    before = f"{EXTENTS}; y = Reshape(x, Concat(b, t, [2], [3], axis=0))"
    after = "y = Reshape(x, [0, 0, 2, 3], copy_zeros=True)"
    check_rewrite("fold_shapes", "x: f32[b, t, 6]", before, after)


def test_a_shape_chain_becomes_one_node_that_reads_the_input():
    graph = parse(
        f"x: f32[b, t, 6]; {EXTENTS}; y = Reshape(x, Concat(t, Multiply(b, 2), [3], axis=0))"
    )
    assert ops_of(optimized(graph, "fold_shapes")) == {"Dims": 1, "Reshape": 1}


@pytest.mark.parametrize("shape", [(0, 2, 6), (2, 0, 6), (1, 1, 6)])
@pytest.mark.parametrize("target", ["b, Multiply(t, 2), [3]", "Multiply(b, t), [6]", "t, b, [6]"])
def test_folded_shapes_hold_for_empty_tensors(shape, target):
    graph = parse(f"x: f32[b, t, 6]; {EXTENTS}; y = Reshape(x, Concat({target}, axis=0))")
    assert_same_values(graph, wb.optimize(graph).graph, [np.ones(shape, np.float32)])


def test_static_shapes_leave_no_shape_arithmetic():
    graph = parse(f"x: f32[2, 5, 6]; {EXTENTS}; y = Add(x, Convert(Multiply(b, t), dtype=f32))")
    assert wb.to_text(optimized(graph).graph, names=False, types=False).endswith(
        "v1 = f32([10.0])\nv2 = Add(v0, v1)\nreturn v2"
    )


def test_a_known_branch_is_taken():
    x = wb.parameter("x", "f32", (2, 3))
    is_pair = ops.equal(ops.shape_of(x)[0], 2)
    (y,) = ops.if_else(is_pair, lambda x: ops.exp(x) * 1, ops.tanh, x)
    assert ops_of(optimized(wb.Graph([x], [y]))) == {"Exp": 1}


def test_passes_work_inside_bodies_with_the_constants_from_outside():
    def step(index, going, x, w, scale):
        product = (x @ w) * scale
        return going, product * ops.sigmoid(product)

    x = wb.parameter("x", "f32", (2, 4))
    (y,) = ops.loop(step, 3, [x], [wb.constant(weights(4, 4)), wb.constant(weights(4))])
    trace = optimized(wb.Graph([x], [y]))
    assert ops_of(trace.graph.outputs[0].op.body) == {"MatMul": 1, "Silu": 1}
    assert {"recognize_silu", "fold_scale"} <= {step.rule for step in trace.steps}


def test_both_branches_of_an_open_choice_are_optimised():
    x, which = wb.parameter("x", "f32", (3,)), wb.parameter("which", "bool", ())
    (y,) = ops.if_else(which, lambda x, _: ops.exp(x + 0), lambda x, _: abs(abs(x)), x, ops.tanh(x))
    result = optimized(wb.Graph([x, which], [y])).graph
    assert ops_of(result) == {"If": 1}
    assert [ops_of(body) for body in result.outputs[0].op.bodies.values()] == [
        {"Exp": 1},
        {"Abs": 1},
    ]


def test_unknown_ops_are_left_alone_and_optimised_around():
    unknown = ops.Opaque("Mystery", types=((wb.ir.DType.f32, (2,)),))
    c = wb.constant([1.0, 2.0])
    (a,), (b,) = unknown(c), unknown(c)
    trace = wb.optimize(wb.Graph([], [a * ops.sigmoid(a) + b]), check=True)
    assert ops_of(trace) == {"Mystery": 2, "Silu": 1, "Add": 1}
    assert all(step.check.ok and not step.check.skipped for step in trace.steps)
