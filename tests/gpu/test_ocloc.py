"""Intel's real GPU compiler builds the Intel family, for three generations, with no spills."""

import numpy as np
import pytest

import workbench as wb
from tests.gpu.machines import float_candidates_of, planned
from tests.support import require
from workbench import ops
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver.programs import BuildError
from workbench.backends.opencl.tools.intel_compiler import GPUS, build_for, find_ocloc
from workbench.bench.kernel_cases import KINDS, Cases, Sampler
from workbench.ir import DType


@pytest.fixture(autouse=True)
def _ocloc():
    require(find_ocloc(), "ocloc")


def intel_kernels(graph, shapes=None):
    return [
        kernel for kernel in planned(graph, "intel-gpu", shapes) if kernel.family == "intel-gpu"
    ]


def full_size_layers(dtype):
    """Layers of real networks, which get the largest tiles."""
    draw = Sampler(0, dtype, is_symbolic=True)
    batch, tokens = draw.free(1), draw.free(1, least=128)

    def convolved(x, features, taps, strides=1, groups=1):
        filters = draw.weights(features, x.shape[1] // groups, taps, taps)
        y = ops.convolution(x, filters, draw.weights(features), strides, taps // 2, groups=groups)
        return ops.relu(y)

    image = ops.max_pool(convolved(draw.data(batch, 3, 224, 224), 64, 7, 2), 3, 2, 1)
    image = convolved(convolved(convolved(image, 64, 3), 256, 1), 256, 3, 2, groups=256)
    text = ops.layer_norm(draw.data(batch, tokens, 768), draw.weights(768), draw.weights(768))
    heads = draw.data(batch, 12, tokens, 64)
    outputs = [
        ops.mean(image, (2, 3)),
        ops.gelu(text @ draw.weights(768, 3072) + draw.weights(3072)),
        ops.attention(heads, heads, heads, draw.data(batch, 1, 1, tokens)),
        ops.softmax(draw.data(1, 2048) @ draw.weights(2048, 1000)),
    ]
    return intel_kernels(wb.Graph(draw.parameters, outputs), [x.shape for x in draw.arrays])


def spills(kernels, gpu):
    builds = {k: build_for(gpu, k.version, count_registers=False) for k in kernels}
    assert all(build.lanes == 16 for build in builds.values())
    return {kernel: build for kernel, build in builds.items() if build.spilled_bytes}


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("dtype", [DType.f32, pytest.param(DType.f16, marks=pytest.mark.long)])
def test_full_size_layers_do_not_spill(gpu, dtype):
    kernels = full_size_layers(dtype)
    assert {kernel.candidate for kernel in kernels} == float_candidates_of("intel-gpu")
    assert spills(kernels, gpu) == {}


@pytest.mark.long
@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("seed", range(6))
def test_odd_shapes_do_not_spill(gpu, seed):
    cases = Cases.draw(KINDS, Sampler(seed, DType.f16 if seed % 3 == 2 else DType.f32, seed % 2))
    assert spills(intel_kernels(cases.graph, [np.shape(x) for x in cases.inputs]), gpu) == {}


def test_a_spill_is_noticed():
    text = """__attribute__((intel_reqd_sub_group_size(16)))
    kernel void greedy(global float16 *x, int turns) {
        float16 a = x[get_global_id(0)], b = a * a, c = b * a, d = c * a, e = d * a;
        for (int turn = 0; turn < turns; turn++) a += b, b += c, c += d, d += e, e += a;
        x[get_global_id(0)] = a + b + c + d + e;
    }"""
    build = build_for("skl", KernelSource(text, "greedy"))
    # 80 floats in each of 16 lanes are 5120 bytes, and a thread has 4096.
    assert build.spilled_bytes >= 1024 and "spilled" in repr(build)


def test_a_build_error_has_the_log():
    with pytest.raises(BuildError, match="undeclared identifier 'y'"):
        build_for("skl", KernelSource("kernel void k(global int *x) { *x = y; }", "k"))


@pytest.mark.parametrize(
    "gpu", ["skl", *(pytest.param(gpu, marks=pytest.mark.long) for gpu in ("tgllp", "dg2"))]
)
def test_long_sums_and_exact_division_do_not_spill(gpu):
    draw = Sampler(0)
    queries, keys = draw.data(32, 512, 64), draw.data(32, 8192, 64)
    outputs = [
        ops.convolution(draw.data(8, 512, 28, 28), draw.weights(512, 512, 3, 3), padding=1),
        draw.data(2048, 5000) @ draw.weights(5000, 512) / draw.data(512),
        ops.Attention(0.125, True, True)(queries, keys, keys, draw.data(8192)),
    ]
    kernels = intel_kernels(wb.Graph(draw.parameters, outputs))
    assert sum("#define LONG_SUM 1" in kernel.source for kernel in kernels) == 3
    assert spills(kernels, gpu) == {}
