"""Products and convolutions as dot-product and matrix units take them: in steps of 32 bytes.

This is the part that does not depend on the unit: where the rows of the data lie, the packed
weights, and the zero points. `gpu/steps.cl` has the layout.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from workbench import ops
from workbench.backends.opencl.codegen import element_types
from workbench.backends.opencl.codegen.addressing import Coordinates, offset_macro
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.codegen.sizes import always_divides, always_equal, ceil_div, round_up
from workbench.backends.opencl.codegen.tensors import TensorView
from workbench.backends.opencl.kernels.gpu.matrices import Matrices, starts_on_words
from workbench.backends.opencl.kernels.gpu.occupancy import largest_group, typical
from workbench.backends.opencl.kernels.gpu.windows import (
    LEAST_FEATURES_FOR_A_PRODUCT,
    VARIABLE_FILTERS,
    Window3D,
)
from workbench.backends.opencl.plan.candidates import Declined, Site
from workbench.ir import DType, Layout

BYTES = (DType.u8, DType.i8)
STEP_BYTES = 32
STEP_WORDS = 8
WIDEST_TILE = 32  # the columns are padded to a multiple of it

_WINDOWS_IN_A_BUFFER = 8  # 512 MiB of staged windows on most GPUs


@dataclass(frozen=True)
class Operand:
    """Batches of rows, each of `taps` runs of `channels` elements."""

    tensor: TensorView
    batches: int
    rows: int
    channels: int
    code: Sequence[Code]
    """Defines `ELEMENT_AT(batch, row, tap, channel)`."""
    taps: int = 1
    step_stride: int | None = None
    """The distance between the steps of a run; None if it must be staged to have whole ones."""
    has_padding: bool = False

    @staticmethod
    def of_matrices(tensor: TensorView, batch_rank: int) -> Operand:
        """From (batch..., row..., depth)."""
        last = tensor.rank - 1
        axes = {"batch": range(batch_rank), "row": range(batch_rank, last), "tap": []}
        code = offset_macro("ELEMENT_AT", tensor, axes | {"channel": [last]})
        batches, rows = math.prod(tensor.shape[:batch_rank]), math.prod(tensor.shape[batch_rank:-1])
        stride = step_stride(tensor, last)
        return Operand(tensor, batches, rows, tensor.shape[last], [code], step_stride=stride)

    @staticmethod
    def of_window(window: Window3D) -> Operand:
        """A batch is a group of filters, and a row is an output pixel of any image."""
        sizes, data, axes = window.sizes, window.data, window.axes.values()
        is_in_place = reads_blocks(sizes["GROUPS"], sizes["GROUP_CHANNELS"], data.dtype)
        code = Code('#include "gpu/window_offsets.cl"\n', sizes=sizes)
        defines = Code("".join(f"#define {name} {n}\n" for name, n in window.defines.items()))
        return Operand(
            data,
            sizes["GROUPS"],
            sizes["IMAGES"] * math.prod(axis.outputs for axis in axes),
            sizes["GROUP_CHANNELS"],
            [defines, window.data_code, code],
            math.prod(axis.taps for axis in axes),
            step_stride(data, 1) if is_in_place else None,
            not all(always_equal(n, 0) for axis in axes for n in (axis.before, axis.after)),
        )

    @property
    def steps(self) -> int:
        """Of one run."""
        return ceil_div(self.channels, step_length(self.tensor.dtype))

    @property
    def is_ragged(self) -> bool:
        """Whether the last step of a run may reach past its channels."""
        return not always_divides(step_length(self.tensor.dtype), self.channels)

    def staged(self, site: Site, zero: Sequence[Code], rows: int) -> tuple[Launch, Operand]:
        """A launch that copies it into `rows` rows of one run of whole steps, and that copy."""
        dtype, depth = self.tensor.dtype, self.taps * self.channels
        length = step_length(dtype)
        steps = ceil_div(depth, length)
        layout = Layout("steps", (0, 2, 1), ((2, length),))
        copy = site.scratch(dtype, (self.batches, rows, steps * length), layout)
        words = self.batches * steps * rows * STEP_WORDS
        launch = Launch(
            "gpu/stage_steps.cl",
            work=(words,),
            group=(largest_group(site.device),),
            reads={"data": self.tensor.as_bits()},
            writes={"staged": TensorView(DType.u32, (words,), (1,), copy.storage)},
            sizes={
                "BATCHES": self.batches,
                "ROWS": self.rows,
                "PADDED_ROWS": rows,
                "CHANNELS": self.channels,
                "STEPS": steps,
            },
            defines={"TAPS": self.taps},
            code=[*zero, *self.code],
        )
        return launch, Operand.of_matrices(copy, 1)


@dataclass(frozen=True)
class StepProduct:
    """All that a kernel needs to multiply `data` by `weights`, and to finish the sums."""

    site: Site
    staging: Sequence[Launch]
    data: Operand
    weights: TensorView
    columns: int
    typical_shape: tuple[int, int, int]
    """The numbers of batches, rows and columns that tiles are chosen for."""
    coordinates: Coordinates
    """The axes of the output that "batch", "row" and "column" run over."""
    is_grouped: bool = False
    """Whether the batches lie side by side along the columns."""
    zero: Sequence[Code] = ()
    """Defines `DATA_ZERO(row)`, if the data has a zero point."""
    terms: dict[str, TensorView] = field(default_factory=dict)
    """What `gpu/steps_result.cl` adds to the sums."""

    @property
    def sizes(self) -> dict[str, int]:
        assert self.data.step_stride is not None
        return {
            "BATCHES": self.data.batches,
            "ROWS": self.data.rows,
            "COLUMNS": self.columns,
            "PADDED_COLUMNS": round_up(self.columns, WIDEST_TILE),
            "CHANNELS": self.data.channels,
            "TAPS": self.data.taps,
            "STEPS": self.data.steps,
            "STEP_STRIDE": self.data.step_stride,
        }

    @property
    def defines(self) -> dict[str, int]:
        return {"UNSIGNED_BYTES": self.data.tensor.dtype is DType.u8}

    @property
    def operands(self) -> dict[str, TensorView]:
        return {"data": self.data.tensor, "weights": self.weights}

    def storing(self, width: int) -> list[Code]:
        """Defines `STORE_RESULT(sums, batch, row, column)`, and their type `RESULTS`."""
        results = element_types.computing_type(self.site.result.dtype, width)
        return [
            *self.zero,
            Code(f"#define RESULTS {results}\n#define GROUPED {int(self.is_grouped)}\n"),
            self.site.store("STORE_FEATURES", self.coordinates, "column", width, aligned=True),
            Code('#include "gpu/steps_result.cl"\n'),
        ]


Multiplier = Callable[[StepProduct], "list[Launch] | Declined"]
"""Gives the launches of a product, apart from its staging."""


def step_length(dtype: DType) -> int:
    return STEP_BYTES // dtype.itemsize


def step_stride(tensor: TensorView, axis: int) -> int | None:
    """The distance between the steps along `axis`, if each can be read whole, as 8 words."""
    length = step_length(tensor.dtype)
    is_blocked = tensor.block == (axis, length)
    is_adjacent = tensor.block is None and always_equal(tensor.strides[axis], 1)
    if not is_blocked and not (is_adjacent and always_divides(length, tensor.shape[axis])):
        return None
    if not starts_on_words(tensor, axis):
        return None
    return tensor.strides[axis] if is_blocked else length


def reads_blocks(groups: int, channels: object, dtype: DType) -> bool:
    """Whether a convolution with so many channels in a group reads them in place, in blocks.

    If not, its windows are staged: blocks would be mostly padding, or would straddle two groups.
    """
    length = step_length(dtype)
    if not isinstance(channels, int):
        return False
    return channels % length == 0 or (groups == 1 and channels > length // 4)


def in_blocks(dtype: DType, rank: int) -> Layout:
    """The layout of images in which each block of channels is one step."""
    length = step_length(dtype)
    return Layout(f"blocked{length}", tuple(range(rank)), ((1, length),))


def matmul_in_steps(op: ops.MatMul, site: Site, multiply: Multiplier) -> list[Launch] | Declined:
    """`site` may be that of an IntegerMatMul, whose further operands are the zero points."""
    if site.inputs[0].dtype in BYTES and (refusal := _unsuitable_integers(site)):
        return refusal
    matrices = Matrices.of(op, site)
    b, batch_rank = matrices.b, len(matrices.batch_shape)
    if b.dtype in BYTES and (not matrices.shares_b or any(x.rank > 1 for x in site.inputs[2:])):
        return Declined("it takes one matrix of weights, and zero points of one axis at most")
    by_column = b.transposed((*range(b.rank - 2), b.rank - 1, b.rank - 2))
    columns, data = b.shape[-1], Operand.of_matrices(matrices.a, batch_rank)
    shape = typical(matrices.batch_shape, 1), typical(matrices.row_shape), typical([columns])
    zero = _data_zero(site, matrices.row_shape)
    product = StepProduct(
        site, [], data, by_column, columns, shape, matrices.coordinates, zero=zero
    )
    product = _with_whole_steps(product)
    if b.is_constant and matrices.shares_b:
        return _on_constants(product, multiply, lambda w: w.reshape(1, *w.shape[-2:], 1))
    weights = Operand.of_matrices(by_column, batch_rank)
    staging, _ = weights.staged(site, (), round_up(columns, WIDEST_TILE))
    staged = staging.writes["staged"]
    return _launches(
        replace(product, staging=[*product.staging, staging], weights=staged), multiply
    )


def convolution_in_steps(
    op: ops.Convolution, site: Site, multiply: Multiplier
) -> list[Launch] | Declined:
    """`site` may be that of an IntegerConvolution, whose further operands are the zero points."""
    images, filters = site.inputs[:2]
    is_integer = images.dtype in BYTES
    if is_integer and (refusal := _unsuitable_integers(site)):
        return refusal
    if is_integer and any(zero.size > 1 for zero in site.inputs[2:3]):
        return Declined("the data has more than one zero point")
    if not filters.is_constant:
        return VARIABLE_FILTERS
    groups, features = op.groups, filters.shape[0] // op.groups
    if groups > 1 and features < LEAST_FEATURES_FOR_A_PRODUCT:
        return Declined(f"a group has {features} features, too few for a matrix product")
    if reads_blocks(groups, filters.shape[1], images.dtype) and step_stride(images, 1) is None:
        images = site.arranged(images, in_blocks(images.dtype, images.rank))
    window = Window3D.of(op, replace(site, inputs=(images, filters)))
    data = Operand.of_window(window.flattened() if window.is_pointwise else window)
    if data.step_stride is None and data.taps > 1:
        windows = data.batches * data.rows * data.taps * data.channels * images.dtype.itemsize
        if windows > site.device.max_buffer_bytes // _WINDOWS_IN_A_BUFFER:
            return Declined("a copy of all its windows would take too much memory")
    bias = zip(["bias"], site.inputs[2:], strict=False)
    count, _, *space = site.output.shape
    product = StepProduct(
        site,
        [],
        data,
        filters,
        features,
        (groups, typical([count], 1) * typical(space, 1024), typical([features])),
        {"batch": [], "row": [0, *range(2, images.rank)], "column": [1]},
        is_grouped=True,
        zero=_data_zero(site, ()),
        terms={} if is_integer else {name: site.dense(x) for name, x in bias},
    )

    def grouped(filters: np.ndarray) -> np.ndarray:
        return filters.reshape(groups, len(filters) // groups, filters.shape[1], -1)

    return _on_constants(_with_whole_steps(product), multiply, grouped)


def _with_whole_steps(product: StepProduct) -> StepProduct:
    data = product.data
    if data.step_stride is not None:
        return product
    staging, copy = data.staged(product.site, product.zero, data.rows)
    return replace(product, staging=[staging], data=copy)


def _launches(product: StepProduct, multiply: Multiplier) -> list[Launch] | Declined:
    launches = multiply(product)
    return launches if isinstance(launches, Declined) else [*product.staging, *launches]


def _on_constants(
    product: StepProduct, multiply: Multiplier, grouped: Callable[[np.ndarray], np.ndarray]
) -> list[Launch] | Declined:
    """`grouped` gives the weights as (batches, columns, channels, taps)."""
    site, weights, runs = product.site, product.weights, product.data.taps
    key = product.is_grouped and product.data.batches, runs

    def packed(name: str, change: Callable[[np.ndarray], np.ndarray]) -> TensorView:
        return site.pack(
            weights, (name, *key), lambda w: _in_steps(change(grouped(w)), runs), DType.u32
        )

    if weights.dtype not in BYTES:
        return _launches(replace(product, weights=packed("steps", lambda w: w)), multiply)

    # Unsigned weights are moved down by 128, and their zero points with them.
    shift = 128 if weights.dtype is DType.u8 else 0
    constants = [weights, *site.inputs[3:]]

    def by_feature(name: str, compute: Callable[..., np.ndarray]) -> TensorView:
        def pack(array: np.ndarray, zero: np.ndarray | int = 0) -> np.ndarray:
            array = grouped(array)
            rows = array.reshape(len(array) * array.shape[1], -1)
            zeros = np.broadcast_to(np.int32(zero).ravel(), len(rows))
            return compute(rows, zeros).astype(np.int32)

        return site.pack(constants, (name, product.is_grouped), pack, DType.i32)

    terms, before = {}, list(product.staging)
    if product.zero:
        terms["column_sums"] = by_feature(
            "centred sums", lambda rows, zeros: rows.sum(1, np.int64) - zeros * rows.shape[1]
        )
    if np.any(np.asarray(site.inputs[3].value if site.inputs[3:] else 0, np.int32) != shift):
        ones = packed("ones in steps", lambda w: np.ones(w[:, :1].shape, np.int8))
        terms["row_sums"], summing = _row_sums(product, ones)
        terms["weight_zeros"] = by_feature("signed zeros", lambda _, zeros: zeros - shift)
        launches = multiply(summing)
        if isinstance(launches, Declined):
            return launches
        before += launches
    signed = packed("signed steps", lambda w: (w.view(np.uint8) ^ np.uint8(shift)).view(np.int8))
    return _launches(replace(product, staging=before, weights=signed, terms=terms), multiply)


def _row_sums(product: StepProduct, ones: TensorView) -> tuple[TensorView, StepProduct]:
    """The sum of each row of the data, and the product by one column of ones that gives it."""
    site = product.site
    sums = site.scratch(DType.i32, (product.data.batches, product.data.rows, 1))
    plain = replace(site.epilogue, operands=(DType.i32,), steps=())
    return sums, replace(
        product,
        site=replace(site, outputs=(sums,), epilogue=plain, options={}, space={}),
        weights=ones,
        columns=1,
        typical_shape=(*product.typical_shape[:2], 1),
        coordinates={"batch": [0], "row": [1], "column": [2]},
        is_grouped=False,
    )


def _in_steps(weights: np.ndarray, runs: int) -> np.ndarray:
    """From (batches, columns, channels, taps) to the words of `gpu/steps.cl`, in so many runs."""
    batches, columns = weights.shape[:2]
    rows = weights.swapaxes(2, 3).reshape(batches, columns, runs, -1)
    length = STEP_BYTES // weights.itemsize
    shape = batches, round_up(columns, WIDEST_TILE), runs, round_up(rows.shape[3], length)
    padded = np.zeros(shape, weights.dtype)
    padded[:, :columns, :, : rows.shape[3]] = rows
    steps = padded.reshape(*shape[:2], -1, length).swapaxes(1, 2)
    return np.ascontiguousarray(steps).view(np.uint32)


def _unsuitable_integers(site: Site) -> Declined | None:
    if not all(tensor.is_constant for tensor in site.inputs[1::2]):
        return Declined("the weights or their zero point are not constant")
    if site.inputs[1].dtype not in BYTES:
        return Declined("the weights are not 8-bit integers")
    if any(zero.dtype is not site.inputs[0].dtype for zero in site.inputs[2:3]):
        return Declined("the data and its zero point differ in type")
    return None


def _data_zero(site: Site, row_shape: Sequence[int]) -> list[Code]:
    """`DATA_ZERO(row)`, unless the data is of floats or its zero point is sure to be 0."""
    if site.inputs[0].dtype not in BYTES or not site.inputs[2:]:
        return []
    zero = site.inputs[2]
    if zero.is_constant and not np.any(zero.value):
        return []
    zero = replace(zero, shape=(), strides=()) if always_equal(zero.size, 1) else zero
    code = offset_macro("ZERO_AT", zero.broadcast_to(row_shape), {"row": range(len(row_shape))})
    code.reads["data_zero"] = zero
    code.text += "#define DATA_ZERO(row) (int)data_zero[ZERO_AT(row)]\n"
    return [code]
