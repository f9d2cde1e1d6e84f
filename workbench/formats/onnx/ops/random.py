"""Random numbers."""

from __future__ import annotations

from workbench import ops
from workbench.formats.onnx.ops.shapes import as_vector
from workbench.formats.onnx.registry import Ints, operand, reads, writes
from workbench.formats.onnx.types import dtype_of
from workbench.formats.onnx.write.lowering import Lowering, Written
from workbench.ir import DType, Value, constant


def _drawn(
    kind: type[ops.Random], like: Value | None, shape: Ints, dtype: int, seed: float | None
) -> Value:
    element = like.dtype if like is not None and not dtype else dtype_of(dtype)
    extents = operand(shape) if like is None else ops.shape_of(like)
    return kind(element, _whole(seed))(extents)


def _whole(seed: float | None) -> int | None:
    return None if seed is None else int(seed)


def _stretched(x: Value, scale: float, shift: float) -> Value:
    scaled = x if scale == 1 else x * scale
    return scaled if shift == 0 else scaled + shift


@reads("RandomUniform", "RandomUniformLike")
def read_uniform(
    like: Value | None = None,
    *,
    low: float,
    high: float,
    shape: Ints = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Value:
    return _stretched(_drawn(ops.RandomUniform, like, shape, dtype, seed), high - low, low)


@reads("RandomNormal", "RandomNormalLike")
def read_normal(
    like: Value | None = None,
    *,
    mean: float,
    scale: float,
    shape: Ints = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Value:
    return _stretched(_drawn(ops.RandomNormal, like, shape, dtype, seed), scale, mean)


@reads("Bernoulli")
def read_bernoulli(chance: Value, *, dtype: int = 0, seed: float | None = None) -> Value:
    """ONNX's function body compares the wrong way round."""
    drawn = _drawn(ops.RandomUniform, ops.widened(chance), (), 0, seed)
    return ops.convert(drawn < ops.widened(chance), dtype_of(dtype) if dtype else chance.dtype)


@reads("Multinomial")
def read_multinomial(
    logits: Value, *, dtype: int, sample_size: int, seed: float | None = None
) -> Value:
    edges = ops.cumsum(ops.softmax(ops.widened(logits)))[:, None, :]
    shape = ops.shape_tensor([logits.shape[0], sample_size, 1], logits)
    drawn = ops.random_uniform(shape, edges.dtype, _whole(seed)) * edges[..., -1:]
    return ops.sum(ops.convert(edges[..., :-1] <= drawn, dtype_of(dtype)), -1)


@writes(ops.RandomUniform, ops.RandomNormal)
def write_random(out: Lowering, op: ops.Random, shape: Value) -> Written:
    if op.dtype.bits < 32:  # ONNX Runtime has no kernels for these
        return ops.convert(type(op)(DType.f32, op.seed)(shape), op.dtype)
    options = {"dtype": op.dtype, "seed": None if op.seed is None else float(op.seed)}
    if shape.type.integers is not None:
        return out.node(op.label, shape=shape.type.integers, **options)
    if isinstance(shape.op, ops.ShapeOf) and shape.inputs[0].dtype is op.dtype:
        return out.node(op.label + "Like", shape.inputs[0], **options)
    like = ops.Broadcast()(constant(0, op.dtype), as_vector(shape))
    return out.node(op.label + "Like", like, **options)
