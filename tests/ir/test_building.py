"""Building by hand, against NumPy."""

import pickle

import numpy as np
import pytest

import workbench as wb
from workbench import ops
from workbench.ir import DType, TensorType, verify, with_input_shapes

WEIGHTS = np.arange(8.0).reshape(4, 2)


def run(graph, *inputs):
    return wb.compile(graph, "interpreter", optimize=False)(*inputs)


@pytest.mark.parametrize(
    "expression",
    [
        "1 - x * 2 / (abs(x) + 1) ** 2",
        "x @ WEIGHTS + WEIGHTS[0]",
        "WEIGHTS[:3].T @ x",
        "x // 0.3 + x % 0.3",
        "(x > 0) & ~(x >= 0.5)",
        "x.T.reshape(4, -1)",
        "x[1:, ::-1, None, -1]",
        "x[..., [3, 0]]",
        "x[-5:-1, 2:0:-1]",
        "x.sum(1, keepdims=True) + x.max() - x.mean((0, 1))",
        "(x * 9).astype('int8')",
    ],
)
def test_operators_mean_what_numpys_do(expression, rng):
    data = rng.normal(size=(5, 3, 4)).astype(np.float32)
    x = wb.parameter("x", "f32", ("n", 3, 4))
    graph = wb.Graph([x], [eval(expression, {"x": x, "WEIGHTS": WEIGHTS})])
    expected = eval(expression, {"x": data, "WEIGHTS": WEIGHTS.astype(np.float32)})
    (result,) = run(graph, data)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6, strict=True)
    assert graph.output_types[0].substitute({"n": 5}).shape == expected.shape


def test_a_shape_chain_is_typed_without_running():
    x = wb.parameter("x", "f32", ("batch", "seq", 384))
    shape = ops.concat([ops.shape_of(x)[:2], [-1, 64]])
    assert repr(ops.reshape(x, shape).type) == "f32[batch, seq, 6, 64]"


def test_unknown_dims_are_named_repeatably():
    def build():
        x, shape = wb.parameter("x", "f32", (None, 4)), wb.parameter("shape", "i64", (2,))
        return wb.Graph([x, shape], [ops.reshape(x, shape)])

    assert wb.to_text(build()) == wb.to_text(build())


def test_an_unknown_rank_flows_through():
    x = wb.parameter("x", "f32", None)
    graph = wb.Graph([x], [ops.relu(x) > 0])
    assert graph.output_types == (TensorType(DType.bool, None),)
    assert run(graph, [[-1, 2]])[0].tolist() == [[False, True]]


def test_a_graph_does_not_change_with_the_arrays_it_was_built_from():
    weights = np.ones(2, np.float32)
    x = wb.parameter("x", "f32", (2,))
    graph = wb.Graph([x], [x * weights])
    weights[:] = 7
    assert run(graph, [1, 2])[0].tolist() == [1, 2]


def test_scopes_nest():
    x = wb.parameter("x", "f32", (2,))
    with wb.scope("outer"), wb.scope("inner"):
        y = -x
    assert [node.scope for node in wb.Graph([x], [abs(y)]).order] == ["", "outer/inner", "", ""]


def test_depth_is_no_limit():
    y = x = wb.parameter("x", "f32", ())
    for _ in range(3000):
        y = -y
    graph = wb.Graph([x], [y])
    verify(graph)
    assert run(graph, 3)[0] == 3


def test_fixing_a_symbol_fixes_it_in_every_input():
    x, y = wb.parameter("x", "f32", ("n", 2)), wb.parameter("y", "f32", ("n",))
    graph = with_input_shapes(wb.Graph([x, y], [ops.concat([y, y])]), {"x": (3, 2)})
    assert graph.output_types[0].shape == (6,)


X = wb.parameter("x", "f32", (2, 3))
COUNT = wb.parameter("count", "i32", ())


class Noisy(ops.FusedOp):
    def decompose(self, x):
        return x + ops.random_normal(ops.shape_of(x))


def test_a_fused_op_that_says_it_is_random_is_never_merged():
    class Jittered(Noisy):
        effectful = True

    graph = wb.Graph([X], [Jittered()(X) - Jittered()(X)])
    assert wb.compile(graph)(np.zeros((2, 3)))[0].all()


class Shapely(ops.Op):
    def infer(self, x):
        return x.shape


