import json

import numpy as np
import onnx
import pytest

from tests.comparison import tampering
from tests.comparison.models import change_weight, perceptron
from workbench.cli.main import main


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, feed = perceptron()
    onnx.save(model, "before.onnx")
    onnx.save(change_weight(model, "mm2", 1, lambda w: w * np.float32(1.01)), "after.onnx")
    np.savez("inputs.npz", **feed)
    return feed


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        ("compare before.onnx before.onnx", 0, "All 12 tensors agree"),
        ("compare after.onnx before.onnx --inputs inputs.npz", 1, "MatMul node 'mm2'"),
        ("compare after.onnx before.onnx --tolerance 0.2", 0, "is right"),
        ("compare after.onnx before.onnx --tolerance 0.001", 1, "mm2"),
        ("compare after.onnx", 0, "agree with the interpreter"),
        ("compare after.onnx missing.onnx", 2, "missing.onnx"),
        ("compare after.onnx before.onnx --tolerance nan", 2, "from 0 up"),
        ("compare after.onnx before.onnx --json no/such.json", 2, "folder does not exist"),
        ("compare after.onnx inputs.npz", 2, "need the `inputs`"),
        ("show before.onnx --diff before.onnx", 0, ""),
        ("show before.onnx --diff after.onnx", 1, "changed"),
        ("show before.onnx --diff after.onnx -o diff.svg", 1, ""),
        ("show before.onnx --diff missing.onnx", 2, "missing.onnx"),
    ],
)
def test_exit_statuses(words, status, text, files, capsys):
    assert main(words.split()) == status
    assert text in "".join(capsys.readouterr())


def test_json_and_a_reproducer_that_fails_again(files, capsys, tmp_path):
    (tmp_path / "bug/test_data_set_0").mkdir(parents=True)
    (tmp_path / "bug/test_data_set_0/input_1.pb").write_text("of an earlier reproducer")
    assert main(["compare", "after.onnx", "before.onnx", "--json", "--save", "bug"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert (found["ok"], found["wrong"], found["first_bad"]["node"]) == (False, 1, "mm2")
    assert [row["node"] for row in found["tensors"] if row["error"]] == ["mm2"]
    for name in ("model", "reference"):
        onnx.checker.check_model(f"bug/{name}.onnx", full_check=True)
    assert main(["compare", "bug"]) == 1
    assert main(["compare", "bug/reference.onnx", "bug"]) == 0


def test_against_recorded_outputs(files, onnxruntime, capsys):
    model = onnx.load("before.onnx")
    model.graph.output.add(name="bias2_out")
    last, inner = tampering.run(model, files)
    np.savez("outputs.npz", last)
    np.savez("inner.npz", act3_out=last, bias2_out=inner)
    assert main(["compare", "before.onnx", "outputs.npz", "--inputs", "inputs.npz"]) == 0
    assert main(["compare", "after.onnx", "outputs.npz", "--inputs", "inputs.npz"]) == 1
    main(["compare", "after.onnx", "inner.npz", "--inputs", "inputs.npz", "--json", "out.json"])
    with open("out.json") as file:
        rows = json.load(file)["tensors"]
    assert [(row["node"], row["verdict"]) for row in rows] == [
        ("bias2", "wrong"),
        ("act3", "right"),
    ]
    np.savez("partial.npz", bias2_out=inner)
    assert main(["compare", "before.onnx", "partial.npz", "--inputs", "inputs.npz"]) == 3
