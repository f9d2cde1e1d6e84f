"""A GPU's long launches run in slices, with the same results."""

import math
from unittest import mock

import numpy as np
import pyopencl as cl
import pytest

import workbench as wb
from tests.gpu.test_values import assert_right
from workbench import ops
from workbench.backends.opencl.execute import watchdog
from workbench.backends.opencl.kernels.gpu import occupancy
from workbench.bench import kernel_cases, matrix_cases
from workbench.bench.kernel_cases import Cases, Sampler


@pytest.fixture
def launches(monkeypatch):
    """Records each launch."""
    spy = mock.Mock(wraps=cl.enqueue_nd_range_kernel)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", spy)
    return spy


@pytest.fixture
def impatient(monkeypatch):
    """Every launch is too long, so that each work-group becomes a slice."""
    monkeypatch.setattr(watchdog, "OPERATIONS_AN_ITEM", 1)
    monkeypatch.setattr(watchdog, "_HOPELESS", math.inf)
    monkeypatch.setattr(occupancy, "items_to_fill", lambda device: 1)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    ("target", "kinds"),
    [
        ("intel-gpu", (kernel_cases.matrix_product, kernel_cases.softmax)),
        ("gpu", (kernel_cases.transposition, kernel_cases.attention)),
        pytest.param("intel-gpu", matrix_cases.KINDS, marks=pytest.mark.long),
        *(
            pytest.param(target, kernel_cases.KINDS, marks=pytest.mark.long)
            for target in ("intel-gpu", "gpu", "portable")
        ),
    ],
)
def test_kernels_give_the_same_results_group_by_group(launches, target, kinds):
    cases = Cases.draw(kinds, Sampler(0))
    executable = wb.compile(cases.graph, emulate="dg2", target=target, optimize=False)
    launches.reset_mock()
    assert_right(cases, executable)
    groups = [max(np.divide(kernel.work, kernel.group)) for kernel in executable.kernels]
    assert launches.call_count == sum(groups) > len(groups)


def test_only_a_call_with_much_work_is_cut(launches, monkeypatch):
    """A Gen9 GPU runs 2,688 work-items at a time, so a launch may now have 2.7e8 operations."""
    monkeypatch.setattr(watchdog, "OPERATIONS_AN_ITEM", 100_000)
    x, weights = wb.parameter("x", "f32", ("rows", 256)), np.full((256, 512), 0.5, np.float32)
    executable = wb.compile(wb.Graph([x], [x @ weights]), emulate="skl")
    for rows, slices in ((64, 1), (2500, 3)):
        column = np.arange(rows, dtype=np.float32)[:, None]
        array = np.tile(column, 256)
        np.testing.assert_array_equal(executable(array)[0], np.tile(column * 128, 512))
        launches.reset_mock()
        [event] = [each for each in executable.run_timed([array]) if each.kind == "kernel"]
        assert launches.call_count == slices and event.duration > 0


@pytest.mark.parametrize("side", [400, "side"])
def test_a_launch_that_cannot_be_cut_goes_to_the_host_or_is_warned_of(side):
    x, matrix = wb.parameter("x", "f32", (side, side)), np.eye(400, dtype=np.float32)[::-1]
    with pytest.warns(UserWarning, match="determinant.*watchdog"):
        executable = wb.compile(wb.Graph([x], [ops.Determinant()(x)]), emulate="dg2")
        assert executable(matrix)[0] == 1
    assert len(executable.host_nodes) == (side == 400)


def test_a_long_integer_sum_is_shared_out_when_the_batch_is_symbolic():
    x = wb.parameter("x", "i32", ("batch", 300_000))
    executable = wb.compile(wb.Graph([x], [ops.sum(x, 1)]), emulate="dg2")
    assert executable(np.full((1, 300_000), 3, np.int32))[0].tolist() == [900_000]
    assert executable.kernels[0].work[0] >= 1024


def test_a_softmax_too_long_for_one_work_item_runs_as_its_parts():
    x = wb.parameter("x", "f64", (1, 2_100_000))
    with pytest.warns(UserWarning, match="softmax.*watchdog"):
        executable = wb.compile(wb.Graph([x], [ops.softmax(x)]), emulate="pvc")
    np.testing.assert_allclose(executable(np.ones((1, 2_100_000)))[0], 1 / 2_100_000)
    assert executable.host_nodes == [] and len(executable.kernels) > 1
