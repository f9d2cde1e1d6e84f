import numpy as np
import pytest

import workbench as wb
from tests.passes.support import check_rewrite, ops_of, optimized, parse, weights
from workbench import ops

X = "x: f32[n, 3, 4]"
SAME = "return x"


@pytest.mark.parametrize(
    ("inputs", "before", "after"),
    [
        (X, "y = Identity(x)", SAME),
        (X, "y = Reshape(x, [0, 3, 4], copy_zeros=True)", SAME),
        (X, "y = Broadcast(x, [1, 4])", SAME),
        (X, "y = Broadcast(x, [2, 1, 1, 4])", None),
        (X, "y = Tile(x, [1, 1, 1])", SAME),
        (X, "y = Slice(x, [0], [9223372036854775807], axes=[0])", SAME),
        (X, "y = Slice(x, [0], [5], axes=[0])", None),
        (X, "y = Slice(x, [-1], [-9], axes=[1], steps=[-1])", None),
        (X, "y = Transpose(x, perm=[0, 1, 2])", SAME),
        (X, "y = Pad(x, [0, 0, 0, 0, 0, 0])", SAME),
        (X, "y = Pad(x, [0, 1, 0, 0, -1, 0])", None),
        (X, "y = Convert(x, dtype=f32)", SAME),
        (X, "y = Concat(x, axis=1)", SAME),
        (X, "y = Sum(x, axes=[])", SAME),
        ("x: f32[n, 1]", "y = Max(x, axes=[1])", "y = Squeeze(x, axes=[1])"),
        (X, "y = MaxPool(x, kernel=[1])", SAME),
        (X, "y = MaxPool(x, kernel=[1], strides=[2])", None),
        (
            X,
            "y = AvgPool(x, kernel=[99], strides=[99], ceil_mode=True, count_padding=True)",
            "y = Mean(x, axes=[2], keep_dims=True)",
        ),
        (X, "y = MaxPool(x, kernel=[3], strides=[3])", None),
        ("x: f32[0]", "y = Exp(Relu(x))", "y = f32([])"),
    ],
)
def test_no_ops(inputs, before, after):
    check_rewrite("remove_no_ops", inputs, before, after)


@pytest.mark.parametrize(
    ("inputs", "before", "after"),
    [
        (X, "y = Add(0, Multiply(Divide(Subtract(x, 0), 1), 1))", SAME),
        (X, "y = Subtract(0, x)", None),
        ("x: f32[4]", "y = Multiply(x, [[1.0], [1.0]])", None),
        (X, "y = Multiply(x, 0)", None),
        (X, "y = Subtract(x, x)", None),
        (X, "y = Divide(x, x)", None),
        ("x: i32[2]", "y = Subtract(x, x)", "y = Broadcast(i32(0), [2])"),
        ("x: i32[2]", "y = And(x, 1)", None),
        ("x: bool[2]", "y = And(x, True)", SAME),
        (X, "y = Negative(Negative(x))", SAME),
        (X, "y = Relu(Relu(x))", "y = Relu(x)"),
        (X, "y = Relu(Relu(x), propagate_nan=False)", None),
        (X, "y = Add(Negative(Exp(x)), x)", "y = Subtract(x, Exp(x))"),
        (X, "y = Power(x, 2)", "y = Multiply(x, x)"),
        (X, "y = Divide(1, x)", "y = Reciprocal(x)"),
        (X, "y = Divide(Sum(x, axes=[1, 2]), 12)", "y = Mean(x, axes=[1, 2])"),
        (X, "y = Divide(Sum(x, axes=[1, 2]), 11)", None),
        (X, "y = Convert(Convert(x, dtype=f64), dtype=f32)", SAME),
        (X, "y = Convert(Convert(x, dtype=f16), dtype=f32)", None),
        ("x: i64[2]", "y = Convert(Convert(x, dtype=f64), dtype=i64)", None),
        ("x: i8[2]", "y = Convert(Convert(x, dtype=u16), dtype=i32)", None),
        ("x: f16[2]", "y = Convert(Convert(x, dtype=bf16), dtype=f32)", None),
        ("x: u8[2]", "y = Convert(Convert(x, dtype=i32), dtype=f32)", "y = Convert(x, dtype=f32)"),
        (X, "y = Select(False, Exp(x), x)", SAME),
        (X, "y = Select(Not(Less(x, 0)), x, 2)", "y = Select(Less(x, 0), 2, x)"),
        (X, "y = Maximum(0, x)", "y = Relu(x)"),
        (X, "y = Maximum(x, 0, propagate_nan=False)", "y = Relu(x, propagate_nan=False)"),
        (X, "y = Maximum(0, x, propagate_nan=False)", "y = Relu(x)"),
        (X, "y = Minimum(Maximum(x, -0.5), 0.5)", "y = Clamp(x, -0.5, 0.5)"),
        (X, "y = Minimum(Relu(x, propagate_nan=False), 0.5)", None),
        (X, "y = Clamp(Relu(x), -1, 0.5)", "y = Clamp(x, 0, 0.5)"),
    ],
)
def test_algebra(inputs, before, after):
    check_rewrite("simplify_algebra", inputs, before, after)


