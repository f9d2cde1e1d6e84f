import numpy as np

import workbench as wb
from tests.opencl.checking import Inputs
from workbench import ops
from workbench.backends.opencl.passes.fusion import Fusion
from workbench.ir import Layout, Module


def labels(executable):
    return [kernel.node.op.label for kernel in executable.kernels]


def test_bias_residual_and_activation_go_into_the_convolution():
    inputs = Inputs()
    x, bias = inputs.random("f32", 1, 4, 6, 6), inputs.random("f32", 4, 1, 1)
    filtered = ops.Convolution()(x, np.eye(4)[::-1, :, None, None], name="conv")
    executable = inputs.check([ops.relu(filtered + bias + x, name="act")])
    assert labels(executable) == ["Convolution+Add+Add+Relu"]
    assert {"conv", "act"} <= set(executable.kernels[0].origins)
    assert [step.rule for step in executable.trace.steps] == ["fuse_into_producer"]


def test_a_value_used_twice_inside_a_chain_stays_in_registers():
    inputs = Inputs()
    product = inputs.random("f32", 5, 7) @ inputs.random("f32", 7, 20)
    executable = inputs.check([(product * ops.sigmoid(product)).astype("f16")])
    assert labels(executable) == ["MatMul+Sigmoid+Multiply+Convert"]


def test_a_value_used_outside_is_stored_and_the_reason_is_given():
    inputs = Inputs()
    product = inputs.random("f32", 5, 7) @ inputs.random("f32", 7, 20)
    executable = inputs.check([ops.relu(product) + 1, product])
    assert labels(executable) == ["MatMul", "Relu+Add"]
    graph, fusion = executable.trace.graph, Fusion(executable.backend.selector)
    [miss] = fusion.explain(graph, executable.kernels[0].node)
    assert "also used by Result" in miss.reason


def test_a_tail_never_broadcasts_its_producer_or_feeds_it():
    inputs = Inputs()
    x = ops.tanh(inputs.random("f32", 6, 6))
    executable = inputs.check([x @ x + x, x.sum(1) + inputs.random("f32", 3, 6)])
    assert labels(executable) == ["Tanh", "MatMul+Add", "Sum", "Add"]


def test_long_and_wide_chains_are_cut_into_kernels_that_build():
    inputs = Inputs()
    total = inputs.random("f32", 33)
    for _ in range(40):
        total = ops.tanh(total) + inputs.random("f32", 33)
    assert 2 <= len(inputs.check([total]).kernels) <= 5


def test_reshapes_transposes_and_slices_launch_nothing():
    inputs = Inputs()
    x = inputs.random("f32", 4, 48)
    q, k = (half.reshape(4, 3, 8) for half in ops.split(x, 2, 1))
    scores = q.transpose(1, 0, 2) @ ops.Transpose((1, 2, 0))(k, name="t")[..., :1]
    executable = inputs.check([scores.reshape(-1)])
    assert labels(executable) == ["MatMul"]
    assert "t" in executable.kernels[0].origins


def test_the_steps_of_an_unrolled_loop_share_their_kernels():
    inputs = Inputs()
    x, states = inputs.random("f32", 30, 8), [inputs.random("f32", 1, 8)]
    for step in range(30):
        states.append(ops.tanh(states[-1] + x[step : step + 1]))
    executable = inputs.check([ops.concat(states)])
    assert len({kernel.source for kernel in executable.kernels}) <= 4


def test_portable_kernels_are_right_in_any_layout():
    inputs = Inputs()
    x = inputs.random("f32", 2, 20, 5, 6)
    first = ops.convolution(x, inputs.random("f32", 32, 20, 3, 3, low=-1, high=1), padding=1)
    second = ops.convolution(ops.max_pool(first, 2), inputs.random("f32", 20, 32, 1, 1, high=-2))
    joined = ops.concat([second, second * 2], 1)
    outputs = [joined.mean((2, 3)), joined[:, 3:], joined.reshape(2, -1), ops.softmax(first / 9, 1)]
    graph = inputs.graph([*outputs, ops.pad(second, [0, 1, 0, 0], [0, 0, 0, 1])])
    wanted = wb.compile(graph, "interpreter")(*inputs.arrays)
    for layout in (Layout("nhwc", (0, 2, 3, 1)), Layout("c16", (0, 1, 2, 3), ((1, 16),))):
        module = Module(graph)
        with module.edit("set_layouts") as edit:
            for node in graph.order:
                if node.inputs and node.type.rank == 4 and not isinstance(node.op, ops.Result):
                    edit.update(node.id, types=(node.type.with_layout(layout),))
        executable = wb.compile(module.snapshot(), target="portable", optimize=False)
        for actual, expected in zip(executable(*inputs.arrays), wanted, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_the_backends_passes_can_be_run_again_by_optimize():
    x = wb.parameter("x", "f32", (4, 4))
    trace = wb.compile(wb.Graph([x], [ops.tanh(x @ x + 1) * 2]), target="portable").trace
    again = wb.optimize(trace.source, [each.definition for each in trace.passes])
    labels = [[node.op.label for node in each.graph.order] for each in (trace, again)]
    assert labels[0] == labels[1] and "MatMul+Add+Tanh+Multiply" in labels[1]
