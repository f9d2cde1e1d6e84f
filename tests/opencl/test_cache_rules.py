"""The rules that make CachedAttention of what exporters write. The source graph is the oracle."""

import numpy as np
import pytest

import workbench as wb
from tests.support import interpret
from workbench import ops
from workbench.backends.opencl.passes.cached_attention import fuse_cached_attention
from workbench.ir import dims

HEADS, GROUPS, DEPTH = 4, 2, 8
SHAPES = {
    "x": ("batch", "new", (HEADS + 2 * GROUPS) * DEPTH),
    "angles": ("batch", 1, "new", DEPTH),
    "mask": ("batch", 1, "new", "total"),
    "past_k": ("batch", GROUPS, "past", DEPTH),
    "past_v": ("batch", GROUPS, "past", DEPTH),
}
GAIN = np.linspace(0.5, 2, DEPTH, dtype=np.float32)


def turned(x, angles):
    half = x.shape[-1] // 2
    return x * ops.cos(angles) + ops.concat([-x[..., half:], x[..., :half]], -1) * ops.sin(angles)


def partly_turned(x, angles):
    return ops.concat([turned(x[..., :4], angles[..., :4]), x[..., 4:]], -1)


def woven(x, angles):
    """As GPT-J does it, before the heads are moved to the front."""
    x, angles = x.transpose(0, 2, 1, 3), angles.transpose(0, 2, 1, 3)
    pairs = ops.concat([-x[..., 1::2][..., None], x[..., ::2][..., None]], -1)
    y = ops.sin(angles) * pairs.reshape(*x.shape) + ops.cos(angles) * x
    return y.transpose(0, 2, 1, 3)


def by_members(x, angles, sign=ops.subtract):
    a, b, cos, sin = x[..., :3], x[..., 3:6], ops.cos(angles[..., :3]), ops.sin(angles[..., :3])
    return ops.concat([sign(a * cos, b * sin), a * sin + b * cos, x[..., 6:]], -1)


