"""The kernels on matrix and dot-product units: their values, their choice and their assembly."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pyopencl as cl
import pytest

import workbench as wb
from tests.gpu.machines import candidates_of, device_for, float_candidates_of, planned_for
from tests.gpu.test_values import assert_right
from tests.ir.cached_attention_oracle import FORMS, Form
from tests.opencl.test_cached_attention import STEPS, Layer
from tests.packed_weights import Packed
from tests.support import require
from workbench import ops
from workbench.backends.opencl import OpenCLBackend
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.source import assemble
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.driver.emulation import emulating
from workbench.backends.opencl.tools.intel_compiler import build_for, find_ocloc
from workbench.bench import kernel_cases, matrix_cases
from workbench.bench.kernel_cases import Cases, Sampler
from workbench.ir import DType, RunError, constant

long = pytest.mark.long

HALF_KINDS = (
    kernel_cases.convolution,
    kernel_cases.grouped_convolution,
    kernel_cases.first_layer,
    kernel_cases.pointwise_convolution,
    kernel_cases.matrix_product,
    kernel_cases.batched_product,
    kernel_cases.attention,
)


def backend_for(gpu, **limits):
    """One of Intel's GPUs, or "gpu": another maker's, with cl_khr_integer_dot_product."""
    if gpu == "gpu":
        return OpenCLBackend(device_for("gpu", **limits), "gpu")
    return OpenCLBackend(replace(emulating(gpu), **limits))


def compiled(graph, gpu, **limits):
    return wb.compile(graph, backend_for(gpu, **limits), optimize=False)


ONE_STEP = """
SUB_GROUP_KERNEL void one_step(PARAMETERS) {
    const SHARES own = vload8(LANE, (global const SHARE *)a);
    global SUM *mine = (global SUM *)sums + LANE * 8;
    vstore8(multiply_step(own, vload8(LANE, b), vload8(0, mine)), 0, mine);
}"""


@pytest.mark.parametrize(
    ("lanes", "left", "right"),
    [
        (8, np.int8, np.uint8),
        (16, np.float16, np.float16),
        pytest.param(16, np.int8, np.int8, marks=long),
        pytest.param(8, ml_dtypes.bfloat16, ml_dtypes.bfloat16, marks=long),
    ],
)
def test_the_plain_step_has_the_layout_of_the_specification(lanes, left, right, rng, tmp_path):
    """Each work-item gives its part of every row of a, and one column of b and of the sums."""
    depth, is_float = 32 // np.dtype(left).itemsize, np.dtype(left).itemsize == 2
    a = rng.integers(-128, 128, (8, depth)).astype(left)
    b = rng.integers(-128, 128, (depth, lanes)).astype(right)
    sums = rng.integers(-999, 999, (8, lanes)).astype(np.float32 if is_float else np.int32)
    by_item = [a.reshape(8, lanes, -1).swapaxes(0, 1).copy(), b.T.copy(), sums.T.copy()]

    (tmp_path / "one_step.cl").write_text(ONE_STEP)
    words = [TensorView.allocate(DType.u32, (1,)) for _ in by_item]
    operands = {np.float16: "F16", ml_dtypes.bfloat16: "BF16"}.get(left, "BYTES")
    defines = {"LANES": lanes, "GROUP": lanes, "DPAS": True, "UNSIGNED_BYTES": right is np.uint8}
    launch = Launch(
        tmp_path / "one_step.cl",
        work=(lanes,),
        reads={"a": words[0], "b": words[1]},
        writes={"sums": words[2]},
        defines=defines | {"OPERANDS": operands},
        code=[Code('#include "intel_gpu/matrix.cl"\n')],
    )
    session = emulating("dg2").session
    [kernel] = session.programs.kernels([assemble(launch)[0]])
    copied = cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(session.context, copied, hostbuf=x.view(np.uint8)) for x in by_item]
    kernel(session.queue, (lanes,), (lanes,), *buffers)
    cl.enqueue_copy(session.queue, by_item[2], buffers[2])
    np.testing.assert_array_equal(by_item[2].T, sums + np.float64(a) @ np.float64(b))


@pytest.mark.parametrize(
    ("gpu", "seed", "kinds"),
    [
        ("dg2", 1, (kernel_cases.convolution, matrix_cases.block_product, kernel_cases.attention)),
        ("pvc", 5, (matrix_cases.integer_convolution, matrix_cases.bf16_product)),
        ("tgllp", 4, (matrix_cases.integer_product, matrix_cases.rounded_block_product)),
    ],
)
def test_random_shapes(gpu, seed, kinds):
    cases = Cases.draw(kinds, Sampler(seed, DType.f16, is_symbolic=seed % 2))
    executable = compiled(cases.graph, gpu)
    assert_right(cases, executable)
    for name in cases.graph.output_names:
        used = {kernel.candidate for kernel in cases.kernels_of(name, executable.kernels)}
        assert any(each.endswith(("dpas", "dp4a")) for each in used), name


def test_the_dot_product_extension():
    kinds = matrix_cases.integer_product, matrix_cases.rounded_block_product
    cases = Cases.draw(kinds, Sampler(3))
    executable = compiled(cases.graph, "gpu")
    assert_right(cases, executable)
    used = {kernel.candidate for kernel in executable.kernels}
    assert used >= {"matmul_dot_product", "block_matmul_dot_product"}


@long
@pytest.mark.parametrize("gpu", ["skl", "tgllp", "dg2", "pvc", "gpu"])
@pytest.mark.parametrize("seed", range(10, 16))
def test_more_shapes(gpu, seed):
    is_half = seed % 3 > 0
    kinds = matrix_cases.KINDS + (HALF_KINDS if is_half and gpu in ("dg2", "pvc") else ())
    cases = Cases.draw(kinds, Sampler(seed, DType.f16 if is_half else DType.f32, seed % 2))
    limits = [{}, {"compute_units": 1}, {}, {"max_group_size": 32}][seed % 4]
    assert_right(cases, compiled(cases.graph, gpu, **limits))


@long
@pytest.mark.parametrize("kind", [*matrix_cases.KINDS[:5], kernel_cases.attention])
def test_every_value_of_every_option(kind):
    cases = Cases.draw([kind], Sampler(41, DType.f16, is_symbolic=True))
    executable = compiled(cases.graph, "dg2")
    assert_right(cases, executable)
    kernel = [each for each in executable.kernels if each.candidate.endswith("dpas")][-1]
    for option, values in kernel.selection.space.items():
        for value in values[1:]:
            executable.choose_kernel(kernel.node, kernel.candidate, **{option: value})
            assert_right(cases, executable)


def test_the_padding_of_a_block_never_reaches_a_sum(rng):
    """The first layer leaves NaN in features 9 to 15, beside the 9 that the second reads."""
    x, data = wb.parameter("x", "f16", (1, 3, 3, 5)), np.float16(rng.normal(size=(1, 3, 3, 5)))
    first, second = (np.float16(rng.normal(size=(16, n, 1, 1))) for n in (3, 9))
    graph = wb.Graph([x], [ops.convolution(ops.convolution(x, first[:9]), second)])
    executable = compiled(graph, "dg2")
    writer = next(kernel for kernel in executable.kernels if kernel.name == "matrix_product")
    start = writer.source.rindex("{", 0, writer.source.rindex("local SUM shared")) + 1
    poison = "for (int i = 0; i < 240; i++) if (i % 16 > 8) vstore_half(NAN, i, result);"
    executable.replace_kernel(writer, writer.source[:start] + poison + writer.source[start:])
    assert_right(Cases(graph, [data]), executable)


@long
def test_zero_points_by_row_and_at_run_time(rng):
    x, zero = wb.parameter("x", "u8", (11, 40)), wb.parameter("zero", "u8", (11,))
    data, weights = (rng.integers(0, 256, shape, np.uint8) for shape in ((11, 40), (40, 12)))
    zeros, weight_zeros = (rng.integers(0, 256, n, np.uint8) for n in (11, 12))
    y = ops.integer_matmul(x, constant(weights), zero, constant(weight_zeros))
    wanted = (np.int64(data) - zeros[:, None]) @ (np.int64(weights) - weight_zeros)
    for gpu in ("dg2", "skl"):
        [actual] = compiled(wb.Graph([x, zero], [y]), gpu)(data, zeros)
        np.testing.assert_array_equal(actual, wanted)


@long
def test_a_long_sum_on_the_matrix_units_loses_nothing():
    x = wb.parameter("x", "f32", (8, 2**17))
    weights = np.ones((2**17, 8), np.float32)
    weights[:16] = 2.0**24  # beside which 16 ones are lost
    graph = wb.Graph([x], [x @ weights])
    executable = wb.compile(
        graph, device=replace(emulating("dg2"), compute_units=1), precision="bf16"
    )
    executable.choose_kernel(executable.kernels[-1].node, "matmul_dpas", slices=1)
    [y] = executable(np.ones((8, 2**17), np.float32))
    np.testing.assert_allclose(y, 2**28 + 2**17 - 16, atol=512)


@pytest.mark.parametrize("gpu", ["tgllp", pytest.param("gpu", marks=long)])
def test_rounded_activations_are_near_and_keep_nan(gpu, rng):
    weights, x = Packed(20, 96, zeros="packed"), wb.parameter("x", "f32", (5, 96))
    data = np.float32(rng.normal(size=(5, 96)))
    data[0], data[1, 40], data[2, 7] = 0, np.nan, np.inf
    [y] = compiled(wb.Graph([x], [weights.product(x, accuracy_level=4)]), gpu)(data)
    assert not y[0].any() and np.isnan(y[1:3]).all()
    wanted = data[3:] @ weights.matrix.T
    assert 1e-4 < np.linalg.norm(y[3:] - wanted) / np.linalg.norm(wanted) < 0.01


HALF_CACHE = Form(6, 2, 24, "lengths", "rotary", "sinks", dtype="float16", causal=True, window=40)


@pytest.mark.parametrize(
    ("gpu", "form"),
    [
        pytest.param("dg2", HALF_CACHE, id="dg2"),
        pytest.param("pvc", HALF_CACHE, id="pvc", marks=long),
        *(
            pytest.param(gpu, form, id=f"{gpu}-{name}", marks=long)
            for gpu in ("dg2", "gpu")
            for name, form in FORMS.items()
        ),
    ],
)
def test_attention_over_a_cache(gpu, form):
    layer = Layer(form, backend_for(gpu))
    for batch, length, past in STEPS:
        layer.check(form.operands(batch, length, past), in_place=True)
        on_units = form.dtype == np.float16 and length > 1
        on_intel = "attention_dpas" if on_units else "attention_sub_group"
        assert layer.candidates == {"attention_tiled" if gpu == "gpu" else on_intel}
    if "lengths" in form.features:
        with pytest.raises(RunError, match="start is outside"):
            layer.call(form.operands(1, 1, 9) | {"starts": np.array([10])})


def layers():
    """Layers of real networks, which get the largest tiles. Each is a function of a Sampler."""

    def bytes_of(draw, *shape):
        return ops.quantize(ops.convert(draw.data(*shape), DType.f32), 0.05, 7)

    def requantized(sums, draw, *shape):
        scales = np.abs(np.float32(draw.weights(*shape)))
        return ops.quantize(ops.convert(sums, DType.f32) * scales + scales, 0.3, 5)

    def tokens(draw):
        return draw.free(1, least=128)

    def attention(draw):
        heads = draw.data(1, 12, tokens(draw), 64)
        return ops.attention(heads, heads, heads, draw.data(1, 1, 1, tokens(draw)))

    def byte_product(draw):
        weights = constant(np.ones((768, 768), np.int8))
        sums = ops.integer_matmul(bytes_of(draw, tokens(draw), 768), weights, constant(7, "u8"))
        return requantized(sums, draw, 768)

    def byte_convolution(draw):
        filters = np.ones((128, 128, 3, 3), np.int8)
        sums = ops.integer_convolution(bytes_of(draw, 1, 128, 28, 28), filters, 7, padding=1)
        return requantized(sums, draw, 128, 1, 1)

    def packed(rows, level):
        return lambda draw: Packed(576, 1536).product(draw.data(rows or tokens(draw), 1536), level)

    return {
        "product": lambda draw: ops.gelu(draw.data(tokens(draw), 768) @ draw.weights(768, 768)),
        "convolution": lambda draw: ops.convolution(
            draw.data(1, 72, 56, 56), draw.weights(64, 72, 3, 3), draw.weights(64), padding=1
        ),
        "attention": attention,
        "byte product": byte_product,
        "byte convolution": byte_convolution,
        "rounded prompt": packed(None, 4),
        "rounded token": packed(1, 4),
        "exact prompt": packed(None, 0),
        "exact token": packed(1, 0),
    }


LAYERS = layers()


def kernels_for(name, gpu, dtype=DType.f16):
    """Those of the layer's product."""
    draw = Sampler(0, dtype, is_symbolic=True)
    y = LAYERS[name](draw)
    graph = wb.Graph(draw.parameters, [y])
    kernels = planned_for(graph, backend_for(gpu), [x.shape for x in draw.arrays])
    return [each for each in kernels if each.selection and each.selection.site.op.compute_bound]