@pytest.mark.parametrize(
    ("inputs", "before", "after"),
    [
        (
            X,
            "y = Transpose(Transpose(x, perm=[1, 2, 0]), perm=[0, 2, 1])",
            "y = Transpose(x, perm=[1, 0, 2])",
        ),
        (X, "y = Squeeze(Unsqueeze(x, axes=[1]), axes=[1])", SAME),
        (X, "y = Reshape(Reshape(x, [-1]), [-1, 6])", "y = Reshape(x, [-1, 6])"),
        # The zero copies an extent of the tensor in between, which x does not have.
        (
            "x: f32[2, 6]",
            "y = Reshape(Reshape(x, [3, 4]), [0, 2, 2], copy_zeros=True)",
            "y = Reshape(x, [3, 2, 2])",
        ),
        ("x: f32[3, 1, 4]", "y = Transpose(x, perm=[1, 0, 2])", "y = Reshape(x, [1, 3, 4])"),
        (
            "x: f32[2, 3, 4, 5]",
            "y = Reshape(Transpose(Reshape(x, [6, 4, 5]), perm=[0, 2, 1]), [2, 3, 5, 4])",
            "y = Transpose(x, perm=[0, 1, 3, 2])",
        ),
        (
            "x: f32[6, 4]",
            "y = Reshape(Transpose(Reshape(x, [2, 3, 4]), perm=[1, 0, 2]), [6, 4])",
            None,
        ),
        (
            "x: f32[n, m]",
            "y = Transpose(Unsqueeze(x, axes=[2]), perm=[0, 2, 1])",
            "y = Unsqueeze(x, axes=[1])",
        ),
        (
            "x: f32[2, 3, 4, 5]",
            "y = Transpose(Reshape(Transpose(x, perm=[0, 1, 3, 2]), [6, 5, 4]), perm=[0, 2, 1])",
            "y = Reshape(x, [6, 4, 5])",
        ),
        ("x: f32[2, 3]", "y = Reshape(Exp(Reshape(x, [6])), [2, 3])", "y = Exp(x)"),
        (X, "y = Unsqueeze(Sum(x, axes=[1]), axes=[1])", "y = Sum(x, axes=[1], keep_dims=True)"),
        (
            X,
            "y = Slice(Slice(x, [1], [3], axes=[1]), [0], [2], axes=[2])",
            "y = Slice(x, [1, 0], [3, 2], axes=[1, 2], steps=[1, 1])",
        ),
        (X, "y = Slice(Slice(x, [1], [3], axes=[2]), [0], [1], axes=[-1])", None),
    ],
)
def test_reshapes(inputs, before, after):
    check_rewrite("simplify_reshapes", inputs, before, after)


