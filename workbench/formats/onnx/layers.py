"""temp"""

from __future__ import annotations
from typing import Any
from workbench import ops
from workbench.formats.onnx.registry import *
from workbench.ir import Value


def window(auto_pad="NOTSET", pads=(), strides=(), dilations=()):
    half = len(pads) // 2
    auto = {
        "NOTSET": "",
        "": "",
        "VALID": "",
        "SAME_UPPER": "same_upper",
        "SAME_LOWER": "same_lower",
    }[auto_pad]
    return dict(
        strides=strides,
        dilations=dilations,
        pads_before=pads[:half],
        pads_after=pads[half:],
        auto_pad=auto,
    )


@reads("Conv")
def conv(x, w, b=None, *, group, kernel_shape=(), **o):
    return ops.Convolution(groups=group, **window(**o))(x, w, *present(b))


@reads("MaxPool")
def mp(x, *, kernel_shape, ceil_mode=0, storage_order=0, **o):
    return ops.MaxPool(kernel=kernel_shape, ceil_mode=bool(ceil_mode), **window(**o))(x)


@reads("AveragePool")
def ap(x, *, kernel_shape, ceil_mode=0, count_include_pad=0, **o):
    return ops.AvgPool(
        kernel=kernel_shape,
        ceil_mode=bool(ceil_mode),
        count_padding=bool(count_include_pad),
        **window(**o),
    )(x)


@reads("MatMul")
def mm(a, b):
    return a @ b


@reads("Gemm")
def gemm(a, b, c=None, *, alpha, beta, transA, transB):
    return ops.gemm(a, b, c, alpha, beta, bool(transA), bool(transB))


@reads("Softmax")
def sm(x, *, axis, node):
    return ops.softmax(x, axis if node.opset >= 13 else range(axis % x.rank, x.rank))


@reads("LayerNormalization")
def ln(x, s, b=None, *, axis, epsilon, stash_type):
    return ops.layer_norm(x, s, b, axis, epsilon)


@reads("BatchNormalization")
def bn(x, s, b, m, v, *, epsilon, momentum, training_mode=0, spatial=1):
    return ops.batch_norm(x, s, b, m, v, epsilon)


@reads("Resize", since=11)
def rs(
    x,
    roi=None,
    scales=None,
    sizes=None,
    *,
    mode,
    coordinate_transformation_mode,
    nearest_mode,
    cubic_coeff_a,
    exclude_outside,
    extrapolation_value,
    antialias=0,
    keep_aspect_ratio_policy="",
):
    return ops.Resize(
        tuple(range(x.rank)),
        () if sizes is not None else tuple(known(scales).tolist()),
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
    )(x, *present(sizes))