# On dg2 and pvc, on tgllp, on skl, and on another maker's GPU.
CHOSEN = {
    "product": "matmul_dpas matmul_sub_group matmul_sub_group matmul_tiled",
    "convolution": "conv_dpas conv_blocked conv_blocked conv_tiled",
    "attention": "attention_dpas attention_sub_group attention_sub_group attention_tiled",
    "byte product": "matmul_bytes_dpas matmul_dp4a matmul_bytes_tiled matmul_dot_product",
    "byte convolution": "conv_bytes_dpas conv_dp4a conv_bytes_tiled conv_dot_product",
    "rounded prompt": "block_matmul_dpas block_matmul_dp4a block_matmul_tiled "
    "block_matmul_dot_product",
    "rounded token": "block_matmul_dpas block_matmul_dp4a block_gemv block_gemv",
    "exact prompt": "block_matmul_dpas block_matmul_tiled block_matmul_tiled block_matmul_tiled",
    "exact token": "block_matmul_dpas block_gemv block_gemv block_gemv",
}
QUICK_BUILDS = ("dg2", "attention"), ("pvc", "rounded prompt"), ("tgllp", "byte convolution")


def test_each_device_gets_the_kernels_for_its_units():
    used = set()
    for name, names in CHOSEN.items():
        gpus = "dg2", "pvc", "tgllp", "skl", "gpu"
        wanted = [names.split()[0], *names.split()]
        assert [kernels_for(name, gpu)[-1].candidate for gpu in gpus] == wanted
        used.update(wanted)
    for family in ("intel-gpu", "gpu"):
        assert used >= candidates_of(family) - float_candidates_of(family)


