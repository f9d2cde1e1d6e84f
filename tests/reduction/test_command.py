import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

from tests.reduction.models import chain_model, model_of
from workbench.cli.main import main

# It looks at the file's bytes, which spares each try the import of onnx.
HAS_SIN = "import sys; sys.exit(3 if b'Sin' in open(sys.argv[-1], 'rb').read() else 0)"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(chain_model("Neg", "Abs", "Sqrt", "Sin", "Cos", "Neg", "Abs", "Exp"), "m.onnx")
    return "m.onnx"


def saved_ops(folder="reduced"):
    return [node.op_type for node in onnx.load(f"{folder}/model.onnx").graph.node]


def test_the_command_that_showed_the_fault_can_be_pasted(model, capsys):
    script = "import sys; assert sys.argv[1] == '--onnx=' + sys.argv[-1];" + HAS_SIN
    command = [sys.executable, "-c", script, f"--onnx={model}", "-o", "--", model]
    assert main(["reduce", model, "--", *command]) == 0
    assert saved_ops() == ["Sin"]
    assert "Reduced 8 nodes to 1" in (out := capsys.readouterr().out) and "status 3" in out


def test_a_command_gets_the_inputs_and_can_fail_by_its_output(model):
    script = (
        "import sys, os, zipfile; model, inputs, folder = sys.argv[1:];"
        "assert os.path.exists(folder + '/test_data_set_0/input_0.pb');"
        "print(zipfile.ZipFile(inputs).namelist(), b'Cos' in open(model, 'rb').read())"
    )
    command = [sys.executable, "-c", script, "{model}", "{inputs}", "{folder}"]
    assert main(["reduce", model, "-o", "a/b", "--match", r"npy'\] True", "--", *command]) == 0
    assert saved_ops("a/b") == ["Cos"]


def test_a_ready_made_test(model):
    onnx.save(chain_model("Abs", "Neg", "Log", "Exp"), model)
    np.savez("x.npz", t0=np.ones((2, 8), np.float32))
    assert main(["reduce", model, "--inputs", "x.npz", "--nan"]) == 0
    assert saved_ops() == ["Log"]


def test_an_ill_typed_model_comes_down_to_its_faulty_node(model):
    nodes = "a = Neg(x)  half = Cast<to = 10>(a)  mixed = Add(half, x)  y = Sin(mixed)"
    onnx.save(model_of(f"m (float[4] x) => (float[4] y) {{ {nodes} }}"), model)
    assert main(["reduce", model, "--refuses", "onnxruntime"]) == 0
    assert saved_ops() == ["Add"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Give one test"),
        (["--nan", "--", "true"], "Give one test"),
        (["--", "no-such-program"], "no program 'no-such-program'"),
        (["--match", "(", "--", sys.executable], "regular expression"),
        (["-o", "m.onnx", "--nan"], "not a folder"),
        (["--", sys.executable, "-c", "pass"], "does not fail to begin with"),
        (["--", sys.executable, "-c", "import misspelt"], "only copies its input"),
    ],
)
def test_a_mistake_is_named(model, tmp_path, capsys, words, message):
    assert main(["reduce", model, *words]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "reduced").exists()


def test_the_result_never_replaces_its_source(model, tmp_path, capsys):
    (tmp_path / model).rename("model.onnx")
    assert main(["reduce", "model.onnx", "-o", ".", "--nan"]) == 1
    assert "would replace model.onnx" in capsys.readouterr().err


def test_an_interrupt_saves_the_best_so_far(model, tmp_path):
    hang = "import sys, time; data = open(sys.argv[1], 'rb').read()\n"
    hang += "if b'Neg' in data and b'Sin' not in data: open('hanging', 'w'); time.sleep(600)\n"
    command = ["--timeout", "600", "--", sys.executable, "-c", hang + HAS_SIN]
    with subprocess.Popen(
        [sys.executable, "-m", "workbench", "reduce", model, *command]
    ) as process:
        while process.poll() is None and not (tmp_path / "hanging").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130 and saved_ops() == ["Neg", "Abs", "Sqrt", "Sin"]
