import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.ui.test_view import send, wait_until_idle
from workbench.ir import GraphError, InputError, verify
from workbench.ui import Builder
from workbench.ui.builder.fields import read_shape, shape_text

W = np.arange(12, dtype=np.float32).reshape(4, 3) - 5
X = np.array([[1, 0, -1, 2], [0, 1, 1, -3]], np.float32)


def network():
    text = (
        "x: f32[batch, 4]\nproduct = MatMul(x, w)\npositive = Relu(product)\nscaled = Exp(positive)"
    )
    return wb.parse(text, w=W)


def type_of(builder, node):
    return str(builder.node(node).type)


def test_a_network_is_built_typed_and_run():
    builder = Builder()
    builder.add_input("x", "f32", ("batch", 4))
    product = builder.add("MatMul", "x")
    relu = builder.add("relu", product)
    assert builder.problems == {product: "nothing is connected to b"}
    with pytest.raises(GraphError, match="MatMul_1.* nothing is connected to b"):
        _ = builder.graph
    builder.connect(builder.add_constant(W), product)
    assert not builder.problems and type_of(builder, relu) == "f32[batch, 3]"
    np.testing.assert_array_equal(builder.run(X)[0], np.maximum(X @ W, 0))
    verify(builder.graph)


def test_an_error_shows_on_its_own_node_and_goes_when_its_cause_does():
    builder = Builder(network())
    builder.edit("x", shape="2x5")
    ((node, problem),) = builder.problems.items()
    assert builder.node(node).name == "product" and "5 and 4" in problem
    (box,) = (box for box in builder.scene["boxes"] if box["node"] == node)
    assert problem in box["tip"]
    builder.edit("x", shape="7, 4")
    assert not builder.problems and type_of(builder, "scaled") == "f32[7, 3]"
    builder.edit("x", shape="n, 4")
    assert type_of(builder, "scaled") == "f32[n, 3]"


def test_the_graph_that_was_given_never_changes_and_undo_returns_to_it():
    graph = network()
    before, builder = wb.to_text(graph), Builder(graph)
    assert builder.graph is graph
    builder.edit("positive", op="LeakyRelu", alpha="0.5")
    edited = builder.graph
    assert builder.graph is edited and wb.to_text(graph) == before
    np.testing.assert_allclose(builder.run(X)[0], np.exp(np.maximum(X @ W, X @ W / 2)), rtol=1e-6)
    builder.undo()
    assert builder.graph is graph
    builder.redo()
    assert wb.to_text(builder.graph) == wb.to_text(edited)


def test_deleting_joins_the_neighbours_only_if_the_types_agree():
    builder = Builder(network())
    builder.delete("positive")
    np.testing.assert_allclose(builder.run(X)[0], np.exp(X @ W), rtol=1e-6)
    builder.delete("product")
    assert list(builder.problems.values()) == ["nothing is connected to x"]
    with pytest.raises(InputError):
        builder.node("w")


def test_the_palette_appends_before_an_output_and_inserts_on_request():
    builder = Builder(network())
    builder.select("scaled")
    builder.on_add("Negative")
    builder.select("product")
    builder.on_add("Abs", insert=True)
    builder.on_add("Sin")  # a branch that no output needs
    np.testing.assert_allclose(builder.run(X)[0], -np.exp(np.abs(X @ W)), rtol=1e-6)
    assert "Sin" not in builder.graph.op_counts()


def test_a_drag_onto_a_full_node_asks_which_operand():
    builder = Builder(wb.parse("a: f32[2]\nb: f32[2]\ny = Subtract(a, a)"))
    builder.on_wire(builder.node("b").id, builder.node("y").id)
    first, second = builder.notice["options"]
    assert (first.pop("label"), second.pop("label")) == ("a", "b")
    builder.on_wire(**second)
    assert builder.run([5, 5], [1, 2])[0].tolist() == [4, 3]


def test_an_operands_field_takes_a_name_an_output_or_numbers():
    builder = Builder()
    builder.add_input("x", "f32", (4,))
    split = builder.add("Split", "x", name="halves")
    builder.fill(split)
    product = builder.add("Multiply")
    builder.on_operand(product, 0, "halves[1]")
    builder.on_operand(product, 1, "3")
    assert builder.run([1, 2, 3, 4])[0].tolist() == [9, 12]
    builder.on_operand(split, 1, "[4]")
    builder.edit(split, count=1)
    assert builder.problems == {product: "nothing is connected to a"}


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("Convolution", "f32[2, 8, 4, 4]"),
        ("BatchNorm", "f32[2, 3, 6, 6]"),
        ("MaxPool", "f32[2, 3, 3, 3]"),
        ("MatMul", "f32[2, 3, 6, 8]"),
        ("Reshape", "f32[2, 108]"),
        ("Mean", "f32[2, 3, 6]"),
        ("LayerNorm", "f32[2, 3, 6, 6]"),
    ],
)
def test_first_guesses_give_a_node_that_runs(op, expected):
    builder = Builder()
    builder.add_input("x", "f32", (2, 3, 6, 6))
    builder.on_add(op)
    builder.on_fill()
    assert type_of(builder, builder.selected) == expected
    assert np.isfinite(builder.run()[0]).all()


