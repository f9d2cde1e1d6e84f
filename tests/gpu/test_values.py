"""Both GPU families against the interpreter."""

import numpy as np
import pytest

import workbench as wb
from tests.gpu.machines import TARGETS, compiled, device_for, float_candidates_of
from tests.support import DATA
from workbench import ops
from workbench.bench import kernel_cases
from workbench.bench.kernel_cases import KINDS, Cases, Sampler
from workbench.ir import DType, evaluate_graph

long = pytest.mark.long


def assert_right(cases, executable, f32_tolerance=1e-4):
    expected = evaluate_graph(cases.graph, cases.inputs)
    for name, actual, wanted in zip(
        cases.graph.output_names, executable(*cases.inputs), expected, strict=True
    ):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), name
        allowed = {"float32": f32_tolerance, "float16": 8e-3, "bfloat16": 3e-2}.get(
            wanted.dtype.name, 0
        )
        if allowed:
            actual, wanted = np.float64(actual), np.float64(wanted)
        finite = np.abs(wanted[np.isfinite(wanted)].astype(np.float64))
        typical = finite[finite < 1e4].mean() if allowed else 0
        np.testing.assert_allclose(actual, wanted, allowed, allowed * typical, err_msg=name)


@pytest.mark.parametrize("target", TARGETS)
def test_every_kernel_on_random_shapes(target):
    cases = Cases.draw(KINDS, Sampler(0))
    executable = compiled(cases.graph, target)
    assert_right(cases, executable)
    assert {kernel.candidate for kernel in executable.kernels} >= float_candidates_of(target)


@pytest.mark.parametrize("target", TARGETS)
def test_f16_on_symbolic_shapes(target):
    kinds = kernel_cases.pooling, kernel_cases.matrix_product, kernel_cases.attention
    cases = Cases.draw(kinds, Sampler(2, DType.f16, is_symbolic=True))
    assert_right(cases, compiled(cases.graph, target))


@long
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(1, 31))
def test_more_shapes_on_more_devices(target, seed):
    cases = Cases.draw(KINDS, Sampler(seed, DType.f16 if seed % 3 == 0 else DType.f32, seed % 2))
    limits = [{}, {"compute_units": 1}, {"compute_units": 512}, {"max_group_size": 64}, {}][
        seed % 5
    ]
    if target == "gpu" and seed % 5 == 4:
        limits = {"platform": "Portable"}
    assert_right(cases, compiled(cases.graph, target, **limits))


@long
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_value_of_every_option(target, kind):
    cases = Cases.draw([kind], Sampler(40))
    executable = compiled(cases.graph, target)
    kernel = [each for each in executable.kernels if each.family in TARGETS][-1]
    for option, values in kernel.selection.space.items():
        for value in values[1:]:
            try:
                executable.choose_kernel(kernel.node, kernel.candidate, **{option: value})
            except wb.WorkbenchError as error:
                assert "local memory" in str(error)
            assert_right(cases, executable)


@long
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("path", sorted((DATA / "onnx_cases").glob("*.onnx")), ids=lambda p: p.stem)
def test_onnx_cases(target, path):
    arrays = np.load(path.with_suffix(".npz"))
    inputs = [arrays[f"in_{n}"] for n in range(sum(name.startswith("in_") for name in arrays))]
    outputs = wb.compile(wb.load(path), device=device_for(target), target=target)(*inputs)
    for number, actual in enumerate(outputs):
        expected = arrays[f"out_{number}"]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        rtol, atol = {"float32": (1e-4, 1e-5), "float16": (4e-3, 4e-3)}.get(
            actual.dtype.name, (0, 0)
        )
        np.testing.assert_allclose(actual, expected, rtol, atol)


