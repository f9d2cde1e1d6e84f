import json
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.support import DATA
from workbench import ops
from workbench.backends.opencl.kernels.cpu.sliding import pool_channels
from workbench.backends.opencl.plan.candidates import CANDIDATES, Choice
from workbench.backends.opencl.tools import trial, tuning_cache
from workbench.cache import settings


@pytest.fixture
def cases(local_cases, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "cache_folder", lambda: tmp_path)
    return local_cases


def pooling(cases, batch=1):
    images = cases.given(cases.weights(1, 6, 6, 16), (batch, 6, 6, 16))
    return cases.compile([ops.max_pool(images.transpose(0, 3, 1, 2), 2)])


def chosen(executable):
    selection = executable.kernels[0].selection
    return selection.choice.name, dict(selection.choice.options), selection.chosen_by


def test_the_fastest_right_choice_wins_and_is_kept(cases, monkeypatch):
    def wrong(op, site):
        return pool_channels(ops.AvgPool(kernel=op.kernel, strides=op.strides), site)

    def seconds(self, bound):
        choice = bound.plan.kernels[0].selection.choice
        return 0.1 if choice.name == "wrong" else 0.5 if choice.options == {"pixels": 2} else 1.0

    right = CANDIDATES[ops.MaxPool]["pool_channels"]
    monkeypatch.setitem(CANDIDATES[ops.MaxPool], "wrong", replace(right, lower=wrong, priority=1))
    monkeypatch.setattr(trial.Trial, "seconds", seconds)
    executable = pooling(cases, "batch")
    with pytest.raises(wb.WorkbenchError, match="needs example inputs"):
        executable.tune()
    (outcome,) = executable.tune(*cases.arrays, progress=False)
    [(name, reason)] = outcome.rejected.items()
    assert name == "wrong" and reason.startswith("it gives wrong values")
    assert chosen(executable) == ("pool_channels", {"pixels": 2}, "tuning")

    again = wb.compile(cases.graph, device=cases.device, optimize=False)
    cases.compare(again, [cases.weights(3, 6, 6, 16)])
    assert chosen(again) == ("pool_channels", {"pixels": 2}, "tuning")
    other = wb.compile(cases.graph, device=replace(cases.device, driver="newer"), optimize=False)
    other(*cases.arrays)
    assert chosen(other) == ("pool_channels", {}, "priority")


@pytest.mark.parametrize(
    ("changes", "chosen_by"),
    [
        ({}, "tuning"),
        ({"version": 2}, "priority"),
        ({"source": "of other kernels"}, "priority"),
        ({"choices": [1]}, "priority"),
        (None, "priority"),
    ],
)
def test_a_stored_file_applies_unless_stale_or_damaged(cases, changes, chosen_by):
    stored = json.loads((DATA / "tuning_v1.json").read_text())
    text = json.dumps(stored | {"source": tuning_cache.source_hash()} | (changes or {}))
    path = tuning_cache.TuningCache(cases.device, "cpu").file.path
    path.parent.mkdir()
    path.write_text(text[:50] if changes is None else text)
    executable = pooling(cases)
    assert chosen(executable)[2] == chosen_by
    assert np.array_equal(
        executable(*cases.arrays)[0][0, :, 0, 0], cases.arrays[0][0, :2, :2].max((0, 1))
    )


def test_a_cache_that_cannot_be_written_still_holds_the_choices(cases, tmp_path):
    (tmp_path / "tuning").write_text("a file in place of the folder")
    executable = pooling(cases)
    executable.tune(progress=False)
    assert chosen(executable)[2] == "tuning"


@pytest.mark.parametrize("options", [{"pixels": 5}, {"gone": 1}])
def test_a_stored_option_that_no_longer_exists_is_passed_over(cases, options):
    executable = pooling(cases)
    problem = tuning_cache.problem_of(executable.kernels[0].selection.site)
    executable.backend.tuning.save({problem: Choice("pool_channels", options)})
    executable.replan()
    assert chosen(executable) == ("pool_channels", {}, "priority")
