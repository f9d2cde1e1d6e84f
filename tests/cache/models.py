"""A model that is just large enough for every kind of entry, and NumPy's result for it."""

import numpy as np
import onnx

import workbench as wb
from workbench.cache import store

WIDTH, LAYERS = 256, 14
RESULT_KINDS = ("graphs", "passes", "plans", "weights")
X = np.random.default_rng(9).normal(size=(5, WIDTH)).astype(np.float32)


def weights(seed=0):
    rng = np.random.default_rng(seed)
    shapes = [((WIDTH, WIDTH), WIDTH**-0.5), ((WIDTH,), 0.1)]
    return [[rng.normal(0, s, shape).astype("f4") for shape, s in shapes] for _ in range(LAYERS)]


def model(layers=None):
    x = y = wb.parameter("x", "f32", ("batch", WIDTH))
    for index, (matrix, bias) in enumerate(layers or weights()):
        product = y @ wb.constant(matrix, name=f"w{index}").transpose(1, 0)
        y = wb.ops.tanh(product + wb.constant(bias, name=f"b{index}")) + y
    return wb.Graph([x], {"y": y}, "mlp")


def expected(layers=None, x=X, activation=np.tanh):
    y = x.astype(np.float64)
    for matrix, bias in layers or weights():
        y = activation(y @ matrix.T + bias) + y
    return y


def assert_right(outputs, *arguments, **options):
    np.testing.assert_allclose(outputs[0], expected(*arguments, **options), rtol=1e-3, atol=1e-3)


def saved(layers=None, external=False, path="m.onnx"):
    wb.save(model(layers), path)
    if external:
        onnx.save(onnx.load(path), path, save_as_external_data=True, location=f"{path}.data")
    return path


def start(path="m.onnx", **options):
    """As a new process would. Gives the executable, its outputs, and the kinds that had a hit."""
    store.activity.clear()
    executable = wb.compile(wb.load(path), **options)
    return executable, executable(X), hits()


def hits():
    return {kind for kind in RESULT_KINDS if store.activity[kind].hits}


def reasons(kind):
    return " ".join(wb.cache.info().kinds[kind].not_stored)
