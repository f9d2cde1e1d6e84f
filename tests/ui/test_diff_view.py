import io

from PIL import Image

import workbench as wb
from tests.ui.models import deeply_nested
from workbench.ui import DiffView

BEFORE = "x: f32[2, 2]\na = Relu(x)\nb = Softmax(a, axes=[0])\nc = Sqrt(b)"
AFTER = "x: f32[2, 2]\np = Relu(x)\nq = Softmax(p, axes=[1])\nr = Sqrt(q)\ns = Exp(r)"


def test_differences_are_marked_and_walked_in_order():
    view = DiffView(wb.parse(BEFORE), wb.parse(AFTER))
    titles = [box["title"] for box in view.panels[1]["scene"]["boxes"]]
    assert {"Relu", "~ Softmax", "Sqrt", "+ Exp"} <= set(titles)
    view.on_move(1)
    assert view.caption["title"] == "Softmax" and "axes" in view.caption["sentence"]
    view.on_move(1)
    assert (view.caption["title"], view.caption["sentence"]) == ("Exp", "Added.")
    assert all(panel["scene"]["focus"] for panel in view.panels)


def test_a_click_lights_the_partner_on_the_other_side():
    view = DiffView(wb.parse("y: f32[1]\n" + BEFORE), wb.parse(AFTER))
    old, new = view.before.graph.node("c").id, view.after.graph.node("r").id
    view.on_pick(0, f"n{old}", old)
    assert old != new and view.highlights == [[f"n{old}"], [f"n{new}"]]


def test_equal_graphs():
    view = wb.explore(wb.diff(wb.parse(BEFORE), wb.parse(BEFORE)))
    view.on_move(1)
    assert view.caption["title"] == "No differences"


def test_the_overview_opens_on_the_first_difference():
    start = "x0: f32[2]\n" + "".join(f"x{n + 1} = Exp(x{n})\n" for n in range(30))
    view = DiffView(wb.parse(start + "y = Relu(x30)"), wb.parse(start + "y = Sin(x30)\nz = Cos(y)"))
    scene = view.panels[1]["scene"]
    assert view.change is None and scene["focus"]
    assert all(box["y"] > 1000 for box in scene["boxes"] if box["key"] in scene["focus"])
    with Image.open(io.BytesIO(view.still())) as still:
        colours = [colour for count, colour in still.convert("RGB").getcolors() if count > 500]
    assert any(green > 2 * red for red, green, _ in colours)


def test_the_walk_goes_into_bodies_and_marks_what_changed_there():
    view = DiffView(deeply_nested(1.0), deeply_nested(3.0))
    view.on_move(1)
    assert view.caption["aside"] == "inner_weights" and "by up to 0.25" in view.caption["sentence"]
    for panel in view.panels:
        (box,) = (box for box in panel["scene"]["boxes"] if box["key"] in panel["scene"]["focus"])
        assert box["title"] == "MatMul" and "~ inner_weights" in [text[3] for text in box["texts"]]
    view.on_pick(1, box["key"], box["node"])
    assert view.highlights == [[box["key"]], [box["key"]]]