class FirstRow(ops.Op):
    options: tuple = ()

    def infer(self, x):
        return x

    def evaluate(self, x):
        return x[0]


def test_a_range_starts_at_zero():
    assert run(wb.Graph([COUNT], [ops.arange(COUNT)]), 3)[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: X @ X, r"MatMul cannot take \(f32\[2, 3\], f32\[2, 3\]\): the inner extents"),
        (lambda: X + COUNT, "element types f32 and i32 differ"),
        (lambda: COUNT + 0.5, "0.5 does not fit in i32"),
        (lambda: X.reshape(4, -1), "do not fill the shape"),
        (lambda: ops.relu(X, X), "takes 1 operand, not 2"),
        (lambda: X + "one", "not a value"),
        (lambda: bool(X > 0), "no truth value"),
        (lambda: wb.parameter("x", "float23", ()), "Unknown element type"),
        (lambda: wb.parameter("x", "f32", (-1,)), "got -1"),
        (lambda: wb.Graph([], [X]), "uses 'x' but does not list it"),
        (lambda: ops.if_else(True, lambda: -X, lambda: X), "comes from 'x', outside it"),
        (lambda: Noisy()(X), "uses RandomNormal, so its class must set `effectful = True`"),
        (lambda: ops.select(X == 0, 1, X), "`ops.equal` and `ops.not_equal` compare elements"),
        (lambda: ops.pad(X[:0], [1, 0], [0, 0], mode="edge"), "an empty axis has nothing"),
        (lambda: Shapely()(X), "`infer` gave 2, not a type"),
        (lambda: run(wb.Graph([X], [FirstRow()(X) + X]), np.ones((2, 3))), r"gave shape \[3\]"),
        (lambda: FirstRow({"a": 1}), "`options` of FirstRow cannot be a dict"),
        (lambda: X[[0], [1]], "one array at a time"),
        (lambda: X[[True, False, True]], "of its mask differ: 2 and 3"),
        (lambda: wb.Graph([X], {1: X}), "A name is a string; got 1"),
        (lambda: wb.Graph([X], [X], output_names="ab"), "2 names for 1 outputs"),
        (lambda: wb.to_text(wb.optimize(wb.Graph([X], [X]))), "got Trace. Pass its `.graph`"),
        (lambda: pickle.dumps(wb.Graph([X], [X])), "Save it as .wbg"),
        (lambda: wb.Graph([X, X], [X]), "Two parameters are named 'x'"),
        (lambda: wb.Graph([-X], [X]), "it is a Negative"),
        (lambda: with_input_shapes(wb.Graph([X], [X]), {"xx": (2, 3)}), "Did you mean 'x'"),
    ],
)
def test_mistakes_name_their_cause(mistake, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        mistake()


def test_a_pool_far_larger_than_its_data_takes_no_room():
    x = wb.parameter("x", "f32", (1, 1, 2, 2))
    pools = [pool(x, 10**6, ceil_mode=True) for pool in (ops.avg_pool, ops.max_pool)]
    assert [y.item() for y in run(wb.Graph([x], pools), [[[[1, 2], [3, 6]]]])] == [3, 6]


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_more_parts_than_a_type_can_list(backend):
    x, sizes = wb.parameter("x", "f32", (100,)), wb.parameter("sizes", "i64", (70,))
    turned = ops.concat(ops.split(x, 100)[::-1]) * np.arange(100)
    (gradient,) = wb.compile(wb.grad(wb.Graph([x], [turned]), "x"), backend)(np.zeros(100))
    assert gradient.tolist() == list(range(99, -1, -1))
    late = wb.compile(wb.Graph([x, sizes], ops.Split(0, 70)(x, sizes)[-2:]), backend)
    assert [y.tolist() for y in late(np.arange(100.0), [31] + [1] * 69)] == [[98], [99]]


def test_a_pool_cannot_both_crop_its_end_and_overhang_it():
    x = wb.parameter("x", "f32", (1, 1, 8))
    with pytest.raises(wb.WorkbenchError, match="overhang into what `pads_after` crops"):
        ops.avg_pool(x, 3, 2, padding=[(0, -2)], ceil_mode=True)
    cropped = wb.Graph([x], [ops.avg_pool(x, 3, 2, padding=[(0, -2)])])
    assert run(cropped, [[range(8)]])[0].tolist() == [[[1, 3]]]
