"""Each op's gradient against finite differences in f64, and OpenCL against the interpreter."""

import numpy as np
import pytest

import workbench as wb
from tests.training.cases import CASES
from workbench import ops
from workbench.autodiff.reverse import has_own_gradient
from workbench.ir import FusedOp, Op, Value, inline

# Ops that no gradient passes through, with the reason.
WITHOUT_GRADIENT = {
    "it gives no floats": "And ArgMax ArgMin Dims Equal Greater GreaterEqual IntegerConvolution "
    "IntegerMatMul IsNaN Less LessEqual NonMaxSuppression NonZero Not NotEqual Or ShapeOf "
    "PackBits ShiftLeft ShiftRight Xor",
    "it takes no floats": "Constant Iota Parameter RandomNormal RandomUniform",
    "it rounds or reinterprets": "BitCast DynamicQuantize Quantize",
    "its meaning is not known beforehand": "Deferred Opaque Passthrough",
    "its trips are not recorded; Scan has a gradient": "Loop",
    "a graph does not know its rank": "BroadcastDistributed",
    "it is tested on graphs": "Composite InputWithDefault Result StopGradient",
}


def loss_of(name, dtype="f64"):
    """A weighted sum of all the case's outputs, and a point to differentiate it at."""
    shapes, build = CASES[name]
    rng = np.random.default_rng(1)
    inputs = [wb.parameter(f"x{i}", dtype, shape) for i, shape in enumerate(shapes)]
    outputs = build(*inputs)
    outputs = [outputs] if isinstance(outputs, Value) else outputs
    terms = [(y * rng.normal(size=y.shape if y.type.is_static else ())).sum() for y in outputs]
    return wb.Graph(inputs, [sum(terms[1:], terms[0])]), [rng.uniform(-1, 1, s) for s in shapes]


def interpreted(graph):
    return wb.compile(graph, "interpreter", optimize=False)


def assert_matches_finite_differences(loss, point, step=1e-6):
    function, rng = interpreted(loss), np.random.default_rng(2)
    gradients = interpreted(wb.grad(loss, loss.input_names))(*point)
    for place, gradient in enumerate(gradients):
        assert gradient.shape == np.shape(point[place])
        for _ in range(3):
            direction = rng.normal(size=gradient.shape)
            ahead, behind = (
                function(*point[:place], point[place] + h * direction, *point[place + 1 :])[0]
                for h in (step, -step)
            )
            slope = (ahead - behind) / (2 * step)
            assert (gradient * direction).sum() == pytest.approx(slope, rel=2e-6, abs=1e-7)


def squared_gradient(loss):
    gradient = wb.grad(loss, loss.input_names)
    terms = [(g * g).sum() for g in gradient.outputs]
    return wb.Graph(gradient.inputs, [sum(terms[1:], terms[0])])


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    loss, point = loss_of(name)
    assert_matches_finite_differences(loss, point)
    assert_matches_finite_differences(squared_gradient(loss), point)


@pytest.mark.parametrize(
    "build", [lambda x: ops.product(x, 1), ops.cumprod, lambda x: ops.cumprod(x, 1, True, True)]
)
def test_products_with_zeros(build):
    x = wb.parameter("x", "f64", (3, 4))
    point = np.array([[2, 0, 3, 5], [2, 3, 4, 5], [0, 2, 0, 3.0]])
    assert_matches_finite_differences(wb.Graph([x], [ops.sin(build(x) / 50).sum()]), [point])


@pytest.mark.parametrize("shapes", [[(3, 2), (3, 2)], [(1, 2), (3, 2)], [(3, 2), (1, 2)]])
def test_a_symbolic_extent_may_turn_out_to_broadcast(shapes, rng):
    x, y = wb.parameter("x", "f64", ("n", 2)), wb.parameter("y", "f64", ("m", 2))
    loss = wb.Graph([x, y], [ops.sin(x * y).mean()])
    assert_matches_finite_differences(loss, [rng.normal(size=shape) for shape in shapes])


def test_a_network_with_symbolic_batch_and_size(rng):
    x, w = wb.parameter("x", "f64", ("n", 2, "h", "w")), wb.parameter("k", "f64", (3, 2, 3, 3))
    y = ops.avg_pool(ops.max_pool(ops.convolution(x, w, strides=2, padding=1), 2, 1), 2)
    loss = wb.Graph([x, w], [ops.tanh(ops.concat([ops.flatten(y)[:, 1:], y[:, 0, 0]], 1)).mean()])
    assert_matches_finite_differences(
        loss, [rng.normal(size=(2, 2, 9, 7)), rng.normal(size=(3, 2, 3, 3))]
    )


def test_every_op_has_a_tested_gradient_or_a_reason():
    ours = {
        name: op
        for name, op in Op.registry.items()
        if op.__module__.startswith(("workbench.ops", "workbench.ir"))
    }
    excused = {name for names in WITHOUT_GRADIENT.values() for name in names.split()}
    losses = [loss_of(name)[0] for name in CASES]
    graphs = losses + [wb.grad(loss, loss.input_names) for loss in losses]
    tested = {type(node.op).__name__ for graph in graphs for node in graph.order}
    assert excused <= ours.keys()
    assert ours.keys() - excused - tested == set()
    for name in ours.keys() - excused - {"If"}:
        assert has_own_gradient(ours[name]) or issubclass(ours[name], FusedOp), name


@pytest.mark.parametrize("part", range(4))
def test_opencl_matches_the_interpreter(part):
    """Many cases share one graph, since building the kernels is what takes time."""
    inputs, outputs, point = [], {}, []
    for name in list(CASES)[part::4]:
        loss, values = loss_of(name, "f32")
        own = [wb.parameter(f"{name}.{x.name}", "f32", x.shape) for x in loss.inputs]
        gradients = inline(wb.grad(loss, loss.input_names), own)
        outputs |= {f"{x.name}.grad": g for x, g in zip(own, gradients, strict=True)}
        inputs, point = inputs + own, point + values
    graph = wb.Graph(inputs, outputs)
    executable = wb.compile(graph)
    assert {host.node.op.label for host in executable.host_nodes} <= {"AllReduce", "Unique"}
    for name, result, expected in zip(
        outputs, executable(*point), interpreted(graph)(*point), strict=True
    ):
        scale = np.abs(expected).max()
        np.testing.assert_allclose(
            result, expected, rtol=1e-3, atol=1e-5 * (1 + scale), err_msg=name
        )