def test_fixing_a_symbol_fixes_it_in_every_input():
    builder = Builder(wb.parse("a: f32[n, 2]\nb: f32[n, 2]\ny = Add(a, b)"))
    builder.edit("a", shape=(5, 2))
    assert type_of(builder, "b") == "f32[5, 2]"


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("1x3x224x224", "1, 3, 224, 224"),
        ("[batch, 2*n + 1]", "batch, 2*n + 1"),
        ("max_len×8", "max_len, 8"),
        ("2 x box", "2, box"),
        ("'a b', 3,", "'a b', 3"),
        ("", ""),
        ("...", "..."),
    ],
)
def test_shapes_are_read_as_people_write_them(text, shape):
    assert shape_text(read_shape(text)) == shape


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (lambda b: b.connect("scaled", "product", "a"), "would be a cycle"),
        (lambda b: b.connect("x", "product"), "Say which operand"),
        (lambda b: b.connect("x", "product", "c"), "has no operand 'c'"),
        (lambda b: b.add("Rellu"), "Did you mean 'Relu'"),
        (lambda b: b.add_input("x", "f32", ()), "already an input named 'x'"),
        (lambda b: b.edit("product", name="p", transpose="1"), "Did you mean 'transpose_"),
        (lambda b: b.edit("product", transpose_a="3"), "takes one bool"),
        (lambda b: b.edit("x", shape="-1, 4"), "A shape is like"),
        (lambda b: b.edit("w", values="__import__('os').getpid()"), "takes numbers"),
        (lambda b: b.edit("w", values="[[1], [2, 3]]"), "not a number or an array"),
        (lambda b: b.edit("w", shape="5, 5"), "12 values cannot fill"),
        (lambda b: b.edit("w", values="zeros", shape="99999, 99999"), "too large"),
        (lambda b: b.edit("w", dtype="u8"), "do not fit in u8"),
        (lambda b: b.cut("x"), "Select some ops"),
    ],
)
def test_a_bad_edit_is_explained_and_changes_nothing(edit, complaint):
    graph = network()
    builder = Builder(graph)
    with pytest.raises(InputError, match=complaint):
        edit(builder)
    assert builder.graph is graph and builder.node("product").name == "product"


def test_a_cut_takes_what_lies_between_and_records_its_inputs(tmp_path):
    builder = Builder(network(), inputs=X)
    assert builder.cut("product", "scaled").op_counts() == {"MatMul": 1, "Relu": 1, "Exp": 1}
    builder.keep_only("positive", "scaled")
    model, inputs = builder.save(tmp_path / "part.onnx")
    recorded = dict(np.load(inputs))
    np.testing.assert_array_equal(recorded["product"], X @ W)
    (result,) = wb.compile(wb.load(model), "interpreter")(recorded)
    np.testing.assert_allclose(result, np.exp(np.maximum(X @ W, 0)), rtol=1e-6)
    builder.undo()
    assert builder.graph.input_names == ("x",)


def test_the_save_button_asks_before_replacing_a_file(tmp_path):
    (path := tmp_path / "model.onnx").write_text("mine")
    builder = Builder(network())
    builder.on_save(str(path))
    assert path.read_text() == "mine" and builder.notice["options"][0]["label"] == "Replace"


def press_save(builder, path, **arguments):
    send(builder, "save", path=str(path), **arguments)
    wait_until_idle(builder)
    return builder.notice.get("text", "")


def test_the_save_button_asks_before_one_cut_replaces_another(tmp_path):
    builder, path = Builder(network(), inputs=X), tmp_path / "model.onnx"
    builder.keep_only("positive")
    assert press_save(builder, path).startswith("Saved")
    builder.edit("positive", name="kept")
    assert press_save(builder, path).startswith("Saved")
    builder.undo()
    builder.undo()
    builder.keep_only("scaled")
    assert press_save(builder, path).endswith("exists.")
    assert wb.load(path).op_counts() == {"Relu": 1}


