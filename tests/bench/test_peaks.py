import json

import numpy as np
import pyopencl as cl
import pytest

from workbench.backends.opencl.codegen.source import KernelSource, read_kernel_file
from workbench.backends.opencl.driver.discovery import choose_device
from workbench.backends.opencl.tools import peaks
from workbench.cache import settings


def launch(name, header, values, items, repeats):
    session = choose_device().session
    source = KernelSource(header + read_kernel_file(f"common/{name}.cl"), name)
    [kernel] = session.programs.kernels([source])
    totals = np.zeros(items, np.float32)
    flags = cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(session.context, flags, hostbuf=array) for array in (values, totals)]
    kernel(session.queue, (items,), None, *buffers, np.int32(repeats))
    cl.enqueue_copy(session.queue, totals, buffers[1])
    return totals


def test_the_arithmetic_kernel_does_the_work_that_it_is_credited_with():
    header = "#define VECTOR float\n#define MULTIPLY_ADD(a, b, c) ((a) + 1.0f)\n"
    totals = launch("peak_arithmetic", header, np.zeros(2, np.float32), 2, repeats=100)
    assert totals.tolist() == [sum(range(peaks._CHAINS)) + 100 * peaks._CHAINS] * 2


@pytest.mark.parametrize("strides", [(12, 1), (1, 2)], ids=["cpu", "gpu"])
def test_the_bandwidth_kernel_reads_every_element_once_a_repeat(strides):
    header = "#define VECTOR float\n#define STEPS 3\n"
    header += "#define ITEM_STRIDE {}\n#define STEP_STRIDE {}\n".format(*strides)
    values = np.arange(2 * 3 * peaks._STREAMS, dtype=np.float32) ** 2
    assert launch("peak_bandwidth", header, values, 2, repeats=5).sum() == 5 * values.sum()


def test_the_best_is_kept_and_a_damaged_file_is_measured_again(tmp_path, monkeypatch):
    device = choose_device()
    found = iter([peaks.Peaks(10, 2, 5), peaks.Peaks(8, 3, 5), peaks.Peaks(1, 1, 1)])
    monkeypatch.setattr(settings, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(peaks, "measure_peaks", lambda device: next(found))

    assert peaks.device_peaks(device) == peaks.device_peaks(device) == (10, 2, 5)
    assert peaks.device_peaks(device, again=True) == (10, 3, 5)
    (stored,) = (tmp_path / "peaks").iterdir()
    sample = {"version": 1, "flops": 10, "bandwidth": 3, "cache_bandwidth": 5}
    assert json.loads(stored.read_text()) == sample
    stored.write_text('{"version": 1, "flops": ')
    assert peaks.device_peaks(device) == (1, 1, 1)
