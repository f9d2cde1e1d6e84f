"""The benchmark's parts, in this process."""

import math
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.bench import loops
from workbench.bench.agreement import compare_outputs
from workbench.bench.inputs import choose_inputs
from workbench.bench.results import EngineResult, ModelResult, PairAgreement, Report
from workbench.bench.settings import Settings
from workbench.bench.sizing import size_up
from workbench.ir import RunError
from workbench.numerics import Verdict
from workbench.profiling.memory import first_fit_plan
from workbench.runtime.worker import Worker, WorkerFailure, WorkerTimeout

TOKENS = wb.parse(
    """
    ids: i64[batch, length]
    mask: i64[batch, length]
    scales: f32[3]
    return Add(ids, mask), Relu(scales)
    """
)
GIVEN = {"ids": np.array([[5, 6, 7]]), "mask": np.array([[1, 1, 0]]), "scales": np.ones(3, "f4")}


def shapes_of(given, **options):
    feed, _ = choose_inputs(TOKENS, given, Settings(**options))
    return [array.shape for array in feed.values()]


@pytest.mark.parametrize("given", [GIVEN, None])
def test_a_shape_reaches_every_input_that_shares_its_symbols(given):
    assert shapes_of(given, shapes={"ids": (2, 5)}) == [(2, 5), (2, 5), (3,)]
    assert shapes_of(given, shapes={"ids": (2, 5)}, batch=8) == [(8, 5), (8, 5), (3,)]


def test_given_inputs_are_repeated_so_that_they_stay_valid():
    feed, notes = choose_inputs(TOKENS, GIVEN, Settings(shapes={"ids": (2, 4)}))
    assert feed["ids"].tolist() == [[5, 6, 7, 5]] * 2
    assert "repeated" in notes[0]


def test_guessed_extents_are_named():
    _, notes = choose_inputs(TOKENS, None, Settings(batch=4))
    assert "batch = 4, length = 16" in notes[0]


def test_iterations_are_shared_among_rounds():
    assert Settings(iterations=7, rounds=3, peers=("openvino",)).round_sizes == [2, 2, 3]
    assert Settings(iterations=2, rounds=5, peers=("openvino",)).round_sizes == [1, 1]
    assert Settings(iterations=7).round_sizes == [7]


def test_a_chain_needs_two_buffers_and_a_skip_a_third():
    chain = wb.parse("x: f32[100]\ny = Exp(Sin(Cos(Abs(Relu(x)))))")
    sizing = size_up(chain)
    assert sizing.amounts["temporaries"] == (4, 1600, 0) and sizing.pool == 800
    skip = wb.parse("x: f32[100]\na = Relu(x)\ny = Add(Sin(Cos(a)), a)")
    assert sorted(use[1:] for use in first_fit_plan(skip)) == [
        (0, 400, 0, 3),
        (400, 400, 1, 2),
        (800, 400, 2, 3),
    ]


def test_values_of_unknown_size_are_counted_apart():
    assert size_up(TOKENS).amounts["inputs"] == (3, 12, 2)


@pytest.mark.parametrize(
    ("ours", "theirs", "agree"),
    [
        ([1.0, 10.0], [1.00001, 10.0], True),
        ([1.0, 1.0, -3e38], [2.0, 1.0, -3e38], False),
        ([math.nan, math.inf, 1.0], [math.nan, math.inf, 1.0], True),
        ([math.nan], [1.0], False),
        ([1.0], [[1.0]], False),
        ([], [], False),
        ([0, 0], [0, 0], False),
        ([1, 2, -1e9], [1, 2.1, -1e9], False),
    ],
)
def test_agreement(ours, theirs, agree):
    outputs = {"ours": [np.array(ours, "f4")], "theirs": [np.array(theirs, "f8")]}
    assert compare_outputs(outputs, ["y"], 1e-3)[0].ok == agree