def convolution():
    graph = wb.parse("x: f32[1, 1, 6, 6]\nc = Convolution(x, w)", w=np.ones((1, 1, 3, 3), "f4"))
    return Builder(graph, selected=graph.node("c").id)


def strides_field(builder):
    return next(field for field in builder.form["fields"] if field["name"] == "strides")


def test_strides_are_read_as_the_graph_shows_them():
    builder = convolution()
    send(builder, "edit", node=builder.selected, field="strides", value="2x1")
    assert builder.node("c").op.strides == (2, 1) and strides_field(builder)["value"] == "2, 1"


def test_nothing_is_saved_while_a_field_shows_what_the_graph_does_not_have(tmp_path):
    builder, path = convolution(), tmp_path / "model.onnx"
    node = builder.selected
    send(builder, "edit", node=node, field="strides", value="2 by 2")
    builder.select("x")
    assert not press_save(builder, path) and not path.exists()
    assert "'2 by 2' as its strides" in builder.error
    field = strides_field(builder)
    assert field["value"] == "2 by 2" and "takes numbers" in field["problem"]
    send(builder, "drop_text", node=node, key="strides")
    assert "problem" not in strides_field(builder)
    assert press_save(builder, path).startswith("Saved")


def test_inputs_that_no_longer_fit_do_not_stay_beside_the_model(tmp_path):
    builder = Builder(network(), inputs=X)
    model, inputs = builder.save(tmp_path / "model.onnx")
    builder.edit("x", shape="7, 4")
    assert builder.save(model) == [model] and not inputs.exists()

    np.savez(inputs, x=np.ones((7, 4), "f4"))  # the user's own
    builder.save(model)
    assert inputs.exists()
    builder.edit("x", shape="9, 4")
    builder.save(model)
    assert not inputs.exists() and np.load(tmp_path / "model.inputs.old.npz")["x"].shape == (7, 4)


def test_undo_takes_back_the_values_that_a_cut_recorded():
    builder = Builder(network(), inputs=X)
    builder.keep_only("scaled")
    builder.undo()
    assert list(builder.inputs) == ["x"]
    builder.edit("x", name="renamed")  # and so there is nothing to record from
    builder.edit("positive", op="Abs")
    builder.keep_only("scaled")
    assert builder.suitable_inputs() == {}
    builder.undo()
    builder.edit("renamed", name="x")
    builder.keep_only("scaled")
    np.testing.assert_array_equal(builder.suitable_inputs()["positive"], abs(X @ W))


def test_outputs_of_a_graph_that_was_edited_during_the_run_are_not_shown(monkeypatch):
    builder = Builder(network())

    def edit_meanwhile(name):
        builder.delete("scaled")
        return wb.runtime.create_backend(name)

    monkeypatch.setattr("workbench.ui.builder.widget.create_backend", edit_meanwhile)
    builder.run(X)
    assert builder.outputs is None and "outputs" not in builder.notice


def test_no_weights_go_to_the_browser():
    weights = np.full((64, 64), 12345.5, np.float32)
    builder = Builder(wb.parse("x: f32[1, 64]\ny = MatMul(x, w)", w=weights), show_code=True)
    builder.select("w")
    assert "12345.5" not in str(builder.get_state())


EDITS = st.tuples(st.integers(0, 7), st.integers(0, 99), st.integers(0, 99))
OPS = ("Input", "Output", "Constant", "Add", "MatMul", "Split", "Concat", "Transpose")


@settings(max_examples=20, deadline=None, database=None, derandomize=True)
@given(st.lists(EDITS, min_size=6, max_size=14))
def test_any_edits_leave_a_sound_graph_or_an_error_and_can_be_undone(edits):
    graph = network()
    builder = Builder(graph)
    for kind, first, second in edits:
        ids = [box["node"] for box in builder.scene["boxes"] if box["kind"] == "node"] or [0]
        one, other = ids[first % len(ids)], ids[second % len(ids)]
        actions = [
            (builder.on_add, OPS[first % len(OPS)], second % 2, other),
            (builder.on_add, OPS[second % len(OPS)], True, one),
            (builder.connect, one, other, 0),
            (builder.delete, one),
            (builder.fill, one),
            (builder.keep_only, one, other),
            (builder.on_edit, one, "shape", f"{second % 3 + 2}, 4"),
            (builder.undo,),
        ]
        action, *arguments = actions[kind]
        try:
            action(*arguments)
            built = builder.graph
        except wb.WorkbenchError:
            continue
        verify(built)
    while builder.status["undo"]:
        builder.undo()
    assert builder.graph is graph and not builder.problems
