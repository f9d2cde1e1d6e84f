"""Each test runs with the launch shapes of a CPU and of a GPU, on fixed and on symbolic sizes."""

import numpy as np
import pytest

import workbench as wb
from tests.opencl.checking import Inputs
from workbench import ops
from workbench.backends.opencl.codegen import source
from workbench.backends.opencl.kernels.families import load_family
from workbench.backends.opencl.plan.candidates import CANDIDATES, PORTABLE
from workbench.backends.opencl.plan.views import VIEWS
from workbench.ir import FusedOp, Op, RunError, Terminal


@pytest.fixture(
    params=[
        ("cpu", False),
        ("gpu", True),
        pytest.param(("cpu", True), marks=pytest.mark.long),
        pytest.param(("gpu", False), marks=pytest.mark.long),
    ],
    ids=lambda setting: f"{setting[0]}-{'symbolic' if setting[1] else 'fixed'}",
)
def setting(request):
    kind, symbolic = request.param
    return Inputs(symbolic), kind


def test_every_core_op_has_a_portable_kernel_or_a_stated_reason():
    load_family(PORTABLE)
    on_the_host = {"ShapeOf", "Dims", "Transfer", "Opaque", "Passthrough", "Undefined"}
    missing = {
        name
        for name, op in Op.registry.items()
        if op.__module__.startswith("workbench.")
        and not (issubclass(op, FusedOp | Terminal) or op.data_dependent or op in VIEWS)
        and op.family != "collective"
        and not any(candidate.family == PORTABLE for candidate in CANDIDATES[op].values())
    }
    assert missing <= on_the_host


def test_matmul(setting):
    inputs, kind = setting

    def product(dtype, left, right, **flags):
        return ops.MatMul(**flags)(inputs.random(dtype, *left), inputs.random(dtype, *right))

    outputs = [
        ops.relu(product("f32", (9, 7), (7, 35)) + inputs.random("f32", 35)),
        product("f32", (2, 1, 7, 3), (4, 18, 7), transpose_a=True, transpose_b=True),
        product("f32", (5,), (2, 5, 3)),
        product("f16", (2, 3, 5), (5,)),
        product("f64", (5,), (5,)),
        product("i8", (3, 40), (40, 17)),
        product("f32", (3, 0), (0, 4)),
    ]
    inputs.check(outputs, kind)


def test_convolution(setting):
    inputs, kind = setting

    def convolved(dtype, data, filters, bias=False, **options):
        operands = [inputs.random(dtype, *shape, low=-1, high=1) for shape in (data, filters)]
        operands += [inputs.random(dtype, filters[0])] * bias
        return ops.convolution(*operands, **options)

    outputs = [
        ops.relu(convolved("f32", (2, 3, 9, 8), (19, 3, 3, 2), True, padding=1, strides=(2, 1))),
        convolved("f32", (1, 6, 11), (12, 2, 3), groups=3, dilations=2, padding=[(-1, 3)]),
        convolved("f16", (1, 5, 6, 7), (5, 1, 3, 3), True, groups=5, padding="same", strides=2),
        convolved("i32", (1, 2, 4, 3, 5), (4, 2, 2, 1, 3), data_dilations=(1, 2, 3), padding=1),
    ]
    inputs.check(outputs, kind)


def test_pooling(setting):
    inputs, kind = setting
    x = inputs.random("f32", 2, 3, 7, 8)
    channels_last = inputs.random("f32", 1, 6, 5, 16).transpose(0, 3, 1, 2)
    outputs = [
        ops.max_pool(x - 9, 3, 2, padding=1, ceil_mode=True),
        ops.avg_pool(x, 3, 2, padding=1, ceil_mode=True, count_padding=True),
        ops.avg_pool(channels_last, 2, 1, padding="same"),
        ops.max_pool(inputs.random("i8", 1, 2, 4, 5, 3), 2, 1),
        ops.avg_pool(inputs.random("u8", 1, 2, 9, high=255), 3),
        ops.max_pool(inputs.given(np.float32([[[1, np.nan, 3, 4]]])), 2),
    ]
    inputs.check(outputs, kind)