@pytest.mark.parametrize(
    ("token", "agree"), [(30_000, True), (30_001, False), (30_000 + 2**32, False)]
)
def test_integers_agree_only_exactly(token, agree):
    outputs = {"ours": [np.int32([30_000, 7])], "theirs": [np.int64([token, 7])]}
    assert compare_outputs(outputs, ["tokens"], 0.1)[0].ok == agree


def test_a_model_fails_if_any_peer_differs_or_could_not_run():
    differs, broken = timed_model(2, 1, 1), timed_model(2, 1)
    differs.agreements[1] = differs.agreements[1]._replace(verdict=Verdict.WRONG)
    broken.engines["openvino"] = EngineResult(error="it cannot read the model")
    report = Report(Settings(), [timed_model(2, 1), differs, broken])
    assert [model.failure for model in report.models] == [
        None,
        "the outputs differ from peer 1's",
        "openvino could not run it",
    ]
    assert report.ratios == [2, 2, 2]


def test_a_difference_names_its_output_and_its_engines():
    same, other = [np.ones(2), np.ones(2)], [np.ones(2), np.array([1.0, 2.0])]
    found = compare_outputs({"a": same, "b": same, "c": other}, ["first", "second"], 1e-3)
    assert [each.ok for each in found] == [True, False, False]
    assert (found[1].engines, found[1].output) == (("a", "c"), "second")


def timed_model(ours, *peers, agrees=True):
    engines = {f"peer {i}": EngineResult(samples=[peer]) for i, peer in enumerate(peers)}
    model = ModelResult("", "", engines={"workbench": EngineResult(samples=[ours]), **engines})
    verdict = Verdict.RIGHT if agrees else Verdict.WRONG
    model.agreements = [PairAgreement(("workbench", peer), 0, "", verdict, "") for peer in engines]
    return model


def test_the_mean_is_geometric_over_the_faster_peer_and_leaves_out_wrong_answers():
    models = [timed_model(8, 4, 2), timed_model(1, 1, 3), timed_model(1, 100, agrees=False)]
    report = Report(Settings(), models)
    assert report.geometric_mean == pytest.approx(2.0)
    assert report.failures == models[2:]


def counted_calls(executable, monkeypatch):
    calls, run = [], executable.run
    monkeypatch.setattr(
        executable, "run", lambda inputs: calls.append(inputs[0].copy()) or run(inputs)
    )
    return calls


@pytest.mark.parametrize(
    ("loop", "expected"),
    [(loops.time_without_copies, 5 + 2), (loops.time_double_buffered, 5 + 2 * 2)],
)
def test_loops_make_every_call_on_the_inputs(loop, expected, monkeypatch):
    executable = wb.compile(wb.parse("x: f32[n]\ny = Relu(x)"), "interpreter")
    calls = counted_calls(executable, monkeypatch)
    assert loop(executable, [np.array([1, -2], "f4")], iterations=5, warmup=2)
    assert [call.tolist() for call in calls] == [[1, -2]] * expected


def test_a_failure_in_one_thread_does_not_hang_the_other():
    executable = wb.compile(wb.parse("x: i32[1]\ny = Divide(x, x)"), "interpreter", optimize=False)
    with pytest.raises(RunError):
        loops.time_double_buffered(executable, [np.zeros(1, "i4")], iterations=6, warmup=0)


def test_a_worker_reports_errors_and_outlives_them_but_not_a_crash():
    with Worker() as worker:
        worker.create(Path, "no such file")
        with pytest.raises(WorkerFailure, match="FileNotFoundError"):
            worker.call("read_text")
        assert worker.call("exists") is False
        with pytest.raises(WorkerFailure, match="its process died: exit status 3"):
            worker.create(os._exit, 3)


def test_a_worker_that_hangs_is_ended():
    with Worker(seconds=0.5) as worker, pytest.raises(WorkerTimeout, match="after 0.5 s"):
        worker.create(threading.Event)
        worker.call("wait")
