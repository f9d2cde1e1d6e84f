"""Products and convolutions of 8-bit integers, as tiles of 32-bit words in local memory."""

from __future__ import annotations

from functools import partial

from workbench import ops
from workbench.backends.opencl.codegen.launch import Code, Launch
from workbench.backends.opencl.device_info import DeviceInfo
from workbench.backends.opencl.kernels.gpu.matmul import TiledProduct, tiled_launches
from workbench.backends.opencl.kernels.gpu.occupancy import gpu_kernel
from workbench.backends.opencl.kernels.gpu.steps import (
    BYTES,
    STEP_WORDS,
    Multiplier,
    StepProduct,
    convolution_in_steps,
    in_blocks,
    matmul_in_steps,
    reads_blocks,
)
from workbench.backends.opencl.kernels.gpu.windows import check_volumes
from workbench.backends.opencl.passes.layouts import LayoutPreference
from workbench.backends.opencl.plan.candidates import Declined, Priority, Site
from workbench.ir import DType, Op, TensorType, Types
from workbench.ops.quantization import IntegerConvolution, IntegerMatMul

_byte_kernel = partial(gpu_kernel, priority=Priority.GOOD, dtypes=BYTES)


def layout_preference(op: Op, inputs: Types, output: TensorType) -> LayoutPreference | None:
    """Convolutions of bytes write blocks of 32 features, and all but a first layer read them."""
    if not isinstance(op, IntegerConvolution) or inputs[0].dtype not in BYTES:
        return None
    if check_volumes(op, inputs):
        return None
    blocked = in_blocks(inputs[0].dtype, output.rank)
    is_read = reads_blocks(op.groups, inputs[1].shape[1], inputs[0].dtype)
    return LayoutPreference(blocked, {0: blocked} if is_read else {})


def lacks_dot_product(device: DeviceInfo) -> Declined | None:
    if device.has_integer_dot_product:
        return None
    return Declined("the device lacks cl_khr_integer_dot_product")


def integer_matmul(site: Site, multiply: Multiplier) -> list[Launch] | Declined:
    return matmul_in_steps(ops.MatMul(), site, multiply)


def integer_convolution(
    op: IntegerConvolution, site: Site, multiply: Multiplier
) -> list[Launch] | Declined:
    return convolution_in_steps(ops.Convolution(**op.attributes), site, multiply)


@_byte_kernel(IntegerMatMul)
def matmul_dot_product(op: IntegerMatMul, site: Site) -> list[Launch] | Declined:
    """The tiled GEMM on words of four bytes, by the device's dot product."""
    return lacks_dot_product(site.device) or integer_matmul(site, partial(_tiled, True))


@_byte_kernel(IntegerConvolution, check=check_volumes)
def conv_dot_product(op: IntegerConvolution, site: Site) -> list[Launch] | Declined:
    """The tiled implicit GEMM on words of four channels, by the device's dot product."""
    return lacks_dot_product(site.device) or integer_convolution(op, site, partial(_tiled, True))


@_byte_kernel(IntegerMatMul)
def matmul_bytes_tiled(op: IntegerMatMul, site: Site) -> list[Launch] | Declined:
    """The tiled GEMM on words of four bytes, which it multiplies one by one."""
    return integer_matmul(site, partial(_tiled, False))


@_byte_kernel(IntegerConvolution, check=check_volumes)
def conv_bytes_tiled(op: IntegerConvolution, site: Site) -> list[Launch] | Declined:
    """The tiled implicit GEMM on words of four channels, which it multiplies one by one."""
    return integer_convolution(op, site, partial(_tiled, False))


def _tiled(has_dot_product: bool, product: StepProduct) -> list[Launch] | Declined:
    data = product.data
    defines = {"A_ALONG_DEPTH": True, "B_ALONG_DEPTH": True, "DOT_PRODUCT": has_dot_product}
    tiled = TiledProduct(
        product.sizes | {"DEPTH": data.taps * data.steps * STEP_WORDS},
        product.typical_shape,
        product.operands,
        product.defines | defines,
        [*product.zero, *data.code, Code('#include "gpu/byte_operands.cl"\n')],
        product.storing(1),
        product.terms,
        DType.i32,
    )
    return tiled_launches(tiled, product.site)
