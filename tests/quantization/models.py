"""Small models with the faults of real ones: outlier channels, and layers that matter more."""

import numpy as np

import workbench as wb
from tests.passes.support import in_onnx_runtime
from workbench import ops


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def dense(x, width, name, seed=0, scale=1.0):
    depth = x.shape[-1]
    with wb.scope(name):
        weights = wb.constant(normal(depth, width, seed=seed) * scale / depth**0.5, "f32")
        return ops.MatMul()(x, weights, name=f"{name}_product") + normal(width, seed=seed) / 4


def encoder(tied=False):
    """Two of its norm's channels are 40 times the others, as in trained transformers."""
    ids = wb.parameter("ids", "i64", ("batch", "length"))
    table = wb.constant(normal(200, 32), name="table")
    x = ops.Gather()(table, ids, name="embedding")
    gains = np.ones(32, np.float32)
    gains[[3, 17]] = 40
    with wb.scope("block"):
        normed = ops.LayerNorm()(x, wb.constant(gains), wb.constant(normal(32)), name="norm")
        hidden = ops.relu(dense(normed, 64, "up", scale=1 / gains[:, None]))
        x = x + dense(hidden, 32, "down", seed=1)
    return wb.Graph([ids], {"y": x @ table.T if tied else dense(x, 24, "head", seed=2)})


def sentences(count, seed=0):
    generator = np.random.default_rng(seed)
    return [{"ids": generator.integers(0, 200, (1, 20 + i % 3))} for i in range(count)]


def convolutional(groups=1):
    """A residual network whose channels differ in range by a factor of 100."""
    x = wb.parameter("x", "f32", ("batch", 3, 10, 10))
    spread = np.geomspace(0.1, 10, 16, dtype=np.float32)

    def layer(x, name, seed, size=3, out=1, into=1, groups=1):
        filters = normal(16, x.shape[1] // groups, size, size, seed=seed)
        filters = filters / filters[0].size ** 0.5 * np.reshape(out, (-1, 1, 1, 1))
        filters = wb.constant(filters * np.reshape(into, (-1, 1, 1)), "f32")
        pads = {"pads_before": (size // 2,) * 2, "pads_after": (size // 2,) * 2}
        bias = wb.constant(normal(16, seed=seed) * out / 4, "f32")
        return ops.Convolution(groups=groups, **pads)(x, filters, bias, name=name)

    stem = ops.max_pool(ops.relu(layer(x, "stem", 0)), 2, 2)
    inner = ops.relu(layer(stem, "first", 1, out=spread))
    inner = ops.relu(layer(inner, "second", 2, into=1 / spread))
    joined = ops.relu(layer(inner, "third", 3, 1, groups=groups) + stem)
    pooled = ops.relu(layer(joined, "last", 4)).mean((2, 3))
    head = ops.Gemm(transpose_b=True)
    y = head(pooled, wb.constant(normal(12, 16)), wb.constant(normal(12)), name="head")
    return wb.Graph([x], {"y": y})


def images(count, seed=0):
    return [{"x": normal(1, 3, 10, 10, seed=seed * 1000 + i)} for i in range(count)]


def quantize(graph, *arguments, **options):
    return wb.quantize(graph, *arguments, **{"backend": "interpreter", "progress": False} | options)


def error_in_onnx_runtime(item, graph, samples, folder):
    """Of the saved file with every fusion on, on samples of one shape taken as a batch."""
    (name,) = graph.input_names
    batch = [np.concatenate([x[name] for x in samples if x[name].shape == samples[0][name].shape])]
    (expected,) = in_onnx_runtime(graph, batch, folder)
    (actual,) = in_onnx_runtime(item, batch, folder, folder / "fused.onnx")
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
