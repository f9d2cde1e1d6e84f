import random

import workbench as wb
from tests.ui.models import stacked
from workbench import ops
from workbench.drawing.groups import MOST_CHILDREN, Hierarchy
from workbench.drawing.outline import Item, Outline
from workbench.drawing.picture import Picture, hierarchy_of
from workbench.drawing.repeats import Run, find_runs


def titles(graph):
    return [box.title for box in Picture(hierarchy_of(graph)).scene().boxes]


def chain(names, scopes=None):
    scopes = scopes or [None] * len(names)
    pairs = enumerate(zip(names, scopes, strict=True))
    return Outline(Item(i, op, inputs=((i - 1, 0),), scope=scope) for i, (op, scope) in pairs)


def test_a_large_model_opens_on_its_layers():
    assert titles(stacked(6)) == ["x", "mask", *(f"layer.{i}" for i in range(6)), "y"]


def test_many_layers_are_one_stack():
    assert titles(stacked(51)) == ["x", "mask", "51 × layer", "y"]


def test_a_small_model_opens_in_full():
    assert titles(stacked(2)).count("MatMul") == 2


def test_unnamed_layers_are_found_by_repetition():
    graph = stacked(30, named=False)
    run = hierarchy_of(graph).groups["/30 × block"]
    for index, block in enumerate(run.children):
        assert len(block.members) == 10
        assert graph.node(f"project_{index}").id in block.members


def test_gradients_summed_over_time_stay_with_their_step():
    state, total = start = [wb.parameter(name, "f32", (4,)) for name in ("state", "total")]
    for _ in range(20):
        state = ops.tanh(ops.exp(-ops.relu(state)))
        total = total + ops.sqrt(state)
    (run,) = hierarchy_of(
        wb.Graph(start, [ops.exp(ops.exp(ops.exp(state))), total])
    ).root.subgroups[:1]
    assert (run.label, len(run.children[0].members)) == ("20 × block", 6)


def test_runs_are_found_between_other_tokens():
    tokens = "xyz" + "abcdefg" * 5 + "q" + "hijkl" * 4
    assert find_runs(tokens, lambda position: 0) == [Run(3, 7, 5), Run(39, 5, 4)]


def test_a_run_settles_where_the_fewest_values_cross():
    assert find_runs("abcde" * 4 + "abc", lambda position: position % 5 != 2) == [Run(2, 5, 4)]


def test_a_node_without_a_scope_takes_its_neighbours():
    scopes = [("a",)] * 3 + [None] + [("a",)] * 2 + [None] + [("b",)] * 4
    hierarchy = Hierarchy(chain("ABCDEFGHIJK", scopes))
    assert hierarchy.groups["/a"].members == [0, 1, 2, 3, 4, 5]
    assert hierarchy.home[6] is hierarchy.root


def test_no_frame_is_too_large_to_send():
    chance = random.Random(0)
    hierarchy = Hierarchy(chain([str(chance.random()) for _ in range(3000)]))
    assert max(len(group.children) for group in hierarchy.groups.values()) <= MOST_CHILDREN
    assert sorted(hierarchy.root.members) == list(range(3000))


def test_weights_that_are_inputs_fold_and_unused_ones_are_bundled():
    x, *others = inputs = [wb.parameter(f"p{i}", "f32", (2, 2)) for i in range(41)]
    for weights in others[:20]:
        x = x @ weights
    hierarchy = hierarchy_of(wb.Graph(inputs, [x]))
    assert hierarchy.folded == set(range(1, 21))
    assert hierarchy.groups["/unused inputs"].members == list(range(21, 41))


def test_nodes_after_the_last_scope_do_not_join_it_round_one_that_left():
    outline = Outline(
        [
            Item(0, "MatMul", scope=("head",)),
            Item(1, "Softmax", inputs=((0, 0),)),
            Item(2, "Mean", inputs=((1, 0),)),
            Item(3, "Multiply", inputs=((1, 0),), scope=("backward",)),
            *(Item(id, "Add", inputs=((0, 0),), scope=("head",)) for id in (4, 5, 6)),
        ]
    )
    assert sorted(Hierarchy(outline).groups["/head"].members) == [0, 4, 5, 6]


def decoder(layers):
    """Each layer reads two inputs of its own, as from a cache."""
    tokens, mask = (wb.parameter(name, "f32", (4,)) for name in ("tokens", "mask"))
    y, cache = tokens, []
    for index in range(layers):
        cache += [wb.parameter(f"past.{index}.{part}", "f32", (4,)) for part in ("key", "value")]
        with wb.scope(f"model/layer.{index}"):
            for _ in range(3):
                y = ops.tanh(y * cache[-2] + mask) * cache[-1]
    return wb.Graph([tokens, mask, *cache], {"y": ops.Relu()(y, scope="head")})


def test_a_cache_is_stacked_or_folded_and_the_other_inputs_stay():
    assert set(titles(decoder(5))[:4]) == {"tokens", "mask", "5 × past.key", "5 × past.value"}
    assert titles(decoder(12))[:3] == ["tokens", "mask", "model"]


def test_sources_of_edges_that_a_crowded_frame_cuts_stay_above_it():
    picture = Picture(hierarchy_of(decoder(6)))
    picture.open_all()
    boxes = {box.title: box for box in picture.scene().boxes}
    assert any(box.kind == "stub" for box in boxes.values())
    inputs = [box for title, box in boxes.items() if title.startswith("past.")]
    assert len(inputs) == 12 and all(box.y + box.height < boxes["model"].y for box in inputs)
