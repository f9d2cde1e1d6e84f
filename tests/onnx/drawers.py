"""Random arguments for ONNX's ops: a list of operands, and options by name.

The op's schema decides whether an option is an attribute, an input, or not there in that opset.
"""

import random

import numpy as np
from onnx import numpy_helper

F16, F32, F64, I32, I64, I8, U8 = map(np.dtype, ["f2", "f4", "f8", "i4", "i8", "i1", "u1"])
OPSETS = (7, 8, 9, 10, 11, 12, 13, 14, 16, 17, 18, 19, 20, 21, 22, 23, 24)
DRAWERS = {}


class Draw(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(self.getrandbits(32))
        self.opset = self.choice(OPSETS)

    def pick(self, *options):
        return self.choice(options)

    def flag(self):
        return self.pick(None, 0, 1)

    def maybe(self, option):
        return self.pick(None, option)

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def shape(self, fewest=0, most=4, may_be_empty=True):
        extents = self.ints(self.randint(fewest, most), 1, 4)
        if extents and may_be_empty and self.random() < 0.1:
            extents[self.randrange(len(extents))] = 0
        return extents

    def array(self, shape, dtype=F32, low=-4, high=4):
        return self.numbers.uniform(low, high, shape).astype(dtype)

    def tensor(self, fewest=0, most=4, may_be_empty=True):
        return self.array(
            self.shape(fewest, most, may_be_empty), self.pick(F32, F32, F64, I32, I64)
        )

    def beside(self, x, **options):
        """An array that broadcasts to `x`."""
        shape = [self.pick(n, n, 1) for n in x.shape[self.randint(0, x.ndim) :]]
        return self.array(shape, **{"dtype": x.dtype, **options})

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def axes(self, rank, fewest=1):
        chosen = self.sample(range(rank), self.randint(min(fewest, rank), rank))
        return [axis - self.pick(0, rank) for axis in chosen]

    def indices(self, shape, extent):
        return self.numbers.integers(-extent, extent, shape, self.pick(I32, I64))

    def image(self, rank, channels=2):
        return self.array([self.pick(1, 2), channels, *self.ints(rank, 4, 8)])

    def window(self, kernel):
        rank, auto_pad = len(kernel), self.pick(None, None, "SAME_UPPER", "SAME_LOWER", "VALID")
        pads = [self.randrange(n) for n in kernel * 2]
        return {
            "kernel_shape": kernel,
            "strides": self.maybe([self.randint(1, n) for n in kernel]),
            "dilations": None if auto_pad else self.maybe(self.ints(rank, 1, 2)),
            "pads": None if auto_pad else self.maybe(pads),
            "auto_pad": auto_pad,
        }


def draws(op_types):
    return lambda function: DRAWERS.update(dict.fromkeys(op_types.split(), function))


@draws("""Abs Neg Sign Floor Ceil Round Relu Sigmoid Tanh Erf Softplus Softsign HardSwish Mish Size
    Identity NonZero IsNaN Elu Selu Celu LeakyRelu ThresholdedRelu HardSigmoid Shrink Gelu Swish
    IsInf Dropout Cast""")
def _(d, op):
    numbers = {
        name: d.maybe(d.uniform(0.1, 2)) for name in ["alpha", "beta", "gamma", "bias", "lambd"]
    }
    flags = {"detect_negative": d.flag(), "approximate": d.maybe("tanh"), "ratio": d.maybe(0.3)}
    # ONNX Runtime departs from the standard on a scalar's NonZero, and on the old Dropout's mask.
    flags |= {"#": 1} if d.opset < 12 else {}
    return [d.tensor(op == "NonZero")], numbers | flags | {"to": d.pick(1, 6, 7, 9, 10, 11)}


@draws("Add Sub Mul Div Mod Pow PRelu Equal Less GreaterOrEqual Sum Mean Max Min Where")
def _(d, op):
    x = d.tensor()
    other = d.beside(x, low=1) * x.dtype.type(d.pick(1, -1))
    if op == "Pow":
        return [abs(x), d.beside(x, dtype=d.pick(x.dtype, F32, I64), low=0)], {}
    if op in ("Sum", "Mean", "Max", "Min"):
        return [other, x, d.beside(x)][: d.randint(1, 3)], {}
    first = [d.beside(x) > 0] * (op == "Where")
    return [*first, x, np.asarray(other)], {"fmod": d.flag()}


@draws("Clip")
def _(d, op):
    x = d.tensor()
    return [x], {name: d.maybe(d.array((), x.dtype)) for name in ("min", "max")}


@draws("""ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare
    ReduceLogSum ReduceLogSumExp""")
def _(d, op):
    x = d.array(
        d.shape(0, 3, op not in ("ReduceMean", "ReduceLogSumExp")), d.pick(F32, F64), 0.5, 2
    )
    axes = d.maybe(d.axes(x.ndim, 0))
    return [x], {"axes": axes, "keepdims": d.flag(), "noop_with_empty_axes": d.flag()}


@draws("ArgMax ArgMin Softmax LogSoftmax Hardmax Flatten LpNormalization CumSum TopK Unique")
def _(d, op):
    # ONNX's converter, which saves an old Softmax of unknown rank, does not allow for empty data.
    x = d.tensor(1, may_be_empty=d.opset >= 13 and op not in ("ArgMax", "ArgMin", "Unique"))
    axis = d.axis(x.ndim)
    flags = ["keepdims", "select_last_index", "exclusive", "reverse", "largest"]
    k = d.randint(1, max(x.shape[axis], 1))
    options = {"axis": axis if op == "CumSum" else d.pick(axis, axis, None), "p": d.maybe(1)}
    options |= {"k": k, "K": [k], "sorted": d.flag() if op == "Unique" else None}
    return [x], options | {name: d.flag() for name in flags}


@draws("Shape Transpose Squeeze Unsqueeze Tile Expand Reshape")
def _(d, op):
    x = d.tensor()
    rank, extra = x.ndim, d.randint(1, 2)
    ones = [axis - d.pick(0, rank) for axis, n in enumerate(x.shape) if n == 1]
    new = [axis - d.pick(0, rank + extra) for axis in d.sample(range(rank + extra), extra)]
    split = d.randint(0, rank)
    merged = [*(d.pick(0, n) for n in x.shape[:split]), d.pick(-1, int(np.prod(x.shape[split:])))]
    grown = [d.pick(1, 3) if n == 1 else d.pick(1, n) for n in (1, *x.shape)][split:]
    return [x], {
        "start": d.maybe(d.randint(-5, 5)),
        "end": d.maybe(d.randint(-5, 5)),
        "perm": d.maybe(d.sample(range(rank), rank)) or None,
        "axes": d.maybe(ones[:extra]) or None if op == "Squeeze" else new,
        "repeats": d.ints(rank, 0, 2),
        "shape": merged if op == "Reshape" else grown,
        "allowzero": d.flag(),
    }


@draws("Slice")
def _(d, op):
    x = d.tensor(1)
    axes = d.axes(x.ndim)
    steps = [d.pick(1, 1, 2, -1, -3) if d.opset >= 10 else 1 for _ in axes]
    starts = [d.pick(d.randint(-5, 5), 0, 2**31) for _ in axes]
    ends = [d.pick(d.randint(-5, 5), 2**63 - 1 if step > 0 else -(2**63)) for step in steps]
    return [x], {"starts": starts, "ends": ends, "axes": d.maybe(axes), "steps": d.maybe(steps)}


@draws("Concat Split")
def _(d, op):
    x, count = d.tensor(1), d.randint(1, 3)
    axis = d.axis(x.ndim)
    if op == "Concat":
        parts = [np.repeat(x, d.randint(0, 2), axis) for _ in range(count)]
        return parts, {"axis": axis}
    cuts = sorted(d.ints(count - 1, 0, x.shape[axis]))
    split = d.maybe(np.diff([0, *cuts, x.shape[axis]]).tolist())
    return [x], {"axis": axis, "split": split, "num_outputs": None if split else count, "#": count}


@draws("Pad")
def _(d, op):
    mode = d.pick(None, "constant", "edge", "reflect", "wrap" if d.opset >= 19 else None)
    x = d.tensor(1, may_be_empty=mode in (None, "constant"))
    axes = d.maybe(d.axes(x.ndim)) if d.opset >= 18 else None
    extents = [x.shape[axis] for axis in axes or range(x.ndim)]
    least = -1 if mode in (None, "constant", "edge") else 0
    pads = [d.randint(least * (n > 2), n - 1 if mode == "reflect" else 2) for n in extents * 2]
    fill = d.maybe(d.array(d.pick((), (1,)), x.dtype))
    return [x], {"pads": pads, "mode": mode, "value": fill, "constant_value": fill, "axes": axes}


@draws("Gather GatherElements Scatter ScatterElements Compress")
def _(d, op):
    x = d.tensor(1, may_be_empty=False)
    axis = d.axis(x.ndim)
    if op == "Compress":
        return [x, d.array(d.randint(0, x.shape[axis])) > 0], {"axis": d.maybe(axis)}
    if op == "Gather":
        return [x, d.indices(d.shape(0, 2), x.shape[axis])], {"axis": axis}
    shape = [d.randint(1, n) for n in x.shape]
    shape[axis] = d.pick(0, 1, 1)
    updates = [d.array(shape, x.dtype)] * (op != "GatherElements")
    reduction = d.pick(None, "add", "mul", *["max", "min"] * (d.opset >= 18))
    return [x, d.indices(shape, x.shape[axis]), *updates], {"axis": axis, "reduction": reduction}


@draws("GatherND ScatterND")
def _(d, op):
    x = d.tensor(1, may_be_empty=False)
    batch = d.randrange(x.ndim) if op == "GatherND" and d.opset >= 12 else 0
    outer = [*x.shape[:batch], *d.pick((), (1,), (0,), (1, 1))]
    extents = x.shape[batch : d.randint(batch + 1, x.ndim)]
    indices = np.stack([d.indices(outer, n) for n in extents], -1).astype(I64)
    updates = [d.array([*outer, *x.shape[len(extents) :]], x.dtype)] * (op == "ScatterND")
    return [x, indices, *updates], {"batch_dims": batch, "reduction": d.maybe("add")}


@draws("OneHot")
def _(d, op):
    indices = d.array(d.shape(1, 2), d.pick(I64, F32), -5 * (d.opset >= 11), 5).round()
    depth = np.full(d.pick((), (1,)), 3, d.pick(I64, F32))
    options = {"depth": depth, "values": d.array(2, d.pick(I64, F32))}
    return [indices], options | {"axis": d.maybe(d.axis(indices.ndim + 1))}


@draws("Range")
def _(d, op):
    dtype = d.pick(F32, I32, I64)
    bounds = {"start": d.pick(0, 2, -3), "limit": d.randint(-6, 6), "delta": d.pick(1, -1, 2.5)}
    return [], {name: np.array(bound).astype(dtype) for name, bound in bounds.items()}


@draws("ConstantOfShape")
def _(d, op):
    value = numpy_helper.from_array(d.array(1, d.pick(F16, F32, I64, bool)))
    return [], {"input": d.shape(), "value": d.maybe(value)}


@draws("Trilu EyeLike Det")
def _(d, op):
    x = d.array([*d.shape(0, 1), 3, 3]) if op == "Det" else d.tensor(2, 2 + (op == "Trilu"))
    return [x], {"k": d.maybe(d.randint(-4, 4)), "upper": d.flag(), "dtype": d.maybe(7)}


@draws("DepthToSpace SpaceToDepth ReverseSequence")
def _(d, op):
    x = d.array([d.randint(1, 2), 4, 2, 4])
    options = {"blocksize": 2, "mode": d.maybe("CRD"), "batch_axis": 0, "time_axis": 1}
    return [x], options | {"sequence_lens": d.ints(len(x), 1, 4)}


@draws("MatMul Gemm Einsum")
def _(d, op):
    m, k, n = d.shape(3, 3)
    if op == "MatMul":
        dtype = d.pick(F32, I64)
        a, b = d.pick([k], [m, k], [2, 1, m, k]), d.pick([k], [k, n], [3, k, n])
        return [d.array(a, dtype), d.array(b, dtype)], {}
    if op == "Einsum":
        equation = d.pick(
            "ij,jk", "iJ, Jk -> ki", "...j,jk->...k", "ij,jk->", "Zj,ja", "ij,jk->ijk"
        )
        return [d.array([m, k]), d.array([k, n])], {"equation": equation}
    flips = {"transA": d.flag(), "transB": d.flag()}
    a, b = (
        d.array(s[:: -1 if flip else 1])
        for s, flip in zip(([m, k], [k, n]), flips.values(), strict=True)
    )
    c = d.maybe(d.beside(d.array([m, n])))
    return [a, b, c], flips | {"alpha": d.maybe(0.5), "beta": d.pick(None, 0.0, 2.0)}


@draws("Conv ConvTranspose")
def _(d, op):
    rank, group = d.pick(1, 2, 2, 3), d.pick(1, 2)
    x, window = d.image(rank), d.window(d.ints(rank, 1, 3))
    counts = (4, 2 // group) if op == "Conv" else (2, 4 // group)
    filters = d.array([*counts, *window["kernel_shape"]])
    strides = window["strides"] or [1] * rank
    sizes = [n * stride for n, stride in zip(x.shape[2:], strides, strict=True)]
    options = {
        "group": group,
        "kernel_shape": d.maybe(window["kernel_shape"]),
        "output_padding": d.maybe([d.randrange(stride) for stride in strides]),
        "output_shape": d.pick(None, None, sizes) if window["auto_pad"] != "VALID" else None,
    }
    return [x, filters, d.maybe(d.array(4))], window | options


@draws("MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool")
def _(d, op):
    rank = d.pick(1, 2, 2, 3)
    window = d.window(d.ints(rank, 1, 3))
    options = {"ceil_mode": d.flag(), "storage_order": d.flag(), "p": d.pick(None, 1, 3)}
    if not window["dilations"]:  # the oracles disagree on one dilated form; see docs/onnx.md
        options["count_include_pad"] = d.flag()
    return [d.image(rank)], window | options


@draws("""BatchNormalization InstanceNormalization GroupNormalization LRN
    MeanVarianceNormalization""")
def _(d, op):
    x = d.image(2 if op in ("LRN", "MeanVarianceNormalization") else d.randint(0, 3), 4)
    count = {"Batch": 4, "Insta": 2, "Group": 2}.get(op[:5], 0)
    options = {"epsilon": d.maybe(0.1), "num_groups": 2, "size": d.pick(1, 3, 5), "#": 1}
    options |= {"alpha": d.maybe(0.3), "axes": d.maybe([1, -1]), "momentum": d.maybe(0.5)}
    if op == "BatchNormalization" and d.opset >= 14 and d.pick(0, 1):
        options |= {"training_mode": 1, "#": 3}
    return [x, *(d.array(4, low=0.5) for _ in range(count))], options


@draws("LayerNormalization RMSNormalization")
def _(d, op):
    x = d.array(d.shape(1, may_be_empty=False))
    axis = d.maybe(d.axis(x.ndim))
    shape = x.shape[-1 if axis is None else axis :]
    scale = d.pick(d.array(shape), d.beside(d.array(shape)))
    bias = d.maybe(d.array(scale.shape)) if op == "LayerNormalization" else None
    return [x, scale, bias], {"axis": axis, "epsilon": 0.1}


@draws("Resize Upsample")
def _(d, op):
    x, mode = d.image(2), d.pick(None, "linear", "cubic" if d.opset >= 11 else None)
    axes = d.maybe(d.pick([2, 3], [-1, 2])) if d.opset >= 18 else None
    factors = [d.pick(1, 2, 1.5, 2.3, 0.5 if op == "Resize" else 3) for _ in range(2)]
    scales = np.array(factors if axes else [1, 1, *factors], F32)
    sizes = d.maybe([*x.shape[: 0 if axes else 2], *d.ints(2, 1, 11)]) if d.opset >= 11 else None
    coordinates = d.pick(None, "asymmetric", "align_corners", "pytorch_half_pixel")
    nothing = np.zeros(0, F32) if d.opset < 13 else None
    return [x], {
        "mode": mode,
        "roi": nothing,
        "scales": nothing if sizes else scales,
        "sizes": sizes,
        "axes": axes,
        "coordinate_transformation_mode": coordinates,
        "nearest_mode": d.pick(None, "floor", "ceil", "round_prefer_ceil"),
        "exclude_outside": d.flag() if mode == "cubic" else None,
        "cubic_coeff_a": d.maybe(-0.5),
        "antialias": d.flag() if mode else None,
        "keep_aspect_ratio_policy": d.pick(None, "not_larger")
        if sizes and axes == [2, 3]
        else None,
    }


@draws("GridSample")
def _(d, op):
    x, prefix = d.image(2), "bi" * (d.opset < 20)
    grid = d.array([len(x), 3, 2, 2], low=-1.8, high=1.8)
    mode = d.pick(None, "nearest", prefix + "linear", prefix + "cubic")
    padding = d.pick(None, "border", "reflection")
    return [x, grid], {"mode": mode, "padding_mode": padding, "align_corners": d.flag()}


@draws("RoiAlign")
def _(d, op):
    x, count = d.image(2), d.randint(0, 3)
    corners = np.sort(d.array([count, 2, 2], low=-1, high=9), 1).reshape(count, 4)
    return [x, corners, d.array(count, I64, 0, len(x))], {
        "mode": d.maybe("max"),
        "output_height": d.maybe(2),
        "output_width": 3,
        "sampling_ratio": d.maybe(2),
        "spatial_scale": d.maybe(0.5),
        "coordinate_transformation_mode": d.maybe("output_half_pixel"),
    }


@draws("NonMaxSuppression")
def _(d, op):
    count = d.randint(0, 6)
    return [d.array([2, count, 4], low=0), d.array([2, 2, count])], {
        "max_output_boxes_per_class": d.pick(None, [2], [2**63 - 1], 3),
        "iou_threshold": d.maybe(np.array([0.2], F32)),
        "score_threshold": d.maybe(np.array(0, F32)),
        "center_point_box": d.flag(),
    }


@draws("RNN GRU LSTM")
def _(d, op):
    direction = d.pick(None, "reverse", "bidirectional")
    ways, gates = 1 + (direction == "bidirectional"), {"RNN": 2, "GRU": 6, "LSTM": 8}[op]
    usual = {"RNN": ["Relu"], "GRU": ["HardSigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Relu"]}
    spell = d.pick(str, str.lower)
    shapes = {"B": [ways, 2 * gates], "initial_h": [ways, 3, 2], "initial_c": [ways, 3, 2]}
    options = {name: d.maybe(d.array(s) / 4) for name, s in (shapes | {"P": [ways, 6]}).items()}
    if d.pick(0, 1):
        options["activations"] = [spell(name) for name in usual[op] * ways]
        options["activation_alpha"] = d.pick([], [0.3] * ways) if op == "GRU" else d.maybe([])
        options["activation_beta"] = [0.4] * len(options["activation_alpha"] or ()) or None
    return [d.array(shape) / 4 for shape in ([4, 3, 5], [ways, gates, 5], [ways, gates, 2])], {
        "hidden_size": 2,
        "direction": direction,
        "sequence_lens": d.maybe(d.array(3, I32, 1, 5)),
        "clip": d.maybe(0.7),
        "linear_before_reset": d.flag(),
        "input_forget": d.flag(),
        **options,
    }


@draws("QuantizeLinear DequantizeLinear DynamicQuantizeLinear")
def _(d, op):
    shape, dtype = d.shape(1 if d.opset >= 13 else 2), d.pick(I8, U8)
    axis = d.axis(len(shape))
    layout = d.pick((), (1,), (shape[axis],) if d.opset >= 13 else ())
    scale, zero = d.array(layout, low=0.01, high=0.1), d.maybe(d.array(layout, dtype, 0, 100))
    x = d.array(shape, dtype, 0, 127) if op == "DequantizeLinear" else d.array(shape)
    return [x] if op == "DynamicQuantizeLinear" else [x, scale, zero], {"axis": axis}


@draws("MatMulInteger ConvInteger")
def _(d, op):
    shapes = ([2, 3, 4], [4, 2]) if op == "MatMulInteger" else ([1, 2, 5, 6], [2, 2, 2, 3])
    zeros = [d.maybe(d.array(d.pick((), (1,)), U8, 0, 200)) for _ in shapes]
    return [*(d.array(shape, U8, 0, 255) for shape in shapes), *zeros], d.window([2, 3])


@draws("DFT STFT")
def _(d, op):
    parts = d.pick(1, 2)
    onesided, length = d.pick(0, 1) if parts == 1 else 0, d.randint(2, 9)
    if op == "DFT":
        options = {"axis": d.pick(None, 1, 2, -2), "dft_length": d.maybe(length)}
        inverse = None if onesided else d.flag()
        return [d.array([2, 4, 5, parts]) / 32], options | {
            "inverse": inverse,
            "onesided": onesided,
        }
    window = d.maybe(d.array(length))
    options = {"window": window, "frame_length": length if window is None else d.maybe(length)}
    signal = d.array([2, 20, parts] if parts == 2 else d.pick([2, 20], [2, 20, 1]))
    return [signal / 64], options | {"frame_step": d.randint(1, 4), "onesided": onesided}


@draws("Attention")
def _(d, op):
    heads, past = d.pick(1, 2), d.pick(0, 3)
    q, k, v = d.array([2, 2, 3, 4]), d.array([2, heads, 5, 4]), d.array([2, heads, 5, 6])
    pasts = [d.array([2, heads, past, n]) if past else None for n in (4, 6)]
    mask = d.maybe(d.array(d.pick([3, 5 + past], [2, 1, 3, 5 + past])))
    options = {"is_causal": d.flag(), "scale": d.maybe(0.2), "softcap": d.maybe(2.0)}
    if d.pick(0, 1):
        q, k, v = (x.swapaxes(1, 2).reshape(2, x.shape[2], -1) for x in (q, k, v))
        options |= {"q_num_heads": 2, "kv_num_heads": heads}
    return [q, k, v, mask, *pasts], options | {"#": 3 if past else 1}