@pytest.mark.parametrize("target", TARGETS)
def test_nan_and_infinity_stay_where_the_interpreter_has_them(target, rng):
    def parameter(array):
        arrays.append(np.float32(array))
        parameters.append(wb.parameter(f"x{len(arrays)}", "f32", array.shape))
        return parameters[-1]

    arrays, parameters = [], []
    image, mask = rng.normal(size=(1, 18, 4, 5)), np.zeros((5, 70))
    image[0, 17, 0, 0] = np.nan  # in the second group, and beside the padding of its block
    mask[0] = mask[1, :66] = -np.inf
    x, masks = parameter(image), parameter(mask)
    q, k = parameter(rng.normal(size=(5, 16))), parameter(rng.normal(size=(70, 16)))
    last_is_infinite = parameter(np.where(np.arange(70)[:, None] < 69, np.ones((70, 16)), np.inf))
    grouped = ops.convolution(x, np.float32(rng.normal(size=(16, 9, 1, 1))), groups=2)
    outputs = [
        ops.max_pool(grouped, 2, 1),
        ops.max(x, (2, 3)),
        ops.softmax(masks),
        ops.log_softmax(parameter(np.array([0, -20.0]))) * 1e9,
        ops.Attention(0.25)(q, k, k, masks),
        ops.Attention(0.25, zero_nan_weights=True)(q, k, k, masks),
        ops.Attention(0.25)(q, k, last_is_infinite),
    ]
    graph = wb.Graph(parameters, outputs)
    expected = evaluate_graph(graph, arrays)
    assert [np.isnan(y).sum() for y in expected] == [8, 1, 70, 0, 16, 0, 0]
    for actual, wanted in zip(compiled(graph, target)(*arrays), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5)


@long
@pytest.mark.parametrize("target", TARGETS)
def test_convolutions_around_a_concatenation(target):
    draw = Sampler(0)
    x = draw.data(2, 3, 3, 9)
    parts = [ops.convolution(x, draw.weights(features, 3, 1, 1)) for features in (16, 9)]
    y = ops.convolution(ops.concat(parts, 1), draw.weights(8, 25, 1, 1))
    cases = Cases(wb.Graph([x], [y]), draw.arrays)
    executable = compiled(cases.graph, target)
    assert_right(cases, executable, 1e-5)
    if target == "gpu":  # each convolution writes straight into its part
        assert "concat" not in [kernel.candidate for kernel in executable.kernels]


def test_the_padding_of_a_block_never_reaches_a_sum(rng):
    x = wb.parameter("x", "f32", (1, 5, 3, 9))
    y = ops.convolution(x, np.float32(rng.normal(size=(16, 5, 3, 3))), padding=1)
    graph, data = wb.Graph([x], [y]), np.float32(rng.normal(size=(1, 5, 3, 9)))
    executable = compiled(graph, "intel-gpu")
    executable.choose_kernel(executable.kernels[0].node, "reorder")
    reorder, convolution = executable.kernels[:2]
    assert (reorder.candidate, convolution.candidate) == ("reorder", "conv_blocked")
    fill = "kernel void {}(PARAMETERS) {{ for (int i = 0; i < 432; i++) result[i] = {}; }}"
    header = reorder.source[: reorder.source.rindex("kernel void")]
    poisoned = fill.format(
        reorder.name, "i % 16 < 5 ? operand0[i % 16 * 27 + i / 16] : ~0u"
    )  # all bits set is a NaN
    executable.replace_kernel(reorder, header + poisoned, work=(1,), group=(1,))
    np.testing.assert_allclose(executable(data)[0], evaluate_graph(graph, [data])[0], 1e-4, 1e-5)


@pytest.mark.parametrize("target", TARGETS)
def test_sums_of_f16_are_kept_in_f32(target):
    x = wb.parameter("x", "f16", (5, 8192))
    graph = wb.Graph([x], [x @ np.ones((8192, 3), np.float16), ops.sum(x, None) / 8])
    product, total = compiled(graph, target, compute_units=1)(np.ones((5, 8192), np.float16))
    # In f16, 2048 + 1 is 2048.
    assert (product == 8192).all() and total == 5120
