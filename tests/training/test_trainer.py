"""The compiled step against the same training written out in NumPy."""

import numpy as np
import onnxruntime
import pytest

import workbench as wb
from tests.support import DATA
from workbench.training import SGD, Adam, Trainer, cross_entropy, mean_squared_error

RNG = np.random.default_rng(0)
X, START = RNG.normal(size=(7, 4)).astype(np.float32), RNG.normal(size=(4, 3)).astype(np.float32)
LABELS = np.array([0, 1, 2, 0, 1, 2, 2])


def classifier():
    x, labels = wb.parameter("x", "f32", ("n", 4)), wb.parameter("labels", "i64", ("n",))
    logits = x @ wb.constant(START, name="w") * 2
    return wb.Graph([x], [logits]), wb.Graph([x, labels], {"loss": cross_entropy(logits, labels)})


def loss_and_gradient(w):
    exponentials = np.exp(X @ w * 2)
    chances = exponentials / exponentials.sum(1, keepdims=True)
    return -np.log(chances[range(7), LABELS]).mean(), 2 * X.T @ (chances - np.eye(3)[LABELS]) / 7


def by_hand(optimizer, rates):
    w, first, second, losses = np.float64(START), 0, 0, []
    for step, rate in enumerate(rates, start=1):
        loss, gradient = loss_and_gradient(w)
        losses.append(loss)
        if isinstance(optimizer, SGD):
            first = first * optimizer.momentum + gradient + optimizer.weight_decay * w
            w = w - rate * first
        else:
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            move = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
            w = w * (1 - rate * optimizer.weight_decay) - rate * move
    return w, losses


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
@pytest.mark.parametrize(
    "optimizer", [SGD(), SGD(0.1, 0.9, 0.01), Adam(weight_decay=0.1)], ids=repr
)
def test_steps_follow_the_formulas(optimizer, backend):
    trainer, rates, losses = (
        Trainer(classifier()[1], optimizer, backend=backend),
        [0.1, 0.2, 0.05],
        [],
    )
    for trainer.learning_rate in rates:
        losses.append(trainer.step(X, LABELS))
    weights, expected = by_hand(optimizer, rates)
    assert not trainer.executable.host_nodes
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    np.testing.assert_allclose(trainer.weights["w"], weights, atol=1e-5)


def test_weights_stay_on_the_device_and_profiling_leaves_them(monkeypatch):
    trainer = Trainer(classifier()[1], Adam(0.1))
    kind, moved = type(trainer.executable.backend.tensor("f32", ())), []
    for method in ("_read", "_write"):
        original = getattr(kind, method)
        monkeypatch.setattr(
            kind, method, lambda t, *a, f=original: moved.append(t.shape) or f(t, *a)
        )
    trainer.step(X, LABELS)
    assert X.shape in moved and START.shape not in moved
    assert trainer.profile(X, LABELS, iterations=1).counters
    np.testing.assert_allclose(trainer.weights["w"], by_hand(Adam(), [0.1])[0], atol=1e-5)


def test_a_checkpoint_resumes_exactly(tmp_path):
    first, second = (Trainer(classifier()[1], Adam(0.1)) for _ in range(2))
    first.step(X, LABELS)
    first.learning_rate = 0.03
    first.save_checkpoint(tmp_path / "state.wbg")
    second.load_checkpoint(tmp_path / "state.wbg")
    assert [first.step(X[:5], LABELS[:5]) for _ in range(3)] == [
        second.step(X[:5], LABELS[:5]) for _ in range(3)
    ]
    assert first.weights["w"].tobytes() == second.weights["w"].tobytes()
    with pytest.raises(wb.WorkbenchError, match="another model or optimiser: for 'w.mean'"):
        Trainer(classifier()[1], SGD(), backend="interpreter").load_checkpoint(
            tmp_path / "state.wbg"
        )


def test_a_checkpoint_of_version_1_resumes():
    trainer = Trainer(classifier()[1], Adam(), backend="interpreter")
    trainer.load_checkpoint(DATA / "formats" / "checkpoint_v1.wbg")  # after two steps at 0.1
    trainer.step(X, LABELS)
    np.testing.assert_allclose(trainer.weights["w"], by_hand(Adam(), [0.1] * 3)[0], atol=1e-5)


def test_the_trained_model_saves_as_onnx(tmp_path):
    model, loss = classifier()
    trainer = Trainer(loss, SGD(0.1), backend="interpreter")
    trainer.step(X, LABELS)
    wb.save(trainer.trained(model), tmp_path / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": X})
    np.testing.assert_allclose(logits, X @ by_hand(SGD(), [0.1])[0] * 2, atol=1e-5)


def test_running_statistics_are_updated_and_not_trained():
    x = wb.parameter("x", "f32", (7, 4))
    running, scale = (
        wb.constant(np.zeros(4), "f32", "running"),
        wb.constant(np.ones(4), "f32", "scale"),
    )
    y, mean, _ = wb.ops.batch_norm_training(x, scale, wb.constant(np.zeros(4), "f32", "bias"))
    loss = wb.Graph([x], {"loss": mean_squared_error(y, 1), "next": running * 0.9 + mean * 0.1})
    trainer = Trainer(loss, weights=["scale"], updates={"running": "next"}, backend="interpreter")
    for _ in range(2):
        trainer.step(X)
    assert sorted(trainer.weights) == ["running", "scale"]
    np.testing.assert_allclose(trainer.weights["running"], X.mean(0) * 0.19, atol=1e-6)
    np.testing.assert_array_equal(trainer.outputs["next"], trainer.weights["running"])


def test_wrong_arguments_are_named():
    model, loss = classifier()
    with pytest.raises(wb.WorkbenchError, match="must be the loss"):
        Trainer(model)
    with pytest.raises(wb.WorkbenchError, match="'x' is not a constant"):
        Trainer(loss, weights=["x"])
    with pytest.raises(wb.WorkbenchError, match="'labels' has shape"):
        Trainer(loss, backend="interpreter").step(X, LABELS[:2])
