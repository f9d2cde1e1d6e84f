"""Files that released versions wrote. They must open for good, so never write them again."""

import json
import re
import struct
import zlib

import numpy as np
import onnx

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


def test_an_executable_of_wbg_version_2_runs_and_keeps_its_source_model(tmp_path):
    """The expected output is ONNX Runtime's, for the ONNX file that it was compiled from."""
    case = np.load(SAMPLES / "executable_v2.npz")
    executable = wb.load_executable(SAMPLES / "executable_v2.wbg")
    trace = executable.trace
    np.testing.assert_allclose(executable(case["x"], case["flip"])[0], case["y"], atol=1e-5)
    assert trace.verdicts.right == len(trace.steps) > 5
    assert {record.backend for record in trace.passes} == {None, "opencl"}
    [source] = trace.source.node("features").source_nodes
    assert (source.name, source.doc_string) == ("convolution", "the stem")
    wb.save(trace.source, tmp_path / "source.onnx")
    assert onnx.load(tmp_path / "source.onnx") == onnx.load(SAMPLES / "executable_v2.onnx")


def test_a_file_of_version_1_is_saved_again_as_version_2(tmp_path):
    old = wb.load_trace(SAMPLES / "executable_v1.wbg")
    wb.save(old, tmp_path / "new.wbg")
    new = wb.load_trace(tmp_path / "new.wbg")
    assert (tmp_path / "new.wbg").read_bytes()[8] == 2
    assert (list(map(repr, new.steps)), new.passes) == (list(map(repr, old.steps)), old.passes)
    assert not wb.diff(new.graph, old.graph)


def test_a_step_that_version_1_called_ok_but_skipped_is_not_checked(tmp_path):
    whole = (SAMPLES / "executable_v1.wbg").read_bytes()
    [size] = struct.unpack_from("<Q", whole, 16)
    header = whole[32 : 32 + size]
    check = re.search(rb'\["ok",true\].*?\["skipped",null\]', header)[0]
    header = header.replace(check, check.replace(b"null", b'"op"'), 1)
    checksum = struct.pack("<I", zlib.crc32(header))
    path = tmp_path / "skipped.wbg"
    path.write_bytes(whole[:12] + checksum + whole[16:32] + header + whole[32 + size :])
    verdicts = wb.load_trace(path).verdicts
    assert (verdicts.not_checked, verdicts.wrong, verdicts.ok) == (1, 0, False)


def test_a_record_of_copied_tutorials_of_version_1_is_understood(tmp_path):
    (tmp_path / lab.TOUR).write_bytes(b"")
    empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    (tmp_path / lab.RECORD).write_text(json.dumps({"version": 1, "sha256": {lab.TOUR: empty}}))
    assert json.loads(lab.copy_tutorials(tmp_path).read_bytes())["cells"]
