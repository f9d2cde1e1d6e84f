"""Which constants are trained, in what precision, and what `trained` makes of them."""

import numpy as np
import pytest

import workbench as wb
from tests.onnx.models import floats, model, oracle
from tests.support import DATA, interpret
from workbench import ops
from workbench.training import SGD, Adam, Trainer, mean_squared_error

X, FUTURE = floats(8, 8), np.triu(np.ones((8, 8), "f4"), 1)
ANGLES = np.arange(8)[:, None] * 0.3 ** np.arange(8)


def trainer_of(graph, optimizer=None, **options):
    loss = wb.Graph(graph.inputs, [mean_squared_error(graph.outputs[0], 0.25)])
    return Trainer(loss, optimizer or SGD(0.1), **{"backend": "interpreter"} | options)


def layer(finish, **constants):
    x = wb.parameter("x", "f32", (8, 8))
    values = [wb.constant(data, "f32", name) for name, data in constants.items()]
    return wb.Graph([x], [finish(x @ wb.constant(np.eye(8), "f32", "w"), *values)])


def masked(hidden=-1e4):
    return layer(lambda y, mask: ops.softmax(y + mask), mask=np.where(FUTURE, hidden, 0))


@pytest.mark.parametrize("hidden", [-100, -1e4, np.finfo("f4").min, -np.inf])
def test_an_added_mask_is_not_trained(hidden):
    trainer = trainer_of(masked(hidden))
    assert (list(trainer.weights), trainer.frozen) == (["w"], {"mask": "a mask"})
    assert list(trainer_of(masked(hidden), weights=["mask"]).weights) == ["mask"]


def test_a_mask_of_flags_is_not_trained():
    graph = layer(lambda y, m: y * m[:8] - (1 - m[:8]) * 1e4, flags=np.tril(np.ones((9, 8))))
    assert list(trainer_of(graph).weights) == ["w"]


def test_tables_of_sines_are_not_trained():
    waves = np.stack([np.sin(ANGLES[:, :4]), np.cos(ANGLES[:, :4])], -1).reshape(8, 8)
    tables = {"places": waves, "cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
    trainer = trainer_of(layer(lambda y, p, cos, sin: (y + p) * cos + y.T * sin, **tables))
    assert (list(trainer.weights), sorted(trainer.frozen)) == (["w"], sorted(tables))


def test_rotary_frequencies_are_not_trained():
    graph = layer(lambda y, f: y * ops.cos(ops.arange(8.0)[:, None] * f), inv_freq=ANGLES[1])
    assert list(trainer_of(graph).frozen) == ["inv_freq"]


def test_weights_that_start_as_zeros_and_ones_are_trained():
    starts = {"gain": np.ones(8), "bias": np.zeros(8), "gates": np.repeat([0, 1, 0, 0], 2)}
    trainer = trainer_of(layer(lambda y, gain, bias, gates: y * gain + bias + gates, **starts))
    assert sorted(trainer.weights) == sorted(["w", *starts])


def test_constant_nodes_are_weights_only_in_a_file_with_no_initializers():
    body = "{ c = Constant<value_floats = [2., 3.]>() a = Mul(x, c) y = Add(a, %s) }"
    head = "g (float[2] x) => (float[2] y) "
    with_initializer = model(head + "<float[2] b = {1, 2}> " + body % "b")
    assert list(trainer_of(wb.load(with_initializer)).weights) == ["b"]
    assert list(trainer_of(wb.load(model(head + body % "x"))).weights) == ["c"]


def test_statistics_are_not_trained_behind_an_identity_or_as_inputs_with_defaults():
    text = """g (float[2,2] x, float[2] mean) => (float[2,2] y)
        <float[2] scale = {2, 3}, float[2] mean = {4, 5}, float[2] spread = {6, 7}> {
        variance = Identity(spread)  y = BatchNormalization(x, scale, scale, mean, variance) }"""
    assert list(trainer_of(wb.load(model(text))).weights) == ["scale"]


def test_a_checkpoint_that_trained_a_mask_resumes_with_it(tmp_path):
    """As those of version 1 did by default."""
    first, second = (
        trainer_of(masked(), Adam(), weights=["w", "mask"]),
        trainer_of(masked(), Adam()),
    )
    first.step(X)
    first.save_checkpoint(tmp_path / "state.wbg")
    other = trainer_of(masked(), SGD())
    with pytest.raises(wb.WorkbenchError, match="another model or optimiser"):
        other.load_checkpoint(tmp_path / "state.wbg")
    assert list(other.weights) == ["w"] and other.step(X)
    second.load_checkpoint(tmp_path / "state.wbg")
    assert [first.step(X) for _ in range(2)] == [second.step(X) for _ in range(2)]


def convolution():
    x = wb.parameter("x", "f32", (2, 3, 4, 4))
    names = ("scale", "shift", "mean", "variance")
    statistics = [wb.constant(abs(floats(2)) + n, name=name) for n, name in enumerate(names)]
    y = ops.convolution(x, wb.constant(floats(2, 3, 1, 1), name="filters"))
    return wb.Graph([x], [ops.batch_norm(y, *statistics)])


def test_a_graph_whose_weights_a_pass_has_joined_is_not_trained_in_silence():
    with pytest.raises(wb.WorkbenchError, match="A pass computed .* Train the graph as it was"):
        trainer_of(wb.optimize(convolution()).graph)


def test_trained_refuses_a_model_that_would_keep_an_old_weight():
    graph = convolution()
    trainer = trainer_of(graph)
    trainer.step(floats(2, 3, 4, 4))
    with pytest.raises(wb.WorkbenchError, match="none of the weights|from the untrained"):
        trainer.trained(wb.optimize(graph).graph)


def two_layers(first="w1", bias="b1", second="w2", layers=2):
    x = wb.parameter("x", "f32", (8, 8))
    w1 = wb.constant(X, name=first)
    y = x @ w1 + wb.constant(np.zeros(8, "f4"), name=bias) if bias else x @ w1
    w2 = w1 if second == first else wb.constant(X.copy(), name=second)
    return wb.Graph([x], [y @ w2 if layers == 2 else y])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"second": "other"}, "lacks the trained weight 'w2'.* has 'other'"),
        ({"second": "w1"}, "uses 'w1' more often"),
        ({"bias": None}, "lacks the trained weight 'b1'.* 'w2', which comes after it"),
    ],
)
def test_trained_refuses_a_model_with_a_weight_renamed_tied_or_dropped(change, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        trainer_of(two_layers()).trained(two_layers(**change))


def test_trained_takes_a_model_with_the_same_names_or_its_first_layers():
    trainer = trainer_of(two_layers())
    trainer.step(X)
    w1, b1, w2 = trainer.weights.values()
    for layers, expected in ((1, X @ w1 + b1), (2, (X @ w1 + b1) @ w2)):
        [y] = interpret(trainer.trained(two_layers(layers=layers)), [X])
        np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-4)


