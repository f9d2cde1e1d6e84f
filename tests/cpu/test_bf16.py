import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.cpu.cases import Cases
from tests.cpu.conftest import cpu_device
from tests.support import require
from workbench import ops
from workbench.backends.opencl.driver import instructions
from workbench.backends.opencl.lowered_ops import (
    MixedAttention,
    MixedConvolution,
    MixedMatMul,
    anchor_of,
)
from workbench.ir import DType, InputError
from workbench.numerics import loss

BF16 = DType.bf16.numpy
pytestmark = pytest.mark.filterwarnings("ignore:bf16 is emulated")


def narrow(cases):
    """Makers of inputs and of weights in bf16."""
    return (
        lambda *shape: cases.input(*shape, dtype=BF16),
        lambda *shape: wb.constant(cases.weights(*shape, dtype=BF16)),
    )


def test_products_sum_in_f32(cases):
    x, w = narrow(cases)
    outputs = [
        MixedMatMul()(x(2, 7, 34), w(34, 70)),
        MixedMatMul(transpose_b=True)(x(9, 33), w(19, 33)),
        MixedMatMul(transpose_a=True)(x(2, 21, 6), x(2, 21, 70)),
        MixedMatMul(transpose_b=True)(x(3, 5, 8)[:, :, 1:7], x(3, 20, 6)),
        MixedMatMul()(x(9000), w(9000, 5)),
    ]
    cases.check(outputs, "matmul_bf16")


def test_convolutions_sum_in_f32(cases):
    x, w = narrow(cases)
    padded = {"pads_before": (1, 1), "pads_after": (1, 0)}
    outputs = [
        MixedConvolution((2, 2), **padded)(x(2, 10, 9, 8), w(20, 10, 3, 3), cases.input(20)),
        MixedConvolution(groups=2, **padded)(x(1, 18, 5, 6), w(34, 9, 2, 3)),
        MixedConvolution()(x(1, 16, 11), w(70, 16, 1)),
    ]
    cases.check(outputs, "conv_bf16")


def test_attention_rounds_only_its_weights(cases):
    x, _ = narrow(cases)
    outputs = [
        MixedAttention(0.2)(x(2, 70, 16), x(2, 101, 16), x(2, 101, 21)),
        MixedAttention(0.2)(x(5, 6), x(6, 8).T, x(3, 8, 4), cases.input(5, 8)),
    ]
    cases.check(outputs, "attention_bf16", tolerance=3e-3)


@pytest.mark.parametrize(("tile", "tolerance"), [(2, 1e-2), (4, 2e-5)])
def test_winograd_keeps_outliers_in_their_windows(local_cases, tile, tolerance):
    images = local_cases.weights(1, 19, 9, 10, dtype=BF16)
    filters = wb.constant(local_cases.weights(40, 19, 3, 5, dtype=BF16))
    y = MixedConvolution(pads_before=(1, 2))(local_cases.given(images), filters, name="layer")
    executable = local_cases.compile([y])
    executable.choose_kernel("layer", "conv_winograd", tile=tile)
    local_cases.compare(executable, [images], tolerance)
    [clean] = executable(images)
    images[0, 3, 4, 4] = 1e30
    [spoilt] = executable(images)
    is_reached = np.zeros(clean.shape, bool)
    is_reached[:, :, 3:6, 2:7] = True
    assert np.abs(spoilt[is_reached]).min() > 1e20
    assert loss(spoilt[~is_reached], clean[~is_reached]) < tolerance