def test_reductions(setting):
    inputs, kind = setting
    x, empty = inputs.random("f32", 3, 37, 32), inputs.random("f32", 3, 0)
    special = inputs.given(np.float32([[1, np.inf, 2], [np.nan, 5, 1], [3, 3, -1]]))
    outputs = [
        *(x.sum(axes) for axes in ((), 0, 1, (0, 2))),
        ops.sqrt(abs(x.mean(2, keepdims=True))),
        x.T.max((0, 1)),
        ops.product(inputs.random("i64", 4, 3), 0),
        inputs.random("i8", 5, 21, low=-128, high=127).mean(1),
        inputs.random("bool", 5, 3).min(1),
        inputs.random("f16", 70001, low=0, high=1).mean(),
        *(reduce(empty, 1) for reduce in (ops.sum, ops.max, ops.product)),
        *(reduce(special, 1) for reduce in (ops.sum, ops.min, ops.argmax, ops.argmin)),
        ops.ArgMax(1, keep_dims=True, last=True, dtype="i32")(special),
    ]
    inputs.check(outputs, kind)


def test_a_long_sum_keeps_its_small_terms():
    inputs = Inputs()
    inputs.check([inputs.given(np.float32([1e7, *[0.3] * 5000, -1e7])).sum()])


def test_softmax_and_norms(setting):
    inputs, kind = setting
    x = inputs.random("f32", 2, 5, 37)
    masked = inputs.given(np.float32([[500, 501, -np.inf], [-np.inf] * 3]))
    half = inputs.random("f16", 3, 40, low=-300, high=300)
    outputs = [
        ops.softmax(x),
        ops.softmax(x, (0, 2)),
        ops.log_softmax(x, 1),
        ops.softmax(masked),
        ops.layer_norm(x, inputs.random("f32", 37), inputs.random("f32", 37)),
        ops.rms_norm(x, inputs.random("f32", 5, 1), axis=1),
        ops.layer_norm(half, inputs.random("f16", 40)),
        ops.layer_norm(x, inputs.random("f32", 3, 1, 1, 37)),
    ]
    inputs.check(outputs, kind)


def test_movement(setting):
    inputs, kind = setting
    x, small = inputs.random("f32", 2, 5, 18), inputs.random("i4", 3, 4)
    outputs = [
        ops.concat([x, x[:, :0], x[:, ::-2]], 1),
        ops.pad(x, [0, -1, 2], [1, 2, -3], fill=7),
        *(ops.pad(small, [4, -1], [1, 5], mode=mode) for mode in ("edge", "reflect", "wrap")),
        ops.tile(small, [2, 3]),
        ops.split(x, [2, 3], 1)[1].reshape(-1, 6),
        x.transpose(1, 0, 2).reshape(5, -1),
        ops.Iota("f32")(ops.shape_of(x).sum() * 10),
        ops.gather(x, inputs.given(np.int32([[4, -5], [0, 1]])), 1),
        ops.gather(small, inputs.given(np.uint8(3)), 1),
    ]
    inputs.check(outputs, kind)


def test_gathers_and_scatters(setting):
    inputs, kind = setting
    x = inputs.random("f32", 4, 5, 16)
    elements = inputs.random("i64", 3, 7, 9, low=-5, high=4)
    pairs = ops.constant(np.array([[3, -1], [0, 0], [3, 4], [-4, 0]]))
    outputs = [
        ops.gather_elements(x, elements, 1),
        ops.gather_nd(x, pairs),
        ops.gather_nd(x, pairs[:, None], batch_axes=1),
        *(
            ops.scatter_elements(x, elements, elements.astype("f32") * x[0, 0, 0], 1, r)
            for r in ("add", "max")
        ),
        *(ops.scatter_nd(x, pairs, x[:, 1], reduction) for reduction in ("none", "mul", "min")),
        ops.scatter_nd(inputs.random("bool", 4, 5), pairs, inputs.random("bool", 4)),
    ]
    inputs.check(outputs, kind)


