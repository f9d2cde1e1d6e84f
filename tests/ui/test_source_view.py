import json

import numpy as np
import pytest

import workbench as wb
from tests.ir.test_locations import LINES, exported
from workbench.ui import Inspector, SourceView

SECRET = "token = 'not in the model'"
X = np.ones((4, 8), np.float32)


def write_source(path, lines=LINES):
    path.write_text("\n".join(lines.get(number, SECRET) for number in range(1, 50)))
    return str(path)


def shown(view):
    return {row["line"]: row["code"] for row in view.listing["rows"]}


def test_a_file_that_matches_is_shown_whole(tmp_path):
    view = SourceView(wb.load(exported(write_source(tmp_path / "model.py"))))
    assert len(shown(view)) == 49 and shown(view)[42] == LINES[42]


@pytest.mark.parametrize("case", ["missing", "edited", "not .py", "not Python", "link", "no code"])
def test_any_other_file_gives_only_the_stored_lines(tmp_path, case):
    path, stored = tmp_path / ("model.txt" if case == "not .py" else "model.py"), LINES
    if case == "link":
        path.symlink_to(write_source(tmp_path / "keys"))
    elif case != "missing":
        changes = {"edited": {41: "pass"}, "not Python": {1: "-----BEGIN KEY-----"}}
        stored = dict.fromkeys(LINES, "") if case == "no code" else LINES
        write_source(path, stored | changes.get(case, {}))
    view = SourceView(wb.load(exported(str(path), stored)))
    assert shown(view) == stored and view.listing["is_stored"]
    assert "token" not in json.dumps(view.get_state(), default=str)


def test_lines_share_out_the_kernels_time():
    profile = wb.compile(wb.load(exported())).profile(X)
    lines = {line.location.line: line for line in SourceView(profile).lines}
    total = sum(x.time.median for x in profile.counters if x.kind == "kernel")
    assert lines[41].seconds > lines[42].seconds > lines[12].seconds == 0
    assert lines[41].seconds + lines[42].seconds == pytest.approx(total)
    assert lines[12].total_seconds == pytest.approx(total)


def test_a_line_and_its_kernel_are_one_selection():
    explorer = wb.explore(wb.compile(wb.load(exported())).profile(X), [X], tab="source")
    view = explorer.source_view
    view.select("model.py:41")
    assert explorer.subject.source.node(explorer.selected).op.label == "MatMul"
    (kernel,) = (
        k for k in explorer.executable.kernels if k.node.id == view.marks["kernels"][0]["node"]
    )
    assert 41 in [x.line for x in kernel.locations]
    explorer.select("node_Relu_42")
    assert view.marks["lines"] == [42]


def test_a_comparison_marks_the_wrong_line():
    wrong = exported()
    wrong.graph.node[2].op_type = "Tanh"
    report = wb.compare(wrong, [X], reference=exported())
    assert "Tanh in block" in repr(report) and "model.py:42" in repr(report)
    rows = wb.explore(report, tab="source").source_view.listing["rows"]
    assert [row["line"] for row in rows if row["is_wrong"]] == [42]


def test_the_inspector_has_the_module_the_line_and_its_caller():
    inspector = Inspector(wb.load(exported()))
    inspector.select("node_MatMul_41")
    (rows,) = (x["rows"] for x in inspector.details["sections"] if x["title"] == "Python")
    assert [row["value"] for row in rows] == ["block.fc", "model.py:41", "model.py:12"]


def test_a_model_with_no_lines_has_an_empty_listing():
    view = SourceView(wb.parse("x: f32[2]; y = Exp(x)"))
    assert view.listing["files"] == view.listing["rows"] == []