def repeated(x):
    spread = ops.broadcast_to(x[:, :, None], (*x.shape[:2], HEADS // GROUPS, *x.shape[2:]))
    return spread.reshape(x.shape[0], HEADS, *x.shape[2:])


def tiled(x):
    """Head h is then the copy of head h % GROUPS, which is another grouping."""
    spread = ops.broadcast_to(x[:, None], (x.shape[0], HEADS // GROUPS, *x.shape[1:]))
    return spread.reshape(x.shape[0], HEADS, *x.shape[2:])


def cut_from_a_buffer(scores):
    """The causal mask of older exports of GPT-2, whose extents are capped by the buffer's."""
    new, total = scores.shape[2:]
    bounds = (ops.shape_tensor(each, scores) for each in ([total - new, 0], [total, total]))
    seen = ops.Slice((0, 1))(np.tri(16, dtype=bool), *bounds)
    return ops.select(seen, scores, np.finfo(np.float32).min)


def layer(for_q=turned, for_k=None, repeat=repeated, scores=lambda s: s * 0.3, mask=None):
    inputs = [wb.parameter(name, "f32", shape) for name, shape in SHAPES.items()]
    x, angles, added, past_k, past_v = inputs
    heads = x.reshape(*x.shape[:2], HEADS + 2 * GROUPS, DEPTH).transpose(0, 2, 1, 3)
    q, k, v = ops.split(heads, [HEADS, GROUPS, GROUPS], 1)
    keys = ops.concat([past_k, (for_k or for_q)(k, angles)], 2)
    values = ops.concat([past_v, v], 2)
    products = for_q(q, angles) @ repeat(keys).transpose(0, 1, 3, 2)
    y = ops.softmax(scores(products) + (mask(keys) if mask else added)) @ repeat(values)
    return wb.Graph(inputs, [y, keys, values])


def lowered(graph):
    """The graph after the rules, which must have kept its values."""
    result = wb.optimize(graph, ["default", fuse_cached_attention]).graph
    for new, past in (3, 0), (1, 5):
        sizes, rng = (
            {"batch": 2, "new": new, "past": past, "total": new + past},
            np.random.default_rng(0),
        )
        shapes = ([dims.substitute(n, sizes) for n in x.shape] for x in graph.inputs)
        arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
        for ours, theirs in zip(interpret(result, arrays), interpret(graph, arrays), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)
    return result


def extras_of(graph):
    found = [node.op for node in graph.order if isinstance(node.op, ops.CachedAttention)]
    return " ".join(found[0].extras) if found else None


@pytest.mark.parametrize(
    ("options", "extras"),
    [
        ({"for_q": lambda x, _: x}, "mask"),
        ({}, "cosines sines mask"),
        ({"for_q": partly_turned}, "cosines sines mask"),
        ({"for_q": woven}, "cosines sines mask"),
        ({"for_q": by_members}, "cosines sines mask"),
        ({"scores": lambda s: ops.tanh(s * 0.3 / 2) * 2}, "cosines sines mask"),
        ({"scores": lambda s: ops.tanh(s) * -3}, "cosines sines mask"),
        (
            {"for_q": lambda x, t: turned(ops.rms_norm(x, GAIN), t)},
            "q_gain k_gain cosines sines mask",
        ),
        ({"for_k": lambda x, t: ops.rms_norm(turned(x, t), GAIN)}, "k_gain mask"),
        ({"for_q": lambda x, t: ops.rms_norm(turned(x, t), GAIN)}, "q_gain k_gain mask"),
        ({"scores": cut_from_a_buffer}, "cosines sines mask"),
        # These only look alike.
        ({"for_q": lambda x, t: by_members(x, t, ops.add)}, "mask"),
        ({"for_k": lambda x, t: turned(x, t * 2)}, "mask"),
        ({"for_k": woven}, "mask"),
        (
            {"for_q": lambda x, t: ops.concat([turned(x[..., :4], t[..., :4]), x[..., :4]], -1)},
            "mask",
        ),
        ({"for_q": lambda x, t: x * t + ops.concat([-x[..., :4], x[..., 4:]], -1) * t}, "mask"),
        ({"for_q": lambda x, _: ops.rms_norm(x, GAIN, axis=-2)}, "mask"),
        ({"repeat": tiled}, None),
    ],
)
def test_what_is_absorbed(options, extras):
    assert extras_of(lowered(layer(**options))) == extras


@pytest.mark.parametrize("wide_products", [False, True])
@pytest.mark.parametrize("is_rounded", [False, True])
def test_an_f16_cache_under_an_f32_softmax(wide_products, is_rounded, rng):
    """A result that stays in f32 has digits that the op would round away."""
    shapes = [(1, 2, 3, 8)] * 3 + [(1, 2, 5, 8)] * 2
    inputs = [wb.parameter(f"x{n}", "f16", shape) for n, shape in enumerate(shapes)]
    q, k, v, past_k, past_v = inputs
    keys, values = ops.concat([past_k, k], 2), ops.concat([past_v, v], 2)
    factors = map(ops.widened, (q, keys)) if wide_products else (q, keys)
    y = ops.softmax(ops.widened(ops.MatMul(transpose_b=True)(*factors))) @ ops.widened(values)
    graph = wb.Graph(inputs, [y.astype("f16") if is_rounded else y, keys, values])
    result = wb.optimize(graph, ["default", fuse_cached_attention]).graph
    assert extras_of(result) == ("" if is_rounded else None)
    arrays = [rng.normal(size=shape).astype(np.float16) for shape in shapes]
    for ours, theirs in zip(interpret(result, arrays), interpret(graph, arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=5e-3, strict=True)


def test_a_mask_that_reads_the_present_keys_is_declined_with_the_reason():
    graph = lowered(layer(mask=lambda keys: keys.sum((1, 3))[:, None, None]))
    [node] = [node for node in graph.order if isinstance(node.op, ops.Attention)]
    [miss, *_] = fuse_cached_attention.explain(graph, node)
    assert "an operand is computed from the present keys or values" in str(miss)


def test_a_layer_is_one_launch_that_keeps_its_origins_and_passes_the_check():
    graph, rng = layer(), np.random.default_rng(0)
    shapes = [(2, 1, 64), (2, 1, 1, 8), (2, 1, 1, 6), (2, 2, 5, 8), (2, 2, 5, 8)]
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    exe = wb.compile(graph, target="cpu", check=True, inputs=arrays)
    for ours, theirs in zip(exe(*arrays), interpret(graph, arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    assert exe.trace.first_bad is None
    [kernel] = [each for each in exe.kernels if each.candidate == "flash_decoding"]
    absorbed = {"Softmax", "MatMul", "Concat", "Negative"}
    assert {node.name for node in graph.order if node.op.label in absorbed} <= set(kernel.origins)
