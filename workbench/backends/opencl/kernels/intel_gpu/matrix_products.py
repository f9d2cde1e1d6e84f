"""Products and convolutions of f16, bf16 and 8-bit integers, by `dpas` or `dp4a`."""

from __future__ import annotations

from functools import partial

from workbench import ops
from workbench.backends.opencl.codegen.launch import Launch
from workbench.backends.opencl.codegen.sizes import always_divides, ceil_div, dynamic
from workbench.backends.opencl.kernels.gpu.integers import integer_convolution, integer_matmul
from workbench.backends.opencl.kernels.gpu.matrices import FEW_ROWS, Matrices
from workbench.backends.opencl.kernels.gpu.occupancy import (
    beyond_limits,
    choose_slices,
    power_of_two_above,
)
from workbench.backends.opencl.kernels.gpu.steps import (
    BYTES,
    WIDEST_TILE,
    StepProduct,
    convolution_in_steps,
    matmul_in_steps,
)
from workbench.backends.opencl.kernels.gpu.windows import check_volumes
from workbench.backends.opencl.kernels.intel_gpu.matrix_units import (
    FRAGMENT_ROWS,
    HALVES,
    MatrixUnit,
    dp4a,
    dpas,
    unit_kernel,
)
from workbench.backends.opencl.kernels.sums import summing
from workbench.backends.opencl.lowered_ops import MixedConvolution, MixedMatMul
from workbench.backends.opencl.plan.candidates import Declined, Site
from workbench.ir import DType
from workbench.ops.quantization import IntegerConvolution, IntegerMatMul

_STORED_TOGETHER = 4

Launches = list[Launch] | Declined


@unit_kernel(dpas, (ops.MatMul, MixedMatMul), dtypes=HALVES)
def matmul_dpas(op: ops.MatMul, site: Site, unit: MatrixUnit) -> Launches:
    """GEMM of f16 or bf16 on the matrix units, summed in f32."""
    if site.inputs[0].dtype is DType.f16 and not Matrices.of(op, site).too_many_rows():
        return Declined(f"up to {FEW_ROWS} rows take as long as reading the weights, on any unit")
    return matmul_in_steps(op, site, partial(_multiply, unit))


@unit_kernel(dpas, (ops.Convolution, MixedConvolution), dtypes=HALVES, check=check_volumes)
def conv_dpas(op: ops.Convolution, site: Site, unit: MatrixUnit) -> Launches:
    """Convolution of f16 or bf16 as an implicit GEMM on the matrix units, summed in f32."""
    return convolution_in_steps(op, site, partial(_multiply, unit))


@unit_kernel(dpas, IntegerMatMul, dtypes=BYTES)
def matmul_bytes_dpas(op: IntegerMatMul, site: Site, unit: MatrixUnit) -> Launches:
    """GEMM of 8-bit integers on the matrix units."""
    return integer_matmul(site, partial(_multiply, unit))


@unit_kernel(dpas, IntegerConvolution, dtypes=BYTES, check=check_volumes)
def conv_bytes_dpas(op: IntegerConvolution, site: Site, unit: MatrixUnit) -> Launches:
    """Convolution of 8-bit integers as an implicit GEMM on the matrix units."""
    return integer_convolution(op, site, partial(_multiply, unit))


@unit_kernel(dp4a, IntegerMatMul, dtypes=BYTES)
def matmul_dp4a(op: IntegerMatMul, site: Site, unit: MatrixUnit) -> Launches:
    """GEMM of 8-bit integers by block reads and `dp4a`."""
    return integer_matmul(site, partial(_multiply, unit))


@unit_kernel(dp4a, IntegerConvolution, dtypes=BYTES, check=check_volumes)
def conv_dp4a(op: IntegerConvolution, site: Site, unit: MatrixUnit) -> Launches:
    """Convolution of 8-bit integers as an implicit GEMM, by block reads and `dp4a`."""
    return integer_convolution(op, site, partial(_multiply, unit))


def _multiply(unit: MatrixUnit, product: StepProduct) -> Launches:
    site, data, dtype = product.site, product.data, product.data.tensor.dtype
    long_sum = summing(data.taps * data.channels if dtype in HALVES else 0)
    _, typical_rows, typical_columns = product.typical_shape
    # Eight fragments of sums take half of the registers, and a long sum has two of each.
    widest = WIDEST_TILE // 2 if long_sum["LONG_SUM"] else WIDEST_TILE
    fitting = min(widest, max(FRAGMENT_ROWS, power_of_two_above(typical_columns)))
    heights = unit.lanes, 2 * unit.lanes
    rows = site.option("rows", heights[typical_rows > unit.lanes], heights)
    columns = site.option("columns", fitting, (8, 16, 32))
    if refusal := beyond_limits(site.device, unit.group, unit.group * (columns + 4)):
        return refusal
    tiles = data.batches * ceil_div(data.rows, rows) * ceil_div(product.columns, columns)
    slices = choose_slices(site, tiles, data.steps, unit.group // unit.lanes)
    width = _STORED_TOGETHER if always_divides(_STORED_TOGETHER, product.columns) else 1
    # Intel's compiler unrolls a loop of a few known turns whatever it is told, and then spills.
    turns = {"STEPS": dynamic(data.steps), "TAPS": dynamic(data.taps) if data.taps > 1 else 1}
    launch = Launch(
        "intel_gpu/matrix_product.cl",
        work=(tiles * slices * unit.lanes,),
        group=(unit.group,),
        reads=product.operands | product.terms,
        sizes=product.sizes | turns | {"SLICES": dynamic(slices)},
        defines={
            **unit.defines(dtype),
            **product.defines,
            **long_sum,
            "ROW_PARTS": rows // unit.lanes,
            "COLUMN_PARTS": columns // FRAGMENT_ROWS,
            "PADDED": data.has_padding,
            "RAGGED": dtype in HALVES and data.is_ragged,
        },
        code=[*data.code, *product.storing(width)],
        width=width,
    )
    return [launch]
