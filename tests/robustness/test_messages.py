"""A fault in the user's model or arguments gives one message that names its cause."""

import dataclasses
import re
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests.opencl.checking import device_as
from tests.robustness.bad_models import BAD_FILES, SMALL
from workbench.cli.main import main

LOOKUP = wb.parse("i: i64[2]\nlookup = Gather(f32([1, 2, 3]), i)")
COMMAND = [sys.executable, "-c", "import sys, workbench.cli.main as m; sys.exit(m.main())"]


@pytest.fixture
def complaint(capfd):
    """What a command that must fail prints."""

    def run(*words):
        assert main([str(word) for word in words]) not in (0, None)
        output, errors = capfd.readouterr()
        assert "Traceback" not in output + errors
        [line] = errors.splitlines()
        return line

    return run


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(fault, tmp_path, complaint):
    write, cause = BAD_FILES[fault]
    write(path := tmp_path / "model.bin")
    with pytest.raises(wb.WorkbenchError, match=f"model.bin.*{cause}") as raised:
        wb.load(path)
    for command in ("show", "optimize", *["bench"] * (fault == "empty")):  # it starts a process
        assert complaint(command, path) == f"workbench: {raised.value}"


@pytest.mark.parametrize("ending", [".onnx", ".json", ".wbg"])
@pytest.mark.parametrize("command", ["show", "optimize"])
def test_a_misspelt_input_gets_a_suggestion(command, ending, tmp_path, complaint):
    wb.save(wb.parse("pixels: f32[1, 2]\ny = Exp(pixels)"), path := tmp_path / f"model{ending}")
    assert re.search(
        "'pixel'.*Did you mean 'pixels'", complaint(command, path, "--shape=pixel=1x2")
    )


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_an_index_out_of_range_names_its_node_and_does_no_harm(backend):
    executable = wb.compile(LOOKUP, backend)
    for index in (3, -4, 2**40):
        with pytest.raises(wb.WorkbenchError, match="lookup.*out of (range|bounds)"):
            executable([0, index])
    np.testing.assert_array_equal(executable([2, -3])[0], [3, 1])


@pytest.mark.parametrize("words", [["optimize", "--check"], ["bench"]])
def test_the_commands_report_an_index_out_of_range(words, tmp_path, complaint):
    wb.save(LOOKUP, tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", i=[0, 7])
    line = complaint(*words, tmp_path / "model.onnx", "--inputs", tmp_path / "inputs.npz")
    assert re.search("lookup.*out of (range|bounds)", line)


def test_a_plan_larger_than_the_device_leaves_the_executable_usable():
    small = dataclasses.replace(device_as("gpu"), memory_bytes=2**20)
    executable = wb.compile(SMALL, device=small)
    with pytest.raises(wb.WorkbenchError, match=r"needs .*MiB.* 1\.0 MiB"):
        executable(np.zeros((2**18, 2), np.float32))
    np.testing.assert_allclose(executable([[0, 0]])[0], [[1, 1]])


def test_the_command_reports_a_plan_larger_than_the_device(tmp_path, complaint):
    outer = wb.parse("x: f32[1000000, 1]\ny = Add(x, Transpose(x, perm=[1, 0]))")
    wb.save(outer, tmp_path / "model.onnx")
    assert re.search("'y' needs a buffer of .*MiB", complaint("bench", tmp_path / "model.onnx"))


def test_a_real_process_prints_one_line_and_fails(tmp_path):
    (path := tmp_path / "model.onnx").touch()
    done = subprocess.run([*COMMAND, "show", path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", f"workbench: {path} is empty.\n")


def test_output_that_nobody_reads_is_no_error_to_print(tmp_path):
    wb.save(SMALL, path := tmp_path / "model.wbg")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "show", "--text", path], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
