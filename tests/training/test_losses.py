"""The losses against their definitions."""

import numpy as np
import pytest

import workbench as wb
from tests.support import interpret
from workbench.training import SGD, Trainer, cross_entropy, mean_squared_error

LOGITS = np.random.default_rng(0).normal(size=(2, 3, 5)).astype(np.float32)
CHANCES = np.exp(LOGITS) / np.exp(LOGITS).sum(-1, keepdims=True)


def entropy_graph(dtype="i64", shape=("n", "t"), **options):
    logits, labels = wb.parameter("z", "f32", ("n", "t", 5)), wb.parameter("labels", dtype, shape)
    return wb.Graph([logits, labels], [cross_entropy(logits, labels, **options)])


@pytest.mark.parametrize(("padding", "options"), [(-100, {}), (4, {"ignore_index": 4})])
def test_padding_counts_neither_in_the_loss_nor_in_its_gradient(padding, options):
    labels = np.array([[1, 3, padding], [0, padding, padding]])
    graph, counted = entropy_graph(**options), labels != padding
    truth = np.eye(5)[labels % 5]
    expected = -np.log((CHANCES * truth).sum(-1))[counted].mean()
    np.testing.assert_allclose(interpret(graph, [LOGITS, labels])[0], expected, rtol=1e-6)
    [gradient] = interpret(wb.grad(graph, ["z"]), [LOGITS, labels])
    np.testing.assert_allclose(gradient, (CHANCES - truth) * counted[..., None] / 3, atol=1e-7)


def test_a_batch_of_padding_alone_has_no_loss_and_no_gradient():
    inputs = [LOGITS, np.full((2, 3), -100)]
    assert interpret(entropy_graph(), inputs)[0] == 0
    assert not interpret(wb.grad(entropy_graph(), ["z"]), inputs)[0].any()


@pytest.mark.parametrize("backend", ["interpreter", "opencl"])
def test_a_label_that_is_no_class_fails_the_step_and_changes_nothing(backend):
    x, labels = wb.parameter("x", "f32", (2, 5)), wb.parameter("labels", "i64", (2,))
    loss = cross_entropy(x * wb.constant(LOGITS[0, 0], name="w"), labels)
    trainer = Trainer(wb.Graph([x, labels], [loss]), SGD(1), backend=backend)
    for label in (-1, 5):
        with pytest.raises(wb.WorkbenchError, match="out of"):
            trainer.step(LOGITS[:, 0], [0, label])
    assert trainer.steps == 0
    np.testing.assert_array_equal(trainer.weights["w"], LOGITS[0, 0])


def test_too_few_labels_are_refused_even_if_only_the_run_tells():
    with pytest.raises(wb.WorkbenchError):
        interpret(entropy_graph(shape=("m", "s")), [LOGITS, np.zeros((1, 3), np.int64)])
    with pytest.raises(wb.WorkbenchError, match=r"should have shape \[n, t, 5\], not \[n, t\]"):
        entropy_graph("f32")  # the classes' numbers, as floats


def test_a_class_that_is_masked_out_adds_nothing():
    logits, chances = np.float32([[[0, 0, -np.inf, 0, 0]]]), np.float32([[[0.5, 0.5, 0, 0, 0]]])
    [loss] = interpret(entropy_graph("f32", ("n", "t", 5)), [logits, chances])
    np.testing.assert_allclose(loss, np.log(4), rtol=1e-6)


def squared_error(left, right, dtype="f32"):
    x, y = wb.parameter("x", dtype, left), wb.parameter("y", dtype, right)
    return wb.Graph([x, y], [mean_squared_error(x, y)])


@pytest.mark.parametrize(
    ("left", "right"),
    [(("n", 1), ("n",)), (("n",), ("n", 1)), ((3, 1), (3,)), ((3, 1), (3, 2)), (("n", 1), ("m",))],
)
def test_a_target_never_stretches_the_prediction(left, right):
    with pytest.raises(wb.WorkbenchError, match="The target should have shape"):
        squared_error(left, right)


def test_a_target_may_be_stretched_only_where_its_type_says_so():
    x, row = LOGITS[0], LOGITS[1, :1]
    [loss] = interpret(squared_error(("n", 5), (1, 5)), [x, row])
    np.testing.assert_allclose(loss, ((x - row) ** 2).mean(), rtol=1e-6)
    with pytest.raises(wb.WorkbenchError):
        interpret(squared_error(("n", 5), ("m", 5)), [row, x])


def test_one_large_f16_error_does_not_overflow():
    x = np.float16([1000, *[0] * 99])
    assert interpret(squared_error((100,), (100,), "f16"), [x, x * 0])[0] == 10000