def narrow(dtype, gain=1.0):
    x = wb.parameter("x", dtype, (8, 8))
    return wb.Graph([x], [x @ wb.constant(np.ones((8, 1)), dtype, "w") * gain])


@pytest.mark.parametrize(
    ("dtype", "backend"), [("f16", "interpreter"), ("f16", "opencl"), ("bf16", "interpreter")]
)
def test_updates_below_the_precision_of_a_weight_add_up(dtype, backend):
    trainer = trainer_of(narrow(dtype), Adam(2e-4), backend=backend)
    for _ in range(100):
        trainer.step(np.ones((8, 8)))
    w = trainer.weights["w"]
    assert w.dtype == trainer.loss.inputs[0].dtype.numpy
    np.testing.assert_allclose(w.astype("f4"), 1 - 100 * 2e-4, atol=2e-3)
    assert trainer.trained().output_types == trainer.loss.output_types


@pytest.mark.parametrize(("size", "gain", "rate"), [(1e-4, 1e-4, 2e7), (20.0, 1, 1e-5)])
def test_f16_gradients_neither_vanish_nor_overflow(size, gain, rate):
    trainer = trainer_of(narrow("f16", gain), SGD(rate))
    trainer.step(np.full((8, 8), size))
    gradient = 2 * (8 * size * gain - 0.25) * gain * size
    np.testing.assert_allclose(trainer.weights["w"], 1 - rate * gradient, atol=2e-3)


@pytest.mark.parametrize("version", [1, 2])
def test_an_f16_checkpoint_resumes(version):
    """Each was written after 10 of these steps. Version 1 rounded the weights after each."""
    trainer = trainer_of(narrow("f16"), Adam(0.01))
    trainer.load_checkpoint(DATA / "formats" / f"checkpoint_f16_v{version}.wbg")
    trainer.step(np.ones((8, 8)))
    assert trainer.steps == 11
    np.testing.assert_allclose(trainer.weights["w"], 0.89, atol=3e-3)


def test_an_f16_checkpoint_holds_what_rounding_would_lose(tmp_path):
    first, second = (trainer_of(narrow("f16"), Adam(1e-4)) for _ in range(2))
    first.step(X), first.step(X)
    first.save_checkpoint(tmp_path / "state.wbg")
    second.load_checkpoint(tmp_path / "state.wbg")
    assert [first.step(X) for _ in range(9)] == [second.step(X) for _ in range(9)]


@pytest.mark.parametrize(
    "text",
    [
        "(float[8,8] x) => (float[8,8] y) <float[1] w = {2}> { y = Mul(x, w) }",
        "(float[8,8] x, float[1] w) => (float[8,8] y) <float[1] w = {2}> { y = Mul(x, w) }",
        "(float[8,8] x) => (float[8,8] y) { w = Constant<value_floats = [2.]>() y = Mul(x, w) }",
        """(float[8,8] x) => (float[8,8] y) { s = ReduceSum(x) c = Equal(s, s) y = If(c) <
            then_branch = a () => (float[8,8] p) <float[1] w = {2}> { p = Mul(x, w) },
            else_branch = b () => (float[8,8] q) { q = Neg(x) }> }""",
    ],
    ids=["initializer", "default", "node", "branch"],
)
def test_a_loaded_model_saves_with_its_trained_weights(text, tmp_path):
    trainer = trainer_of(wb.load(model("g " + text)))
    trainer.step(X)
    wb.save(trainer.trained(wb.load(model("g " + text))), tmp_path / "trained.onnx")
    w = 2 - 0.1 * (2 * (2 * X - 0.25) * X).mean()
    np.testing.assert_allclose(oracle(tmp_path / "trained.onnx", [X])[0], X * w, rtol=1e-5)
