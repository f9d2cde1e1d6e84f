"""On Intel's CPU runtime, the kernels of a plan run as a chain, in one launch."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import workbench as wb
from workbench import ops
from workbench.backends.opencl.driver import chain_source
from workbench.backends.opencl.driver.discovery import choose_device
from workbench.backends.opencl.execute import chains
from workbench.ir import RunError

LAYERS = 16
WEIGHTS = np.random.default_rng(1).standard_normal((LAYERS, 96, 96)).astype(np.float32) / 8


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """The names of the kernels that have been launched."""
    if not chains.runs_chains(choose_device()):
        pytest.skip("this device launches its kernels one by one")
    names, enqueue = [], cl.enqueue_nd_range_kernel

    def counting(queue, kernel, *sizes):
        names.append(kernel.function_name)
        return enqueue(queue, kernel, *sizes)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", counting)
    return names


def layers(**options):
    """Each layer mixes the rows of the one before, so none can start early."""
    x, divisor = wb.parameter("x", "f32", ("rows", 96)), wb.parameter("divisor", "i32", (96,))
    hidden = x
    for number, weights in enumerate(WEIGHTS):
        hidden = ops.tanh(ops.matmul(hidden, weights, name=f"layer{number}"))[::-1]
    return wb.compile(wb.Graph([x, divisor], [hidden, 12 // divisor]), **options)


def check(executable, rows):
    x = wanted = np.random.default_rng(rows).standard_normal((rows, 96), np.float32)
    for weights in WEIGHTS:
        wanted = np.tanh(wanted @ weights)[::-1]
    hidden, quotients = executable(x, np.full(96, 5, np.int32))
    np.testing.assert_allclose(hidden, wanted, atol=1e-4)
    assert quotients.tolist() == [2] * 96


@pytest.mark.parametrize("workers", [None, 1, 7])
def test_any_number_of_workers_and_any_length(launches, workers):
    device = choose_device()
    device = dataclasses.replace(device, compute_units=workers or device.compute_units)
    executable = layers(device=device)
    for rows in 300, 41, 300, *range(500, 530):
        launches.clear()
        check(executable, rows)
        assert launches == ["chain"]


def test_a_fault_names_its_node_and_leaves_the_chain_usable():
    executable = layers()
    with pytest.raises(RunError, match=r"Divide.*by zero"):
        executable(np.ones((50, 96), np.float32), np.zeros(96, np.int32))
    check(executable, 50)


def test_a_profile_times_each_kernel_inside_the_one_launch(launches):
    executable, inputs = layers(), (np.ones((50, 96), np.float32), np.ones(96, np.int32))
    events = [each for each in executable.run_timed(inputs) if each.kind == "kernel"]
    assert launches == ["chain"]
    assert [each.node for each in events] == [each.node.id for each in executable.kernels]
    assert all(each.duration > 0 for each in events)
    assert [each.start for each in events] == sorted(each.start for each in events)


def test_values_can_be_observed_kernel_by_kernel():
    executable, x, seen = layers(), np.ones((50, 96), np.float32), {}
    executable.run_observed([x, np.ones(96, np.int32)], seen.__setitem__)
    first = seen[executable.trace.graph.node("layer0").outputs[0]]
    np.testing.assert_allclose(first, np.tanh(x @ WEIGHTS[0]), atol=1e-5)


def test_an_edited_kernel_runs_alone_and_nothing_else_is_built(launches):
    executable = layers()
    check(executable, 50)
    programs, edited = executable.device.session.programs, executable.kernels[5]
    before = programs.built_count
    executable.replace_kernel(edited, source=f"{edited.source}// as good as new\n")
    launches.clear()
    check(executable, 50)
    assert launches == ["chain", edited.name, "chain"]
    assert programs.built_count == before + 1


def test_the_portable_target_launches_each_kernel(launches):
    executable = layers(target="portable")
    check(executable, 50)
    assert len(launches) == len(executable.kernels)


def test_executables_on_several_threads_share_the_cores():
    executables = [layers(), layers()]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, executables * 20, range(40, 80)))


def test_a_chain_that_does_not_build_gives_way_to_single_launches(launches, monkeypatch):
    monkeypatch.setattr(chain_source, "read_kernel_file", lambda path: "not OpenCL C")
    executable = layers()
    with pytest.warns(UserWarning, match="one by one"):
        check(executable, 50)
    assert len(launches) == len(executable.kernels)