def residual_network():
    rng = np.random.default_rng(0)
    x = wb.parameter("x", "f32", ("batch", 3, 8, 8))

    def layer(y, features, taps):
        shape = features, y.shape[1], taps, taps
        filters = rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        return ops.convolution(y, filters, padding=taps // 2)

    y = ops.relu(layer(x, 32, 3))
    for _ in range(2):
        y = ops.relu(y + layer(ops.relu(layer(y, 16, 1)), 32, 3))
    return wb.Graph([x], [y]), rng.standard_normal((2, 3, 8, 8), np.float32)


def test_activations_are_rounded_once_as_they_are_stored(tmp_path):
    graph, x = residual_network()
    executable = wb.compile(graph, device=cpu_device(), precision="bf16", check=True, inputs=[x])
    [y] = executable(x)
    assert 1e-4 < loss(y, wb.compile(graph, "interpreter")(x)[0]) < 0.01
    nodes = [node for node in executable.trace.graph.order if node.op.label.count("Convolution")]
    assert [anchor_of(node)[0].label[:5] for node in nodes] == ["Convo", *["Mixed"] * 4]
    assert [node.type.dtype for node in nodes] == [*[DType.bf16] * 4, DType.f32]
    assert not any(kernel.candidate == "elementwise" for kernel in executable.kernels)

    wb.save(executable, tmp_path / "model.wbg")
    loaded = wb.load_executable(tmp_path / "model.wbg")
    assert loaded.backend.precision == "bf16"
    np.testing.assert_allclose(loaded(x)[0], y, atol=0.05)


def test_one_plan_serves_a_transformer_layer_at_any_length(local_cases):
    x, w = wb.parameter("x", "f32", ("batch", "length", 32)), local_cases.weights
    batch, length, _ = x.shape
    heads = (
        ops.reshape(x @ (w(32, 32) / 6), (batch, length, 2, 16)).transpose(0, 2, 1, 3)
        for _ in "qkv"
    )
    mixed = ops.reshape(ops.attention(*heads).transpose(0, 2, 1, 3), x.shape)
    graph = wb.Graph([x], [mixed @ (w(32, 32) / 6)])
    executable = wb.compile(graph, device=local_cases.device, precision="bf16", check=True)
    for shape in [(2, 37, 32), (3, 20, 32)]:
        data = w(*shape)
        assert 1e-4 < loss(executable(data)[0], wb.compile(graph, "interpreter")(data)[0]) < 0.02
    assert executable.plan_count == 1
    assert {kernel.candidate for kernel in executable.kernels[1:]} == {
        "matmul_bf16",
        "attention_bf16",
    }


def test_a_branch_is_rounded_in_steps_that_the_checker_accepts(local_cases):
    x, inner = local_cases.input(4, 32), wb.parameter("inner", "f32", (4, 32))
    bodies = (wb.Graph([inner], [inner @ local_cases.weights(32, 8)]) for _ in range(2))
    outputs = ops.If(*bodies)(local_cases.given(np.array(True)), x)
    graph, inputs = wb.Graph(local_cases.parameters, outputs), local_cases.arrays
    executable = wb.compile(graph, precision="bf16", check=True, inputs=inputs)
    expected = wb.compile(graph, "interpreter")(*inputs)
    assert 1e-4 < loss(executable(*inputs)[0], expected[0]) < 0.01


def test_positions_are_not_rounded():
    positions = wb.parameter("positions", "f32", (4, 1))
    graph = wb.Graph([positions], [positions @ np.float32([[1, 0.3]])])
    x = np.float32([[1001], [1002], [1003], [1004]])
    np.testing.assert_allclose(wb.compile(graph, precision="bf16")(x)[0], x * [1, 0.3], 1e-6)


def test_a_device_without_the_instruction_says_so(monkeypatch):
    monkeypatch.setattr(instructions, "processor_flags", list)
    with pytest.warns(UserWarning, match="emulated .* not known to have bf16 products"):
        wb.compile(residual_network()[0], device=cpu_device(), precision="bf16")


def test_an_unknown_precision_is_refused():
    with pytest.raises(InputError, match='"f32" or "bf16"'):
        wb.compile(residual_network()[0], precision="f16")


NATIVE_BUILD = """
import sys
import pyopencl as cl
from tests.cpu.conftest import cpu_device
from workbench.backends.opencl.driver.pyopencl_private import build_program, new_program

device = cpu_device("Intel").handle
program = new_program(cl.Context([device]), sys.stdin.read())
build_program(program, b"-w", device)
[binary] = program.get_info(cl.program_info.BINARIES)
open(sys.argv[1], "wb").write(binary[binary.rindex(b"\\x7fELF") :])
"""


def test_the_runtime_emits_the_instruction_without_spills(tmp_path):
    """Intel's runtime builds for a processor that has it, whichever this one is."""
    objdump = require(shutil.which("objdump"), "objdump")
    cases = Cases(replace(cpu_device("Intel"), vector_width=16))
    x, w = narrow(cases)
    [kernel] = cases.compile([MixedMatMul()(x(12, 256), w(256, 128))]).kernels
    subprocess.run(
        [sys.executable, "-c", NATIVE_BUILD, tmp_path / "kernel.o"],
        input=kernel.source.replace("#define NATIVE_BF16 0", "#define NATIVE_BF16 1").encode(),
        env=os.environ | {"CL_CONFIG_CPU_TARGET_ARCH": "sapphirerapids"},
        cwd=Path(__file__).parents[2],
        check=True,
    )
    listing = subprocess.check_output([objdump, "-d", tmp_path / "kernel.o"], text=True)
    [loop] = [block for block in re.split(r"\tj\w+ ", listing) if "vdpbf16ps" in block]
    loop = loop[loop.rindex("xor") :].partition("\n")[2]  # past the clearing of the sums
    assert loop.count("vdpbf16ps") == 24
    assert len(re.findall(r"\tv", loop)) == 24 + 4 + 6  # and a load of each operand, no more


def test_the_probe_expects_what_the_definition_gives():
    device, instruction = cpu_device(), instructions._INSTRUCTIONS["bf16"]
    probe = instructions.probe_source("bf16", 8)
    plain = probe._replace(source=probe.source.replace("NATIVE_BF16 1", "NATIVE_BF16 0"))
    words = instructions.run_probe(device, plain, instruction.words)
    assert (words[:8] == instruction.expected).all()
    assert words[:1].view(np.float32) == 1.5 * 2 - 3 * 0.25 + 1 + 2**-20
