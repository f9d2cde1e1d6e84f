import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from PIL import Image, ImageColor

import workbench as wb
from tests.support import DATA, require
from tests.ui.models import MARKUP, branching, marked_up, stacked, tanh_is_identity
from workbench.cli.main import main
from workbench.drawing.theme import palette

ODD_NAMES = DATA / "onnx_cases" / "odd_names.onnx"


@pytest.fixture
def drawn(tmp_path):
    """Draws to a file, and gives its text, or for an SVG the strings in it."""

    def draw(item, ending=".svg", **options):
        path = tmp_path / f"picture{ending}"
        wb.draw(item, path, **options)
        if ending == ".dot":
            return path.read_text(encoding="utf-8")
        elements = list(ElementTree.parse(path).iter())
        tags = {element.tag.partition("}")[2] for element in elements}
        assert tags <= {"svg", "g", "rect", "path", "polygon", "polyline", "text", "title"}
        return [element.text for element in elements if element.text and element.text.strip()]

    return draw


def test_odd_names_stay_text(drawn):
    graph = wb.load(ODD_NAMES)
    assert {"in:0", "in_0", "größe 出力", 'stage <1> & "two"'} <= set(drawn(graph))
    assert r'"Tanh\nstage <1> &amp; \"two\""' in drawn(graph, ".dot")


def test_markup_and_control_characters_stay_text(drawn):
    assert any(MARKUP in text for text in drawn(marked_up()))
    outside_quotes = re.sub(r'"(\\.|[^"\\])*"', "", drawn(marked_up(), ".dot"))
    assert not set(outside_quotes) & set('<&"\\\0')


def test_dot_has_every_edge_a_cluster_for_each_scope_and_the_bodies(drawn):
    text = drawn(stacked(3), ".dot")
    assert (text.count("->"), text.count("subgraph")) == (3 * 14 + 1, 3)
    assert r'label="Tanh' in drawn(branching(), ".dot")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_png_is_painted_in_the_themes_colours(tmp_path, theme):
    wb.draw(stacked(1), tmp_path / "a.png", theme=theme)
    with Image.open(tmp_path / "a.png") as image:
        found = {colour for count, colour in image.getcolors(1 << 20) if count > 500}
    roles = ("paper", "linear", "activation")
    assert {ImageColor.getrgb(palette(theme == "dark")[role]) for role in roles} <= found


def test_expand_opens_all_groups_or_those_named(drawn):
    graph = stacked(6)
    choices = (False, "encoder/layer.2", ["layer.1", "layer.2"], True)
    assert [drawn(graph, expand=each).count("MatMul") for each in choices] == [0, 1, 2, 6]


def test_a_rewrite_and_a_diff_are_drawn_side_by_side(drawn):
    trace = wb.optimize(stacked(1), [tanh_is_identity])
    assert {"Before", "After", "− Tanh"} <= set(drawn(trace, step=0))
    assert {"Before", "After", "+ Tanh"} <= set(drawn(wb.diff(trace.graph, trace.source)))


def test_a_profile_is_drawn_with_its_times(drawn):
    graph = stacked(1)
    profile = wb.compile(graph, "interpreter", optimize=False).profile(*wb.random_inputs(graph))
    assert drawn(profile).count("time") == 10


@pytest.mark.parametrize(
    ("item", "name", "options", "complaint"),
    [
        (None, "a.pdf", {}, "must be .svg, .png or .dot"),
        (None, "missing/a.svg", {}, "Cannot write"),
        (None, "a.svg", {"theme": "blue"}, "'blue'"),
        (None, "a.svg", {"expand": "layr.1"}, "Did you mean '/layer.1'"),
        (None, "a.svg", {"step": 0}, "no step 0"),
        (None, "a.svg", {"chart": "summary"}, "needs a profile"),
        ("model.onnx", "a.svg", {}, "got str"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(tmp_path, item, name, options, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        wb.draw(item or stacked(2), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_show_describes_a_model(capsys):
    assert main(["show", str(ODD_NAMES)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "odd_names: 5 ops, 12 B of constants"
    assert "  größe 出力: f32[2, 3]" in lines


def test_show_draws_the_same_bytes_in_another_process(tmp_path):
    model, here, there = (tmp_path / name for name in ("model.wbg", "here.svg", "there.svg"))
    wb.save(wb.zoo.image_classifier(), model)
    wb.draw(wb.load(model), here, expand=True)
    command = [sys.executable, "-m", "workbench", "show", model, "-o", there, "--expand"]
    subprocess.run(command, check=True)
    assert here.read_bytes() == there.read_bytes()


def test_graphviz_reads_odd_and_long_names_as_they_are(tmp_path):
    require(shutil.which("dot"), "Graphviz")
    names = ['a"b', "back\\", r"\N \G \l", "<b>&amp;", "{x|y}", "名前 é", "x" * 20_000 + "y"]
    x = y = wb.parameter("x", "f32", (2,))
    for name in names:
        with wb.scope(name):
            y = wb.ops.tanh(wb.ops.exp(-abs(y)), name=name)
    wb.draw(wb.Graph([x], [y]), tmp_path / "odd.dot")
    svg = subprocess.run(["dot", "-Tsvg", tmp_path / "odd.dot"], capture_output=True, check=True)
    texts = [element.text for element in ElementTree.fromstring(svg.stdout).findall(".//{*}text")]
    for name in [*names[:-1], "x" * 100 + "…" + "x" * 99 + "y"]:
        assert texts.count(name) == 2  # the group's label and the node's
