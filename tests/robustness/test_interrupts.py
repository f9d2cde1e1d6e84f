"""After an interrupt at any point of a pass, a compile, a run or a save, everything still works."""

import gc
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from workbench import ops

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

_PACKAGE = os.path.dirname(wb.__file__)
WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (8, 8)).astype(np.float32)


def network():
    x = wb.parameter("x", "f32", ("n", 8))
    hidden = ops.relu(x.T.T @ (wb.constant(WEIGHTS) * 2) + 0)
    [total] = ops.loop(lambda turn, go, y: [go, y + y], wb.constant(2), [hidden @ WEIGHTS])
    return wb.Graph([x], [total])


def assert_runs(executable, rows=3):
    x = np.random.default_rng(rows).uniform(-1, 1, (rows, 8)).astype(np.float32)
    expected = 4 * np.maximum(x @ (2 * WEIGHTS), 0) @ WEIGHTS
    np.testing.assert_allclose(executable(x)[0], expected, atol=1e-4)


def interrupted(action, at):
    """Interrupt as our code's call number `at` begins, which is where Python takes signals.

    Gives the count of calls made.
    """
    calls = itertools.count()

    def watch(frame, event, argument):
        if frame.f_code.co_filename.startswith(_PACKAGE) and next(calls) == at:
            raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(before)
    return next(calls)


@pytest.fixture(params=[12, pytest.param(300, marks=pytest.mark.long)])
def interrupting(request):
    """Runs an action again and again, interrupted at points spread over it; yields after each."""

    def run(action):
        action()  # imports and builds are over after this
        count = interrupted(action, None)
        for at in range(1, count, max(1, count // request.param)):
            interrupted(action, at)
            yield

    yield run
    gc.collect()


def test_a_pass(interrupting):
    graph = network()
    source, wanted = wb.to_text(graph), wb.to_text(wb.optimize(graph).graph)
    for _ in interrupting(lambda: wb.optimize(graph, check=True)):
        assert wb.to_text(graph) == source
        assert wb.to_text(wb.optimize(graph).graph) == wanted


def test_scrubbing_a_trace(interrupting):
    trace = wb.optimize(network())
    positions = [len(trace.steps), 1, 0, 2]
    wanted = [wb.to_text(trace.graph_at(k)) for k in positions]
    for _ in interrupting(lambda: [trace.graph_at(k) for k in positions]):
        assert [wb.to_text(trace.graph_at(k)) for k in positions] == wanted


def test_a_compile(interrupting):
    graph, backend = network(), wb.create_backend("opencl")
    for _ in interrupting(lambda: assert_runs(wb.compile(graph, backend))):
        assert_runs(wb.compile(graph, backend))


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
@pytest.mark.parametrize("new_shapes", [False, True])
def test_a_run(backend, new_shapes, interrupting):
    executable, rows = wb.compile(network(), backend), [0]

    def run():
        rows[0] = rows[0] % 40 + 1 if new_shapes else 3  # more shapes than plans are kept
        assert_runs(executable, rows[0])

    with ThreadPoolExecutor(1) as other_thread:  # which a lock that was left held would stop
        for _ in interrupting(run):
            other_thread.submit(assert_runs, executable, rows[0]).result(timeout=120)


def test_a_profile(interrupting):
    executable, x = wb.compile(network()), np.ones((3, 8), np.float32)
    wanted = len(executable.profile(x, iterations=1).counters)
    for _ in interrupting(lambda: executable.profile(x, iterations=1, warmup=0)):
        assert_runs(executable)
        assert len(executable.profile(x, iterations=1).counters) == wanted


@pytest.mark.parametrize("ending", [".onnx", ".json", ".wbg"])
def test_a_save(ending, interrupting, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    graph, path = wb.parse("x: f32[2, 8]\ny = MatMul(x, w)", w=WEIGHTS), tmp_path / f"model{ending}"
    wb.save(graph, path)
    whole = path.read_bytes()
    for _ in interrupting(lambda: wb.save(graph, path)):
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [whole]
