"""`workbench bench` from its command line, with real worker processes. No time is asserted."""

import importlib.util
import json

import numpy as np
import pytest

import workbench as wb
from tests.support import DATA, require
from workbench.cli.main import main


def layer():
    weights = np.arange(32, dtype=np.float32).reshape(4, 8) / 32
    return wb.parse("x: f32[batch, 4]\ny = Relu(MatMul(x, w))", w=weights)


def bench(capsys, *words):
    status = main(["bench", *map(str, words)])
    return status, capsys.readouterr().out


def field_names(record):
    """The keys of a JSON value, at every depth, taking the first item of a list for all."""
    if isinstance(record, list):
        return field_names(record[0]) if record else set()
    items = record.items() if isinstance(record, dict) else ()
    return {(key, *below) for key, value in items for below in {(), *field_names(value)}}


def test_a_folder_goes_on_past_a_bad_model_and_counts_it(tmp_path, capsys):
    folder = tmp_path / "models"
    (folder / "inner").mkdir(parents=True)
    wb.save(layer(), folder / "inner" / "layer.wbg")
    np.savez(folder / "inner" / "layer.inputs.npz", x=np.ones((3, 4), np.float32))
    (folder / "broken.onnx").write_text("<html>not found</html>")
    report = folder / "report.json"
    options = ("-b", "interpreter", "-i", 3, "-s", "--timing-detail", "--json", report)

    status, text = bench(capsys, folder, *options)

    assert status == 1
    assert "is an HTML or XML page" in text and "1 of 2 models FAILED: broken.onnx" in text
    assert "pool after reuse" in text and "MatMul(f32[3, 4], f32[4, 8])" in text
    broken, good = json.loads(report.read_text())["models"]
    assert "HTML" in broken["error"] and good["error"] is None
    assert good["inputs"] == {"x": "f32[3, 4]"}
    assert len(good["engines"]["workbench"]["latency"]["samples"]) == 3
    assert good["counters"]["flops"] == 2 * 3 * 4 * 8 + 3 * 8
    assert good["sizing"]["loaded"]["amounts"]["constants"] == {
        "values": 1,
        "bytes": 128,
        "unsized": 0,
    }
    # The report in the folder is not taken for a model the next time.
    assert len(json.loads(bench(capsys, folder, "-i", 0, "--json")[1])["models"]) == 2


def test_opencl_beside_onnx_runtime_gives_every_field_of_the_format(tmp_path, capsys):
    require(importlib.util.find_spec("onnxruntime"), "onnxruntime")
    wb.save(layer(), tmp_path / "layer.wbg")
    options = ("--vs", "onnxruntime", "-i", 5, "--rounds", 2, "--shape", "x=6x4", "--startup")

    status, text = bench(capsys, tmp_path / "layer.wbg", *options, "--json")

    record = json.loads(text)
    (model,) = record["models"]
    ours, peer = (model["engines"][name] for name in ("workbench", "onnxruntime"))
    assert status == 0 and model["agreements"][0]["ok"]
    assert len(ours["latency"]["samples"]) == len(peer["latency"]["samples"]) == 5
    assert model["ratio"] == ours["latency"]["median"] / peer["latency"]["median"]
    assert record["geometric_mean_ratio"] == pytest.approx(model["ratio"])
    assert 0 < ours["idle_memory"] < ours["peak_memory"]
    sample = json.loads((DATA / "bench" / "report_v1.json").read_text())
    fields = {path for path in field_names(sample) if "ops" not in path[:-1]}
    assert record["version"] == sample["version"] and fields <= field_names(record)


def test_outputs_that_differ_from_the_peers_fail_the_model(tmp_path, capsys):
    require(importlib.util.find_spec("onnxruntime"), "onnxruntime")
    options = ("-b", "interpreter", "-i", 1, "--vs", "onnxruntime")
    wb.save(wb.Graph([], [wb.ops.random_uniform((16,))]), tmp_path / "dice.onnx")
    status, text = bench(capsys, tmp_path / "dice.onnx", *options)
    assert status == 1 and "workbench and onnxruntime DIFFER" in text


def test_a_misspelt_input_is_named(tmp_path, capsys):
    wb.save(layer(), tmp_path / "layer.wbg")
    assert main(["bench", str(tmp_path / "layer.wbg"), "--shape", "xx=1x4", "-i", "0"]) == 1
    assert "--shape names 'xx', which is no input. Did you mean 'x'?" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--vs", "onxruntime"], "Did you mean 'onnxruntime'"),
        (["-b", "opencll"], "Did you mean 'opencl'"),
        (["-i", "-1"], "--iterations must be 0 or more"),
        (["--vs", "openvino", "--no-copy"], "--vs excludes --no-copy"),
        (["--json", "model.json"], "will not replace it"),
        (["--json", "nowhere/report.json"], "its folder does not exist"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, complaint, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.json").write_text("[]")
    assert main(["bench", "model.json", *options]) == 1
    assert complaint in capsys.readouterr().err
    assert (tmp_path / "model.json").read_text() == "[]"
