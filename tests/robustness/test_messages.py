"""A fault in the user's model or arguments gives one message that names its cause."""

import dataclasses
import io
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


@pytest.mark.parametrize(
    ("written", "shape"),
    [
        ("Nx3xHxW", "N, 3, H, W"),
        ("1X3X8X8", "1, 3, 8, 8"),
        ("batchx3x8xmax_width", "batch, 3, 8, max_width"),
        ("[1, 3, max_x, 8]", "1, 3, max_x, 8"),
        ("-1x3x?x8", "'?0.0', 3, '?0.1', 8"),
    ],
)
def test_the_ways_to_write_a_shape(written, shape, tmp_path, capsys):
    wb.save(wb.parse("x: f32[n, 3, h, w]\ny = Exp(x)"), path := tmp_path / "model.onnx")
    assert main(["show", str(path), f"--shape=x={written}"]) == 0
    assert f"x: f32[{shape}]" in capsys.readouterr().out


def test_shapes_without_names_and_an_address_for_a_path(tmp_path):
    wb.save(SMALL, path := tmp_path / "model.onnx")
    with pytest.raises(wb.WorkbenchError, match="`shapes` maps inputs' names"):
        wb.load(path, shapes=(1, 2))
    with pytest.raises(wb.WorkbenchError, match="is an address; download"):
        wb.load("https://example.invalid/model.onnx")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-o", "out.txt"], "ending must be"),
        (["-o", "absent/out.onnx"], "folder does not exist"),
        (["--opset", "18"], "for an .onnx file"),
        (["--inputs", "one.npy"], "not a whole .npz"),
        (["--inputs", "damaged.npz"], "it is damaged"),
    ],
)
def test_bad_options_are_refused_before_any_work(words, cause, tmp_path, monkeypatch, complaint):
    monkeypatch.chdir(tmp_path)
    np.save("one.npy", [1])
    np.savez_compressed("damaged.npz", x=np.arange(1000))
    whole = (tmp_path / "damaged.npz").read_bytes()
    (tmp_path / "damaged.npz").write_bytes(whole[:60] + b"\xff" * 20 + whole[80:])
    assert cause in complaint("optimize", "never_opened.onnx", *words)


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


def test_names_that_the_terminal_cannot_encode_are_escaped(tmp_path, monkeypatch):
    wb.save(wb.parse("画像: f32[2]\ny = Exp(画像)"), path := tmp_path / "model.wbg")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["show", str(path)]) == 0
    assert rb"\u753b\u50cf: f32[2]" in sys.stdout.buffer.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_output_to_a_full_disk_gives_one_line(tmp_path):
    wb.save(SMALL, path := tmp_path / "model.wbg")
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "show", path], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)


def test_output_that_nobody_reads_is_no_error_to_print(tmp_path):
    wb.save(SMALL, path := tmp_path / "model.wbg")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "show", "--text", path], **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
