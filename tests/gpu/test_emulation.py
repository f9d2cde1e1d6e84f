"""`emulate=`: the kernels that an Intel GPU would get, run on the device at hand."""

import json
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import workbench as wb
from tests.gpu.machines import device_for
from tests.support import require
from workbench import ops
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver import memory
from workbench.backends.opencl.driver.emulation import emulating
from workbench.backends.opencl.driver.programs import BuildError
from workbench.backends.opencl.intel_gpus import GPUS
from workbench.backends.opencl.tools.intel_compiler import find_ocloc
from workbench.ir import DeviceError, InputError
from workbench.profiling.export import WRITERS
from workbench.ui import Counters

MARK = "times are not that GPU's"


def layer(dtype="f32"):
    x = wb.parameter("x", dtype, (20, 48))
    return wb.Graph([x], [ops.softmax(x @ np.eye(48, dtype=x.type.dtype.numpy))])


@pytest.mark.parametrize(
    ("gpu", "lanes", "has_dp4a", "has_doubles"),
    [
        ("skl", None, False, True),
        ("tgllp", None, True, False),
        ("dg2", 8, True, False),
        ("pvc", 16, True, True),
    ],
)
def test_an_emulated_device_has_the_units_of_its_gpu(gpu, lanes, has_dp4a, has_doubles):
    device = emulating(gpu)
    assert (device.matrix_lanes, device.has_dp4a) == (lanes, has_dp4a)
    assert (device.default_target, device.has_doubles) == ("intel-gpu", has_doubles)
    assert ("CORRECTLY_ROUNDED" in device.build_options) == (gpu != "tgllp")


def test_a_real_device_is_asked_for_its_sub_group_sizes():
    device = emulating("dg2").real
    assert {8, 16, 32} <= set(device.sub_group_sizes)
    assert (device.matrix_lanes, device.has_dp4a) == (None, False)


def test_f64_runs_on_the_host_where_the_gpu_has_none(rng):
    x = rng.random((20, 48))
    executable = wb.compile(layer("f64"), emulate="dg2")
    np.testing.assert_allclose(executable(x)[0], np.exp(x) / np.exp(x).sum(1, keepdims=True))
    assert "no 64-bit floats" in executable.host_nodes[0].reason


def test_every_view_of_a_time_says_whose_it_is_not():
    graph = layer()
    profile = wb.compile(graph, emulate="dg2").profile(*wb.random_inputs(graph), iterations=2)
    assert all(MARK in write(profile) for write in WRITERS.values())
    assert json.loads(WRITERS[".json"](profile))["emulates"] == "dg2"
    assert "emulated" in Counters(profile).headline[0]["label"]


def test_an_emulated_gpu_is_not_tuned():
    with pytest.raises(InputError, match="cannot be tuned"):
        wb.compile(layer(), emulate="dg2").tune()


def test_a_saved_executable_emulates_the_same_gpu(tmp_path):
    wb.save(wb.compile(layer(), emulate="dg2"), tmp_path / "layer.wbg")
    assert wb.load_executable(tmp_path / "layer.wbg").device.emulates == "dg2"


def test_an_unknown_gpu_and_an_unfit_device_are_refused():
    with pytest.raises(InputError, match=".*".join(GPUS)):
        wb.compile(layer(), emulate="arc")
    small = replace(device_for("intel-gpu"), local_memory_bytes=65536, max_group_size=1024)
    with pytest.raises(DeviceError, match="128 KiB of local memory"):
        wb.compile(layer(), device=small, emulate="pvc")


@pytest.mark.parametrize("gpu", ["dg2", "tgllp"])
def test_no_buffer_is_rounded_past_the_devices_limit(gpu):
    """The limit is just past a power of two, where the pool's next size is furthest."""
    device = replace(emulating(gpu), max_buffer_bytes=(1 << 20) + 4)
    for size in (device.max_buffer_bytes, 1 << 20, 900_000):
        assert size <= memory.allocate(device, size).buffer.size <= device.max_buffer_bytes


def test_the_lab_builds_for_the_emulated_gpu_with_its_options():
    """Ponte Vecchio is asked for a correctly rounded division, which is a sequence of `madm`."""
    require(find_ocloc(), "ocloc")
    x, y = (wb.parameter(name, "f32", (64,)) for name in "xy")
    editor = wb.edit_kernel(wb.compile(wb.Graph([x, y], [x / y]), emulate="pvc"), 0)
    [own], [on_xe_lp] = editor.registers(), editor.registers(gpus="tgllp")
    assert own.gpu == "pvc" and own.instruction_count("madm") > 0
    assert on_xe_lp.instruction_count("madm") == 0 < on_xe_lp.instruction_count("math.inv")
    assert own.instruction_count() < len(own.listing.splitlines())


DIVISIONS = """
#define HALF(n) ((n) / 2)
#define LOOSE 41 * 2
#define RATIO(a, b) \\
    (a) / (b)
#if HALF(8) != 4
#error
#endif
kernel void divisions(global float *x) {
    float kept[12 / 3] = {x[0], x[1]};  // 41 / 41
    const int n = kept[1];
    x[0] = kept[0] / kept[1];
    x[1] = kept[0] / n;
    x[2] = RATIO(n, -(float)n);
    x[3] = ((float2)(kept[0]) / (float2)(4.1e+1f, 1.0f)).x;
    x[4] = (int)kept[0] / 2 + n / (n / 20) % 7;
    x[5] = 2 * kept[0] / LOOSE;
}"""


@pytest.mark.parametrize("gpu", ["tgllp", "dg2"])
def test_xe_lp_multiplies_by_the_inverse_where_floats_are_divided(gpu):
    session, x = emulating(gpu).session, np.full(6, 41, np.float32)
    [kernel] = session.programs.kernels([KernelSource(DIVISIONS, "divisions")])
    buffer = cl.Buffer(session.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x)
    kernel(session.queue, (1,), None, buffer)
    one = x[0] * (1 / x[0]) if gpu == "tgllp" else 1
    cl.enqueue_copy(session.queue, x, buffer)
    assert x.tolist() == [one, one, -one, one, 26, 4] and (one < 1) == (gpu == "tgllp")


def test_a_build_error_under_emulation_is_of_the_text_as_written():
    faulty = KernelSource("kernel void k(global float *x) {\n*x = *x / y; }", "k")
    with pytest.raises(BuildError, match="2:11: error") as caught:
        emulating("tgllp").session.programs.kernels([faulty])
    assert caught.value.kernel == faulty
