"""`workbench devices --check`."""

import getpass
import json
import os
import platform

import pytest

from tests.gpu.machines import device_for
from workbench.backends.opencl.codegen import source
from workbench.backends.opencl.driver import verdicts
from workbench.backends.opencl.kernels.families import TARGETS
from workbench.backends.opencl.tools.peaks import Peaks
from workbench.bench import device_check, kernel_cases
from workbench.bench.device_check import check_device
from workbench.bench.device_report import Finding, Report, anonymous
from workbench.cli.main import main
from workbench.ir import DType


def crashing(draw):
    os._exit(9)


def test_a_report_names_the_device_each_family_and_each_failure():
    findings = [
        Finding("gpu", "softmax", DType.f32, ("softmax_team",), 2e-7),
        Finding("gpu", "attention", DType.f16, ("attention_tiled",), 0.5, "the error is 0.5"),
    ]
    device, skipped = device_for("gpu"), {"intel-gpu": "it needs cl_intel_subgroups"}
    report = Report(device, findings, skipped, Peaks(2e12, 3e11, 1e12), 31.2)
    assert not report.passed
    for line in (
        device.name,
        "2,000 GFLOP/s in f32, 300.0 GB/s",
        "intel-gpu  skipped: it needs cl_intel_subgroups",
        "gpu        1 of 2 cases right, largest error 2e-07 in f32",
        "FAILED gpu, attention, f16 (attention_tiled): the error is 0.5",
        "Failed in 31 s.",
    ):
        assert line in str(report)


def test_a_case_is_checked_with_the_kernels_of_the_family():
    [finding] = device_check._Checker(0).run("gpu", [kernel_cases.softmax], 0)
    assert finding.kernels == ("softmax_team",) and finding.error < 1e-5 and not finding.failure


def test_a_case_that_runs_alone_is_the_one_that_ran_with_the_others():
    checker, kinds = device_check._Checker(0), [kernel_cases.softmax, kernel_cases.normalization]
    _, together = checker.run("gpu", kinds, 0)
    [alone] = checker.run("gpu", kinds, 0, first=1)
    assert alone.case == "normalization" and alone.error == together.error > 0


def test_the_file_has_each_candidates_verdict_and_time_and_the_log(monkeypatch, tmp_path):
    monkeypatch.setattr(verdicts, "_TRIED", ())
    monkeypatch.setattr(verdicts.CacheFile, "write", lambda *arguments: None)
    text_of, fault = source._text_of, f'#error in "{os.path.expanduser("~")}/my secrets/k.cl"\n'
    monkeypatch.setattr(source, "_text_of", lambda f: fault * ("gpu/softmax" in f) + text_of(f))
    findings = device_check._Checker(0).run("gpu", [kernel_cases.softmax], 0)
    report = Report(device_for("gpu"), findings, {}, Peaks(2e12, 3e11, 1e12), 3.0)
    report.save(tmp_path / "report.json")
    text = (tmp_path / "report.json").read_text()
    record = json.loads(text)
    found = {each["name"]: each for each in record["candidates"]}
    assert found["softmax_team"]["verdict"] == "failed" and not record["passed"]
    assert found["softmax"]["verdict"] == "right" and found["softmax"]["seconds"] > 0
    assert found["conv_tiled"]["verdict"] == "not run"
    assert record["device"]["driver"] == report.device.driver
    assert any('error: in "<folder>/k.cl"' in log for log in record["build_logs"])
    assert "secrets" not in text + str(report)


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("/home/ada/.cache/pocl/AB/program.cl:3:1: error", "<folder>/program.cl:3:1: error"),
        (r"C:\Users\Ada Lovelace\Temp\k.cl(3): error", "<folder>/k.cl(3): error"),
        (r"in \\server\share\k.cl", "in <folder>/k.cl"),
        ("Ada on engine.example ran ada_1.cl", "<user> on <host> ran <user>_1.cl"),
        ("x = a / b / adapt; // sum/n", "x = a / b / adapt; // sum/n"),
    ],
)
def test_a_log_loses_its_folders_and_names(monkeypatch, text, cleaned):
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(platform, "node", lambda: "engine.example")
    assert anonymous(text) == cleaned


def test_a_report_that_cannot_be_written_is_refused_before_the_check(tmp_path, capsys):
    assert main(["devices", "--check", "--report", str(tmp_path / "no" / "report.json")]) != 0
    assert "its folder does not exist" in capsys.readouterr().err


@pytest.mark.long
def test_a_crash_is_put_down_to_its_case(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    monkeypatch.setattr(device_check, "TARGETS", ("gpu",))
    report = check_device(device_for("gpu"), [kernel_cases.normalization, crashing])
    failed = [each for each in report.findings if each.failure]
    assert {each.case for each in failed} == {"crashing"} and "exit status 9" in failed[0].failure
    assert len(report.findings) == 4 and not report.passed


@pytest.mark.long
def test_the_command_passes_on_this_device(capsys, tmp_path):
    assert main(["devices", "--check", "--report", str(tmp_path / "report.json")]) == 0
    candidates = json.loads((tmp_path / "report.json").read_text())["candidates"]
    assert {each["verdict"] for each in candidates} == {"right", "not run"}
    count = 2 * len(device_check.KINDS)
    assert capsys.readouterr().out.count(f"{count} of {count} cases right") == len(TARGETS)