def test_scans_top_k_and_determinants(setting):
    inputs, kind = setting
    x, ties = inputs.random("f32", 3, 50, 4), inputs.random("i8", 2, 200)
    special = inputs.given(np.float32([1, np.nan, -np.inf, np.nan, 7]))
    outputs = [
        ops.cumsum(x, 1, exclusive=True, reverse=True),
        ops.cumprod(ties[:, :5]),
        *ops.top_k(x, 7, axis=1),
        *ops.top_k(ties, 200, largest=False),
        *ops.top_k(special, 3),
        *ops.top_k(special, 4, largest=False),
        ops.Determinant()(inputs.random("f32", 3, 4, 4)),
        ops.Determinant()(inputs.given(np.float16([[0, 2, 1], [0, 4, 2], [0, 1, 1]]))),
    ]
    inputs.check(outputs, kind, tolerance=1e-4)


def test_empty_operands_with_results_that_are_not_empty(setting):
    inputs, kind = setting
    x, nothing = inputs.random("f32", 3, 4), inputs.random("f32", 3, 0)
    no_places = inputs.random("i64", 3, 0)
    outputs = [
        nothing @ np.zeros((0, 20), np.float32) + 1,
        ops.convolution(inputs.random("f32", 1, 0, 5), np.zeros((4, 0, 3)), np.ones(4)),
        ops.convolution(inputs.random("f32", 1, 2, 0), np.ones((4, 2, 1)), padding=1),
        ops.pad(nothing, [1, 1], [0, 2], fill=5),
        ops.scatter_elements(x, no_places, nothing, 1),
        ops.scatter_nd(x, ops.constant(np.zeros((0, 1), np.int64)), np.zeros((0, 4), np.float32)),
        inputs.random("f32", 2, 0, 3, 5).T.min((0, 2)),
        ops.Determinant()(inputs.random("f32", 2, 0, 0)),
        nothing.mean(1),
    ]
    inputs.check(outputs, kind, target=None if kind == "cpu" else "portable")


def test_random_numbers_are_new_each_call_unless_they_repeat():
    draws = [ops.random_uniform([50000], "f16"), *(ops.random_normal([50000]) for _ in range(2))]
    graph = wb.Graph([], [*draws, ops.RandomNormal(seed=3, repeats=True)([9])])
    executable = wb.compile(graph)
    (uniform, normal, twin, seeded), again = executable(), executable()
    assert 0 <= uniform.min() < 0.01 and 0.99 < uniform.max() < 1
    assert abs(uniform.mean(dtype="f8") - 0.5) < 0.01
    assert abs(normal.mean()) < 0.03 and abs(normal.std() - 1) < 0.03
    assert np.abs(np.corrcoef([normal, twin, again[1], np.roll(normal, 1)])[0, 1:]).max() < 0.03
    np.testing.assert_array_equal(again[3], seeded)
    np.testing.assert_allclose(seeded, np.random.RandomState(3).standard_normal(9), rtol=1e-6)
    assert executable.host_nodes == []


@pytest.mark.parametrize(
    "op",
    [ops.Gather(), ops.GatherElements(), ops.GatherND(), ops.ScatterElements(), ops.ScatterND()],
)
def test_an_index_out_of_range_raises(op):
    x, indices = wb.parameter("x", "f32", (5, 1)), wb.parameter("i", "i64", (2, 1))
    updates = [x[:2]] if op.label.startswith("Scatter") else []
    executable = wb.compile(wb.Graph([x, indices], [op(x, indices, *updates, name="lookup")]))
    for index in (5, -6, 2**40):
        with pytest.raises(RunError, match=r"'lookup'.*out of range"):
            executable(np.zeros((5, 1), np.float32), np.array([[0], [index]]))


def test_a_log_probability_near_zero_keeps_its_digits():
    x = wb.parameter("x", "f32", (20,))
    logits = np.float32([20] + [0] * 19)
    [result] = wb.compile(wb.Graph([x], [ops.log_softmax(x)]), target="portable")(logits)
    np.testing.assert_allclose(result[0], -np.log1p(19 * np.exp(-20.0)), rtol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(
    "case",
    [
        test_matmul,
        test_convolution,
        test_pooling,
        test_reductions,
        test_softmax_and_norms,
        test_movement,
        test_gathers_and_scatters,
        test_scans_top_k_and_determinants,
    ],
)
def test_with_the_long_indices_of_huge_tensors(case, monkeypatch):
    monkeypatch.setattr(source, "_LARGEST_SMALL_INDEX", 0)
    case((Inputs(symbolic=True), "cpu"))
