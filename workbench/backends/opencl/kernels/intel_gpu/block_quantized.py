"""Products on block-quantized weights, by `dpas` or `dp4a`."""

from __future__ import annotations

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.kernels.gpu.block_quantized import (
    MUST_NOT_ROUND,
    STEP_LEVELS,
    BlockProduct,
)
from workbench.backends.opencl.kernels.gpu.occupancy import FLOATS_AND_BF16
from workbench.backends.opencl.kernels.intel_gpu.matrix_units import (
    MatrixUnit,
    dp4a,
    dpas,
    unit_kernel,
)
from workbench.backends.opencl.plan.candidates import Declined, Site
from workbench.ir import DType


@unit_kernel(dpas, ops.BlockQuantizedMatMul, dtypes=FLOATS_AND_BF16)
def block_matmul_dpas(
    op: ops.BlockQuantizedMatMul, site: Site, unit: MatrixUnit
) -> list[Launch] | Declined:
    """GEMM and GEMV on the matrix units: in int8 if the op allows that, or else in f16."""
    if op.may_round_to_int8:
        return _multiply(op, site, unit, DType.i8)
    if site.inputs[0].dtype is not DType.f16:
        return Declined(f"{MUST_NOT_ROUND.reason}, and they are not f16")
    if "cl_khr_fp16" not in site.device.extensions:
        return Declined("expanding the weights to f16 needs cl_khr_fp16")
    return _multiply(op, site, unit, DType.f16)


@unit_kernel(dp4a, ops.BlockQuantizedMatMul, dtypes=FLOATS_AND_BF16)
def block_matmul_dp4a(
    op: ops.BlockQuantizedMatMul, site: Site, unit: MatrixUnit
) -> list[Launch] | Declined:
    """GEMM and GEMV by `dp4a`, on activations rounded to int8."""
    return _multiply(op, site, unit, DType.i8) if op.may_round_to_int8 else MUST_NOT_ROUND


def _multiply(
    op: ops.BlockQuantizedMatMul, site: Site, unit: MatrixUnit, operands: DType
) -> list[Launch] | Declined:
    product = BlockProduct.of(op, site, STEP_LEVELS)
    if isinstance(product, Declined):
        return product
    defines = unit.defines(operands)
    return product.in_spans("intel_gpu/matrix.cl", unit.lanes, unit.group, 2, defines)
