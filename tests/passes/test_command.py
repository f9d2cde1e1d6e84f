import os
import subprocess
import sys

import numpy as np
import pytest

import workbench as wb
from tests.analysis.wrong_rules import small_bert
from tests.passes.support import ops_of, parse
from workbench import ops
from workbench.cli.main import main


@pytest.fixture
def model(tmp_path):
    wb.save(small_bert(layers=1), tmp_path / "in.onnx")
    return tmp_path / "in.onnx"


def optimize(*words):
    return main(["optimize", *map(str, words)])


def test_it_prints_a_table_and_saves(model, capsys):
    output = model.with_name("out.onnx")
    assert (
        optimize(model, "-o", output, "--check", "--shape", "ids=1x5", "--latency", "interpreter")
        == 0
    )
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split() == [
        "pass",
        "rewrites",
        "nodes",
        "constants",
        "time",
        "drift",
        "latency",
    ]
    verdict = lines.index("The saved file beside its source:") - 1
    assert lines[verdict].endswith("none is wrong.")
    assert lines[-1].startswith("  openvino: right")
    saved = wb.load(output)
    assert saved.output_types[0].shape == (1, 5, 32)
    assert (
        int(lines[verdict - 1].split()[2])
        == wb.optimize(wb.load(model, {"ids": (1, 5)})).graph.op_counts().total()
    )


def test_passes_are_chosen_by_name(model, capsys):
    output = model.with_name("out.wbg")
    assert optimize(model, "-o", output, "--passes", "fold_shapes,recognize_activations") == 0
    assert {"Gelu", "Softmax"} <= ops_of(wb.load(output)).keys()
    assert optimize(model, "--passes", "fuse_atention") == 1
    assert "Did you mean 'fuse_attention'?" in capsys.readouterr().err
    assert optimize("--list") == 0
    assert "quantize_int8" in capsys.readouterr().out


def test_a_wrong_rewrite_saves_the_reproducer_and_not_the_model(tmp_path, capsys):
    @wb.rule(ops.Relu.of("x"))
    def forget_relu(x):
        return x

    source, output, reproducer = (tmp_path / f"{name}.onnx" for name in ("in", "out", "bad"))
    wb.save(parse("x: f32[2]; y = Exp(Relu(x))"), source)
    np.savez(tmp_path / "inputs.npz", x=np.float32([1, -1]))
    options = ["--passes", "forget_relu", "--inputs", tmp_path / "inputs.npz"]
    assert optimize(source, "-o", output, "--reproducer", reproducer, *options) == 1
    assert "forget_relu" in capsys.readouterr().err
    assert not output.exists()
    assert ops_of(wb.load(reproducer)) == {"Relu": 1}


def test_a_lossy_pass_fails_beyond_max_error(tmp_path, capsys):
    source, output = tmp_path / "in.onnx", tmp_path / "out.onnx"
    wb.save(parse("x: f32[1, 2]; y = MatMul(x, w)", w=np.float32([[0], [1]])), source)
    np.savez(tmp_path / "inputs.npz", x=np.float32([[1000, 1]]))  # 1 is rounded to 0
    words = [source, "-o", output, "--passes", "quantize_int8", "--inputs", tmp_path / "inputs.npz"]
    assert optimize(*words) == 1
    assert "none is wrong" not in capsys.readouterr().out
    assert not output.exists()
    assert optimize(*words, "--max-error", 2) == 0
    assert output.exists()


def test_the_saved_file_is_the_same_in_every_process(model):
    for seed in "12":
        command = [
            sys.executable,
            "-m",
            "workbench",
            "optimize",
            model,
            "-o",
            model.with_stem(seed),
        ]
        subprocess.run(
            command, env={**os.environ, "PYTHONHASHSEED": seed}, check=True, capture_output=True
        )
    assert model.with_stem("1").read_bytes() == model.with_stem("2").read_bytes()