@pytest.mark.parametrize(
    ("name", "gpu", "dtype", "loser", "reason"),
    [
        ("product", "tgllp", DType.f16, "matmul_dpas", "no matrix units"),
        ("product", "dg2", DType.f32, "matmul_dpas", "does not take f32"),
        ("byte product", "skl", DType.f32, "matmul_dp4a", "does not report the dp4a"),
        ("byte product", "skl", DType.f32, "matmul_dot_product", "cl_khr_integer_dot_product"),
        ("exact prompt", "dg2", DType.f32, "block_matmul_dpas", "does not allow rounding"),
        ("exact prompt", "tgllp", DType.f16, "block_matmul_dp4a", "does not allow rounding"),
    ],
)
def test_a_unit_that_is_not_used_says_why(name, gpu, dtype, loser, reason):
    assert reason in kernels_for(name, gpu, dtype)[-1].declined[loser]


def test_bf16_precision_runs_on_the_matrix_units_or_says_why_not():
    x = wb.parameter("x", "f32", (1, 16, 20, 32))
    y = ops.convolution(
        ops.attention(x, x, x @ np.eye(32, dtype="f4")), np.ones((8, 16, 1, 1), "f4")
    )
    backend = OpenCLBackend(emulating("dg2"), precision="bf16")
    used = {kernel.candidate for kernel in planned_for(wb.Graph([x], [y]), backend)}
    assert used >= {"matmul_dpas", "attention_dpas", "conv_dpas"} and backend.why_no_bf16 is None
    assert "no matrix units" in backend_for("tgllp").why_no_bf16


