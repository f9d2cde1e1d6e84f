"""Threads, shared caches, and memory over many calls and compiles."""

import gc
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import workbench as wb
from tests.robustness.test_interrupts import assert_runs, network

BACKENDS = ["interpreter", "opencl"]
_RUN_ONE_KERNEL = """
import workbench as wb
print(wb.compile(wb.parse("x: f32[3]\\ny = Add(x, x)"))([1, 2, 3])[0].tolist())
"""


@pytest.fixture
def restless_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(before)


@pytest.mark.parametrize("backend", [*BACKENDS, "hybrid"])
def test_threads_share_an_executable_that_is_new(backend, restless_threads):
    executable = wb.compile(network(), backend)

    def use(turn):
        assert_runs(executable, 1 + turn % 37)
        if turn % 10 == 0:
            assert executable.profile(np.ones((2, 8)), iterations=1).counters

    list(restless_threads.map(use, range(80)))


def test_threads_compile_one_graph_at_once(restless_threads):
    graph = network()
    list(restless_threads.map(lambda rows: assert_runs(wb.compile(graph), rows), range(1, 9)))


def growth(action, warm_up, count):
    """What `count` more turns add: resident bytes, Python's objects, and open files."""
    process, readings = psutil.Process(), []
    for turns in (warm_up, count):
        for turn in range(turns):
            action(turn)
        gc.collect()
        readings.append((process.memory_info().rss, len(gc.get_objects()), process.num_fds()))
    return np.subtract(readings[1], readings[0])


def in_new_process(measure, backend):
    """Where earlier tests' heap and threads cannot move the readings."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, backend).result()


def growth_over_calls(backend):
    executable = wb.compile(wb.parse("x: f32[n, 256]\ny = Softmax(Add(x, x))"), backend)
    inputs = [np.ones((rows, 256), np.float32) for rows in (4, 5, 6)]
    return growth(lambda turn: executable(inputs[turn % 3]), 300, 10_000)


@pytest.mark.parametrize("backend", BACKENDS)
def test_ten_thousand_calls_do_not_grow_memory(backend):
    resident, objects, files = in_new_process(growth_over_calls, backend)
    assert resident < 2 * 2**20 and objects < 200 and files <= 0  # an output is 4 kB or more


def growth_over_compiles(backend):
    def compile_and_call(turn):
        weights = np.full((256, 256), turn + 2, np.float32)
        graph = wb.parse("x: f32[2, 256]\ny = MatMul(x, Negative(w))", w=weights)
        assert wb.compile(graph, backend)(np.ones((2, 256)))[0][0, 0] == -256 * (turn + 2)
        gc.collect(1)

    return growth(compile_and_call, 20, 200)


@pytest.mark.parametrize("backend", BACKENDS)
def test_two_hundred_compiles_do_not_grow_memory(backend):
    resident, objects, files = in_new_process(growth_over_compiles, backend)
    assert resident < 16 * 2**20 and objects < 200 and files <= 0  # the weights alone are 50 MB


def run_with_cache(folder, count=1):
    """New processes, side by side, whose cache is `folder`."""
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    command = [sys.executable, "-c", _RUN_ONE_KERNEL]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, env=environment, **pipes) for _ in range(count)]
    assert [process.communicate() for process in processes] == [("[2.0, 4.0, 6.0]\n", "")] * count


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the cache")


@linux_only
def test_a_cache_that_is_shared_and_then_corrupt(tmp_path):
    run_with_cache(tmp_path, count=2)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files and not any(path.suffix == ".partial" for path in files)
    for path in files:
        path.write_bytes(path.read_bytes()[::-1])
    run_with_cache(tmp_path)


@linux_only
def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()  # unlike a folder's permissions, this stops the superuser too
    run_with_cache(tmp_path / "file" / "cache")