@pytest.mark.parametrize(
    ("inputs", "before", "after"),
    [
        (f"{X}; b: f32[4]", "y = Add(x, Broadcast(b, [3, 4]))", "y = Add(x, b)"),
        (f"{X}; b: f32[4]", "y = Add(x, Unsqueeze(b, axes=[0]))", "y = Add(x, b)"),
        ("x: f32[3, 1]; b: f32[1]", "y = Add(x, Broadcast(b, [4]))", None),
        ("b: f32[4]", "y = Exp(Broadcast(b, [3, 4]))", "y = Broadcast(Exp(b), [3, 4])"),
        (X, "y = Multiply(x, [2.0, 2.0, 2.0, 2.0])", "y = Multiply(x, 2)"),
        ("x: f32[3, 1]", "y = Multiply(x, [2.0, 2.0])", None),
        (
            "x: f32[2, 3, 4]; w: f32[4, 2]",
            "y = MatMul(x, Broadcast(w, [2, 4, 2]))",
            "y = MatMul(x, w)",
        ),
        (
            "b: f32[4]",
            "y = Broadcast(Broadcast(b, [3, 4]), [2, 3, 4])",
            "y = Broadcast(b, [2, 3, 4])",
        ),
        ("b: f32[4]", "y = Broadcast(Broadcast(b, [3, 4]), [2, 1, 4])", None),
    ],
)
def test_broadcasts(inputs, before, after):
    check_rewrite("simplify_broadcasts", inputs, before, after)


def test_a_filled_constant_becomes_a_broadcast():
    filled = np.full((3, 11), 2, np.float32)
    after = "y = Add(x, Broadcast(f32(2), [3, 11]))"
    check_rewrite("constants_to_broadcasts", "x: f32[1]", "y = Add(x, c)", after, c=filled)
    check_rewrite("constants_to_broadcasts", "x: f32[1]", "y = Add(x, c)", c=weights(3, 11))


T = "t = Transpose(x, perm=[1, 2, 0])"


@pytest.mark.parametrize(
    ("inputs", "before", "after"),
    [
        (
            X,
            f"{T}; y = Transpose(Relu(Add(t, [[1.0], [2.0], [3.0], [4.0]])), perm=[2, 0, 1])",
            "y = Relu(Add(x, [[[1.0, 2.0, 3.0, 4.0]]]))",
        ),
        (
            f"{X}; z: f32[n, 3, 4]",
            f"{T}; y = Subtract(Transpose(z, perm=[1, 2, 0]), t)",
            "y = Transpose(Subtract(z, x), perm=[1, 2, 0])",
        ),
        (f"{X}; z: f32[3, 4, n]", f"{T}; y = Add(t, z)", None),
        (
            f"{X}; b: f32[3]",
            "y = Add(Transpose(x, perm=[0, 2, 1]), b)",
            "y = Transpose(Add(x, Reshape(b, [1, 3, 1])), perm=[0, 2, 1])",
        ),
        (
            X,
            f"{T}; y = Concat(t, t, axis=-1)",
            "y = Transpose(Concat(x, x, axis=0), perm=[1, 2, 0])",
        ),
        (
            X,
            f"{T}; y = Pad(t, [1, 0, 0, 0, 2, 0])",
            "y = Transpose(Pad(x, [0, 1, 0, 0, 0, 2]), perm=[1, 2, 0])",
        ),
        (X, f"{T}; y = Sum(t, axes=[0])", "y = Transpose(Sum(x, axes=[1]), perm=[1, 0])"),
        (X, "y = MatMul(x, Transpose(x, perm=[0, 2, 1]))", "y = MatMul(x, x, transpose_b=True)"),
        (
            "a: f32[3, 2]; b: f32[3, 4]",
            "y = Transpose(MatMul(Transpose(a, perm=[1, 0]), b), perm=[1, 0])",
            "y = MatMul(b, a, transpose_a=True)",
        ),
    ],
)
def test_sinking_transposes(inputs, before, after):
    check_rewrite("sink_transposes", inputs, before, after)


HALVES = "a = Slice(x, [0], [1], axes=[2]); b = Slice(x, [1], [4], axes=[2])"
PARTS = "a, b = Split(x, [1, 3], axis=2, count=2)"