def test_windows_too_large_to_copy_go_to_another_kernel():
    x = wb.parameter("x", "f16", ("n", 3, 224, 224))
    graph = wb.Graph([x], [ops.convolution(x, np.ones((16, 3, 7, 7), np.float16))])
    few, many = (planned_for(graph, backend_for("dg2"), [(n, 3, 224, 224)])[0] for n in (1, 64))
    assert (few.candidate, many.candidate) == ("conv_dpas", "conv_first_layer")
    assert "too much memory" in many.declined["conv_dpas"]


def test_a_prompt_and_a_token_share_the_packed_weights():
    weights, x = Packed(64, 256), wb.parameter("x", "f32", ("n", 256))
    graph, keys = wb.Graph([x], [weights.product(x, 4)]), []
    for rows in (1, 9, 500):
        kernel = planned_for(graph, backend_for("dg2"), [(rows, 256)])[-1]
        constants = {name: x for name, x in kernel.parameters.reads.items() if x.is_constant}
        assert constants["levels"].storage.load().nbytes == 64 * 256 // 2
        keys.append(([x.storage.constant_key[0] for x in constants.values()], kernel.source))
    assert keys[0][0] == keys[1][0] and keys[1] == keys[2]


@pytest.mark.parametrize(
    ("gpu", "name"),
    [
        pytest.param(gpu, name, marks=() if (gpu, name) in QUICK_BUILDS else long)
        for gpu in ("dg2", "pvc", "tgllp", "skl")
        for name in LAYERS
    ],
)
def test_intels_compiler_uses_the_unit_and_does_not_spill(gpu, name):
    require(find_ocloc(), "ocloc")
    kernels = kernels_for(name, gpu)
    builds = [build_for(gpu, kernel.version, count_registers=False) for kernel in kernels]
    assert [build.spilled_bytes for build in builds] == [0] * len(builds)
    for instruction in ("dpas", "dp4a"):
        is_meant = kernels[-1].candidate.endswith(instruction)
        assert any(build.instruction_count(instruction) for build in builds) == is_meant
    if kernels[-1].candidate.endswith("dp4a"):
        # A fragment takes 64. Fewer would mean a loop over them, with the sums in memory.
        least = {"rounded token": 8, "rounded prompt": 4 * 64}.get(name, 8 * 64)
        assert builds[-1].instruction_count("dp4a") >= least
