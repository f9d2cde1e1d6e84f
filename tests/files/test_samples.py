"""Files that released versions wrote. They must open for good, so never write them again."""

import json

import numpy as np

import workbench as wb
from tests.support import DATA
from workbench.cli import lab

SAMPLES = DATA / "formats"


def test_an_executable_of_wbg_version_1_runs_and_keeps_its_history():
    """The expected output is ONNX Runtime's, for the source graph."""
    case = np.load(SAMPLES / "executable_v1.npz")
    executable = wb.load_executable(SAMPLES / "executable_v1.wbg")
    trace = executable.trace
    for runnable in (executable, wb.compile(trace.source, "interpreter", optimize=False)):
        np.testing.assert_allclose(runnable(case["x"], case["rows"])[0], case["y"], atol=1e-5)
    assert {"fold_into_weights", "fuse", "place"} <= {step.pass_name for step in trace.steps}
    assert all(step.check.ok for step in trace.steps)
    assert any({"convolution", "norm"} <= set(kernel.origins) for kernel in executable.kernels)


def test_a_record_of_copied_tutorials_of_version_1_is_understood(tmp_path):
    (tmp_path / lab.TOUR).write_bytes(b"")
    empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    (tmp_path / lab.RECORD).write_text(json.dumps({"version": 1, "sha256": {lab.TOUR: empty}}))
    assert json.loads(lab.copy_tutorials(tmp_path).read_bytes())["cells"]