@pytest.mark.parametrize(
    ("inputs", "before", "after"),
    [
        ("x: f32[2, 3, 4]; e: f32[2, 0, 4]", "y = Concat(e, x, e, axis=1)", SAME),
        (
            X,
            "y = Concat(Concat(x, Exp(x), axis=2), Abs(x), axis=-1)",
            "y = Concat(x, Exp(x), Abs(x), axis=-1)",
        ),
        ("x: f32[n, 1]", "y = Concat(x, x, x, axis=1)", "y = Broadcast(x, [1, 3])"),
        (X, f"{HALVES}; y = Concat(a, b, axis=2)", SAME),
        (
            X,
            f"{HALVES}; y = Concat(b, a, axis=2)",
            "a, b = Split(x, [1, 3], axis=2, count=2); y = Concat(b, a, axis=2)",
        ),
        (X, "return Slice(x, [0], [1], axes=[2]), Slice(x, [1], [3], axes=[2])", None),
        (
            X,
            f"{PARTS}; c, d = Split(b, [2, 1], axis=-1, count=2); return a, c, d",
            "a, c, d = Split(x, [1, 2, 1], axis=2, count=3); return a, c, d",
        ),
        (X, f"{PARTS}; c, d = Split(b, [2, 1], axis=1, count=2); return a, c, d", None),
        (
            X,
            f"{PARTS}; return Unsqueeze(a, axes=[3]), Unsqueeze(b, axes=[3])",
            "a, b = Split(Unsqueeze(x, axes=[3]), [1, 3], axis=2, count=2); return a, b",
        ),
        (
            "x: f32[2, 3, 4]",
            f"{PARTS}; return Reshape(a, [2, 3]), Reshape(b, [2, 9])",  # which mixes the rows
            None,
        ),
        (
            X,
            f"{PARTS}; return Add(Exp(a), f32(1)), Add(Exp(b), f32([2, 3, 4]))",
            "a, b = Split(Add(Exp(x), f32([1, 2, 3, 4])), [1, 3], axis=2, count=2); return a, b",
        ),
        (X, f"{PARTS}; return Subtract(a, f32(1)), Subtract(f32(1), b)", None),
        (X, f"{PARTS}; return Add(a, f32([1, 2, 3])), Add(b, f32([1, 2, 3]))", None),
        (X, f"{PARTS}; y = Multiply(a, b)", None),
        (X, "a, b = Split(x, [1, 2], axis=1, count=2); y = Concat(a, b, axis=1)", SAME),
        (X, "y = Slice(Concat(Exp(x), x, axis=1), [3], [6], axes=[1])", SAME),
        (X, "y = Slice(Concat(Exp(x), x, axis=1), [2], [5], axes=[1])", None),
        (
            X,
            "a, b = Split(Concat(Exp(x), x, axis=1), [3, 3], axis=1, count=2); return b, a",
            "return x, Exp(x)",
        ),
    ],
)
def test_concats(inputs, before, after):
    check_rewrite(["simplify_concats", "hoist_above_splits"], inputs, before, after)


def test_very_many_pieces_stay_in_several_splits():
    x = wb.parameter("x", "f32", ("n", 80))
    halves = [half for part in ops.split(x, 40, 1) for half in (part[:, :1], part[:, 1:])]
    graph = wb.Graph([x], [*halves, *(ops.exp(x)[:, at : at + 1] for at in range(80))])
    assert ops_of(optimized(graph)) == {"Split": 41, "Exp": 1, "Slice": 80}


def test_duplicates_merge_and_keep_both_sources():
    trace = optimized(
        parse(f"{X}; a = Add(x, 2); b = Add(2, x); y = Multiply(a, b)"), "merge_duplicates"
    )
    assert ops_of(trace) == {"Add": 1, "Multiply": 1}
    assert trace.graph.node("a").origins == ("a", "b")


@pytest.mark.parametrize(
    "lookalikes",
    [
        "Subtract(x, z), Subtract(z, x)",
        "Maximum(x, z, propagate_nan=False), Maximum(z, x, propagate_nan=False)",
        "LeakyRelu(x, alpha=0.1), LeakyRelu(x, alpha=0.2)",
        "Add(x, [[1.0], [2.0]]), Add(x, [[1.0, 2.0]])",
        "Divide(x, 0.0), Divide(x, -0.0)",
    ],
)
def test_lookalikes_stay_apart(lookalikes):
    check_rewrite("merge_duplicates", "x: f32[2, 2]; z: f32[2, 2]", f"return {lookalikes}")


def test_random_ops_are_neither_merged_nor_folded():
    graph = parse("s = i64([3]); y = Subtract(RandomUniform(s), RandomUniform(s))")
    assert ops_of(wb.optimize(graph, check=True)) == {"RandomUniform": 2, "Subtract": 1}


def test_dead_code_goes():
    x = wb.parameter("x", "f32", (2,))
    graph = wb.Graph([x], [ops.relu(x)], keep=[ops.exp(ops.tanh(x))])
    assert ops_of(optimized(graph, "remove_dead_code")) == {"Relu": 1}
