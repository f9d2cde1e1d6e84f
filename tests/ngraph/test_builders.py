"""nGraph's ops and builders, from `wb.ops`."""

import numpy as np
import pytest

import workbench as wb
from tests.ngraph.cases import assert_same, run
from tests.ngraph.gallery import BYTES, EXAMPLES, FILTERS, LOWERED, correlate
from workbench import ops
from workbench.ir import TensorType
from workbench.ops import collectives


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in LOWERED])
def test_an_example_agrees_with_numpy(name, backend):
    example = EXAMPLES[name]
    assert_same(run(example.graph, *example.inputs, backend=backend), example.outputs)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name.startswith("replace")])
@pytest.mark.parametrize("symbolic", [False, True])
def test_replace_slice_decomposes(name, symbolic):
    example = EXAMPLES[name]
    inputs = [wb.parameter(x.name, x.dtype, x.shape) for x in example.graph.inputs]
    if symbolic:
        inputs[0] = wb.parameter("x", "f32", ("a", "b", "c"))
    graph = wb.optimize(wb.Graph(inputs, example.build(*inputs)), "decompose").graph

    assert "ReplaceSlice" not in graph.op_counts()
    assert_same(run(graph, *example.inputs), example.outputs)


def test_dot_and_variance_take_a_symbolic_batch(rng):
    data, weights = rng.normal(size=(5, 3, 4)), rng.normal(size=(3, 4, 2, 2))
    x = wb.parameter("x", "f64", ("batch", 3, 4))
    outputs = [ops.dot(x, weights, 2), ops.variance(x, 0, bessel=True)]

    assert repr(outputs[0].type) == "f64[batch, 2, 2]"
    expected = [np.tensordot(data, weights, 2), data.var(0, ddof=1)]
    assert_same(run(wb.Graph([x], outputs), data), expected)


def test_scaled_layers_stay_within_a_step_of_the_real_result(rng):
    data, filters = BYTES / 255 * 2, FILTERS / 127 * 0.5
    bias, addend = np.float32([0.5, -0.25, 1]), rng.integers(-127, 128, (1, 3, 3, 3), np.int8)
    ranges = [(0, 2), (-0.5, 0.25), (-6, 6)]
    x, other = wb.parameter("x", "u8", BYTES.shape), wb.constant(addend)
    convolved = ops.scaled_quantized_convolution(x, FILTERS, ranges, bias, other, (-1, 1))
    product = ops.scaled_quantized_dot(x.reshape(4, 8), FILTERS.reshape(8, 3), ranges, relu=True)
    reals = [ops.scaled_dequantize(y, ranges[2]) for y in (convolved, product)]

    first, second = run(wb.Graph([x], reals), BYTES)

    exact = correlate(data, filters) + bias[:, None, None] + addend / 127
    np.testing.assert_allclose(first, exact, atol=0.51 * 6 / 127)
    exact = np.maximum(data.reshape(4, 8) @ filters.reshape(8, 3), 0)
    np.testing.assert_allclose(second, exact, atol=0.51 * 6 / 255)


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_a_mask_keeps_its_share_only_in_training(backend):
    training = wb.parameter("training", "f32", ())
    graph = wb.Graph([training], [ops.generate_mask(training, (100, 100), 0.8, seed=1)])
    masks = wb.compile(graph, backend)

    assert set(np.unique(masks(1)[0])) == {0, 1}
    assert masks(1)[0].mean() == pytest.approx(0.8, abs=0.02)
    assert masks(0)[0].all()


class ThreeEqualRanks:
    rank, size = 1, 3

    def __init__(self):
        self.calls = []

    def all_reduce(self, x):
        self.calls.append("all_reduce")
        return 3 * x

    def broadcast(self, x, root):
        self.calls.append(f"broadcast from {root}")
        return np.full_like(x, root)


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_collectives_are_never_folded_merged_or_dropped(backend):
    one = wb.constant([1.0])
    unused = ops.broadcast_distributed(one, root=2)
    first = ops.all_reduce(one, after=[unused])
    graph = wb.Graph([], [ops.all_reduce(one, after=[first]) + first])
    ranks = ThreeEqualRanks()
    previous = collectives.set_communicator(ranks)
    try:
        outputs = run(graph, backend=backend, optimize=True)
    finally:
        collectives.set_communicator(previous)

    assert_same(outputs, [np.float32([6])])
    assert ranks.calls == ["broadcast from 2", "all_reduce", "all_reduce"]


def test_foreign_code_is_kept_and_named_when_run(tmp_path):
    x = wb.parameter("x", "f32", (3,))
    outputs = ops.passthrough([x], "function (A) -> (B) {}", "Tile", [TensorType.of("i32", (2,))])
    wb.save(wb.Graph([x], outputs), tmp_path / "foreign.json")
    graph = wb.load(tmp_path / "foreign.json")

    assert graph.outputs[0].op == outputs[0].op
    with pytest.raises(wb.WorkbenchError, match="Passthrough"):
        wb.compile(graph, "interpreter")


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda x: ops.dot(x, x), "contracted extents .* differ: 4 and 2"),
        (lambda x: ops.dot(x, x, 4), "cannot contract 4 axes"),
        (lambda x: ops.batch_matmul(x, x[0]), "rank 3"),
        (lambda x: ops.broadcast(x, (2, 5, 3, 1), [1]), "without the axes"),
        (lambda x: ops.numpy_transpose(x, (0, 0, 1)), "name an axis twice"),
        (lambda x: ops.replace_slice(x, x, [0, 0, 0], [1, 3, 4]), r"region is f32\[1, 3, 4\]"),
        (lambda x: ops.dyn_slice(x, [0] * 4, [1] * 4), "too many"),
        (lambda x: ops.scatter_add(x, [0], x), "updates"),
        (lambda x: ops.grn(x[0, 0]), "rank of 2 to 4"),
        (lambda x: ops.normalize(x, [1.0, 2.0, 3.0]), "one scale a channel"),
        (lambda x: ops.shuffle_channels(x, 2), "does not make 2 groups"),
        (lambda x: ops.batch_norm_training(x, [1.0], [0.0]), "number of channels"),
        (lambda x: ops.all(x), "booleans"),
        (lambda x: ops.mvn(x.astype("i32")), "floats"),
        (lambda x: ops.quantized_dot(x, np.ones((4, 2), np.int8), 1), "not f32"),
        (lambda x: ops.fake_quantize(x, (0, 1), (0, 1), 1), "two levels"),
    ],
)
def test_a_mistake_is_explained(build, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        build(wb.parameter("x", "f32", (2, 3, 4)))
