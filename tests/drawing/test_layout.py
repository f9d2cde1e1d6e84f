import random

import pytest

import workbench as wb
from tests.drawing.geometry import assert_readable, connections
from tests.ui.models import branching, marked_up, stacked
from workbench import ops
from workbench.drawing.groups import Hierarchy
from workbench.drawing.outline import Item, Outline
from workbench.drawing.picture import Picture, hierarchy_of
from workbench.drawing.scene import compose


def flat_scene(outline, fold=False):
    return compose(Hierarchy(outline, flat=True, fold=fold), set())


def tangle(seed):
    """Random edges and random scopes, so that closed groups form cycles."""
    chance = random.Random(seed)
    items, scope = [Item(0, "Parameter", "x", "input", shapes=("1×2",))], ()
    for id in range(1, chance.randint(2, 90)):
        if chance.random() < 0.25:
            scope = tuple(chance.choices(["a", "b", "a rather long name"], k=chance.randint(0, 3)))
        reach = chance.choice([2, 5, id])
        sources = [max(0, id - chance.randint(1, reach)) for _ in range(chance.randint(0, 3))]
        inputs, shape = tuple((source, 0) for source in sources), "9×" * chance.randint(0, 9) + "1"
        items.append(
            Item(id, "W" * chance.randint(1, 12), inputs=inputs, shapes=(shape,), scope=scope)
        )
    return Outline(items)


@pytest.mark.parametrize("seed", range(40))
def test_any_graph_is_readable_and_keeps_every_edge(seed):
    outline = tangle(seed)
    picture, chance = Picture(Hierarchy(outline)), random.Random(seed)
    picture.opened = {key for key in picture.hierarchy.groups if chance.random() < 0.7}
    scene = picture.scene()
    assert_readable(scene)
    pairs = {
        (*picture.boxes_of([source]), *picture.boxes_of([item.id]))
        for item in outline.items.values()
        for source, _ in item.inputs
    }
    assert connections(scene) == {(a, b) for a, b in pairs if a != b}


@pytest.mark.parametrize(
    "build", [wb.zoo.image_classifier, branching, marked_up, lambda: stacked(6)]
)
def test_models_are_readable_closed_and_open(build):
    picture = Picture(hierarchy_of(build()))
    assert_readable(picture.scene())
    picture.open_all()
    picture.opened.update(box.key for box in picture.scene().boxes if box.opens)
    assert_readable(picture.scene())


def test_a_chain_is_one_straight_line():
    x = wb.parameter("x", "f32", (3,))
    scene = Picture(hierarchy_of(wb.Graph([x], [ops.softmax(ops.exp(x) + 1)]))).scene()
    assert len({x for edge in scene.edges for x, _ in edge.points}) == 1


def test_open_layers_do_not_drift_sideways():
    def width(layers):
        picture = Picture(hierarchy_of(stacked(layers)))
        picture.open_all()
        return picture.scene().width

    assert width(9) == pytest.approx(width(3), abs=20)


def test_layers_with_equal_branches_do_not_drift_sideways():
    def width(layers):
        x = y = wb.parameter("x", "f32", (2, 2))
        for _ in range(layers):
            y = y + ops.exp(y) @ ops.exp(y) @ ops.exp(y)
        return flat_scene(hierarchy_of(wb.Graph([x], [y])).outline).width

    assert width(12) == pytest.approx(width(2), abs=20)


def test_long_edges_become_stubs_that_name_their_far_ends():
    graph = stacked(40)
    picture = Picture(hierarchy_of(graph))
    stubs = [box for box in picture.scene().boxes if box.kind == "stub"]
    receiving = [stub for stub in stubs if stub.title == "from mask"]
    (sending,) = (stub for stub in stubs if stub.title.startswith("to "))
    assert len(receiving) == len(sending.jumps) > 30
    assert all(stub.jumps == [f"n{graph.node('mask').id}"] for stub in receiving)


def test_constants_fold_into_their_users_unless_asked_not_to():
    x = wb.parameter("x", "f32", (2, 3))
    weights = wb.constant([[1.0] * 4] * 3, "f32", "dense.weight")
    outline = hierarchy_of(wb.Graph([x], [x @ weights * 0.5])).outline
    texts = [[text.text for text in box.texts] for box in flat_scene(outline, fold=True).boxes]
    assert texts[1:3] == [["MatMul", "weight", "3×4", "2×4"], ["Multiply", "b", "0.5", "2×4"]]
    assert len(flat_scene(outline).boxes) == len(texts) + 2


def test_a_control_edge_is_dashed():
    items = [Item(0, "Send"), Item(1, "Receive", after=(0,)), Item(2, "Neg", inputs=((1, 0),))]
    assert [edge.dashed for edge in flat_scene(Outline(items)).edges] == [True, False]


def test_an_empty_outline_gives_an_empty_scene():
    assert Picture(Hierarchy(Outline([]))).scene().boxes == []
