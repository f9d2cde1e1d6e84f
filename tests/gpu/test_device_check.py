"""`workbench devices --check`."""

import os

import pytest

from tests.gpu.machines import device_for
from workbench.backends.opencl.kernels.families import TARGETS
from workbench.backends.opencl.tools.peaks import Peaks
from workbench.bench import device_check, kernel_cases
from workbench.bench.device_check import Finding, Report, check_device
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


@pytest.mark.long
def test_a_crash_is_put_down_to_its_case(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.getcwd())
    monkeypatch.setattr(device_check, "TARGETS", ("gpu",))
    report = check_device(device_for("gpu"), [kernel_cases.softmax, crashing])
    failed = [each for each in report.findings if each.failure]
    assert {each.case for each in failed} == {"crashing"} and "exit status 9" in failed[0].failure
    assert len(report.findings) == 4 and not report.passed


@pytest.mark.long
def test_the_command_passes_on_this_device(capsys):
    assert main(["devices", "--check"]) == 0
    count = 2 * len(kernel_cases.KINDS)
    assert capsys.readouterr().out.count(f"{count} of {count} cases right") == len(TARGETS)
