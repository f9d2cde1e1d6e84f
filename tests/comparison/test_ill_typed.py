"""Models as careless converters write them can be drawn and diffed, with the fault marked."""

import copy

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.comparison.models import change_weight, convnet, node_named, perceptron
from workbench.cli.main import main
from workbench.ui import DiffView, GraphView


def in_f16(array):
    return array.astype(np.float16)


def with_attribute(model, node, name, value):
    node_named(model, node).attribute.append(onnx.helper.make_attribute(name, value))


@pytest.mark.parametrize(
    ("build", "name", "damage"),
    [
        (perceptron, "mm1", lambda model: change_weight(model, "mm1", 1, in_f16)),
        (perceptron, "mm1", lambda model: change_weight(model, "mm1", 1, lambda w: w[:9])),
        (perceptron, "bias2", lambda model: change_weight(model, "bias2", 1, lambda w: w[:9])),
        (convnet, "head", lambda model: [change_weight(model, "head", n, in_f16) for n in (1, 2)]),
        (convnet, "a1", lambda model: change_weight(model, "a1", 1, lambda w: w[:, :5])),
        (convnet, "a1", lambda model: with_attribute(model, "a1", "group", 3)),
    ],
)
def test_only_the_faulty_node_is_marked_and_differs(build, name, damage, tmp_path):
    sound = build()[0]
    damage(model := copy.deepcopy(sound))
    with pytest.raises(wb.WorkbenchError, match=f"{name}.* is invalid.*strict=False"):
        wb.load(model)
    graph = wb.load(model, strict=False)
    faulty = graph.node(name)
    marked = [box for box in GraphView(graph).scene["boxes"] if box["title"].startswith("!")]
    assert [box["node"] for box in marked] == [faulty.id]
    assert faulty.op.fault in marked[0]["tip"]
    changes = wb.diff(wb.load(sound), graph)
    assert [node.name for node in changes.added if node.op.family != "constant"] == [name]
    boxes = DiffView(changes).panels[1]["scene"]["boxes"]
    assert [box["node"] for box in boxes if box["title"].startswith("!")] == [faulty.id]
    with pytest.raises(wb.WorkbenchError, match=f"{name}.* is invalid"):
        wb.compile(graph, "interpreter")
    wb.save(graph, tmp_path / "kept.wbg")
    assert wb.load(tmp_path / "kept.wbg").node(name).op.fault == faulty.op.fault


def test_the_command_draws_and_diffs_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model := perceptron()[0], "sound.onnx")
    onnx.save(change_weight(model, "mm1", 1, in_f16), "bad.onnx")
    for words, status in (("-o a.svg", 0), ("-o a.dot", 0), ("--diff sound.onnx -o b.svg", 1)):
        assert main(["show", "bad.onnx", *words.split()]) == status
        assert "MatMul node 'mm1' is invalid" in capsys.readouterr().err
        assert (tmp_path / words.split()[-1]).read_text().count("! MatMul") == 1
    assert (
        main(["show", "bad.onnx", "--text"])
        == main(["show", "bad.onnx", "--diff", "bad.onnx"])
        == 0
    )
