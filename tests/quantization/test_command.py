"""`workbench quantize`."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.quantization.models import convolutional, error_in_onnx_runtime, images
from tests.quantization.test_rounding import largest_pair_sum
from workbench.cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wb.save(convolutional(), "model.onnx")
    np.savez("samples.npz", x=np.concatenate([sample["x"] for sample in images(9)]))
    start = ["quantize", "model.onnx", "-o", "small.onnx", "--backend", "interpreter"]
    return lambda words: main([*start, *words.split()])


def test_it_saves_a_file_within_the_budget(command, tmp_path, capsys):
    assert command("--calibration samples.npz --max-error 0.02 --keep head --check") == 0
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("3 held-out", "1 f32", "onnxruntime: error", "openvino"))
    small = onnx.load("small.onnx")
    onnx.checker.check_model(small, full_check=True)
    assert 0 < error_in_onnx_runtime(small, convolutional(), images(9, seed=1), tmp_path) < 0.02


def test_it_saves_nothing_over_the_budget(command, tmp_path, capsys):
    assert command("--calibration samples.npz --max-error 1e-9") == 1
    assert "No model meets the budget" in capsys.readouterr().err
    assert not (tmp_path / "small.onnx").exists()


def test_samples_come_in_several_files_and_the_range_has_a_switch(command, capsys):
    np.savez("one.npz", **images(1)[0])
    np.savez("stacked.npz", x=np.stack([sample["x"] for sample in images(5)]))
    assert command("--calibration one.npz stacked.npz --no-reduce-range") == 0
    assert "2 held-out" in capsys.readouterr().out
    assert largest_pair_sum(wb.load("small.onnx")) > 2**15


def test_bad_samples_are_named(command, capsys):
    np.savez("other.npz", z=np.zeros(3))
    for words, complaint in [("", "--calibration"), ("--calibration other.npz", "no input 'z'")]:
        assert command(words) == 1
        assert complaint in capsys.readouterr().err
