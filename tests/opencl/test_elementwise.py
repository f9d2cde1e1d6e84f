import numpy as np
import pytest

import workbench as wb
from tests.opencl.checking import Inputs
from workbench import ops
from workbench.backends.opencl.codegen.expressions import EXPRESSIONS
from workbench.ir import DType, GraphError, RunError
from workbench.ir.inference import operand_counts

VARIANTS = [
    ops.Divide(floor=True),
    ops.Remainder(floor=False),
    ops.Maximum(propagate_nan=False),
    ops.Minimum(propagate_nan=False),
    ops.Relu(propagate_nan=False),
    ops.Gelu(approximate=True),
]
SPECIAL_FLOATS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 100.0, -100.0, 0.5, 1.5, 2.5, 1.0, -1.0]


def operands(dtype, rng):
    if dtype.is_float:
        first = [*SPECIAL_FLOATS, *SPECIAL_FLOATS, *rng.uniform(-3, 3, 13)]
        second = [*SPECIAL_FLOATS, *rng.uniform(-3, 3, 13), *SPECIAL_FLOATS]
    elif dtype is DType.bool:
        first, second = rng.integers(0, 2, (2, 37))
    else:
        low, high = dtype.limits
        first = [low, high, 0, 1, *rng.integers(max(low, -100), 100, 33).tolist()]
        choices = [n for n in (-3, -2, -1, 1, 2, 3, 7, 70) if n >= low]
        second = [max(low, -1) or 1, high, *rng.choice(choices, 35).tolist()]
    return (
        np.array(values).astype(dtype.numpy) if dtype.is_float else np.array(values, dtype.numpy)
        for values in (first, second)
    )


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [
        ("f32", "cpu"),
        ("f32", "gpu"),
        ("i64", "cpu"),
        ("i8", "cpu"),
        ("u8", "gpu"),
        ("bool", "cpu"),
        *(
            pytest.param(dtype, kind, marks=pytest.mark.long)
            for dtype in ("f16", "bf16", "f64", "i16", "i32", "u16", "u32", "u64")
            for kind in ("cpu", "gpu")
        ),
    ],
)
def test_every_expression_agrees_with_numpy(dtype, kind, rng):
    inputs = Inputs()
    a, b = map(inputs.given, operands(DType.of(dtype), rng))
    outputs = [ops.select(inputs.random("bool", 37), a, b)]
    for op in [*(op() for op in EXPRESSIONS if op is not ops.Select), *VARIANTS]:
        count = operand_counts(type(op))[0]
        # PoCL's erf(-inf) is one step short of -1, which -inf then multiplies.
        first = a[2 * len(SPECIAL_FLOATS) :] if op == ops.Gelu() else a
        try:
            outputs.append(op(*(first, b, b[::-1])[:count]))
        except GraphError:  # not an op on this type
            continue
    inputs.check(outputs, kind)


def test_constant_operands_are_written_into_the_kernel():
    inputs = Inputs()
    x, n = inputs.random("f32", 40), inputs.random("i32", 40, low=-50, high=50)
    outputs = [x**2, x**3, x**-2.0, x * np.float32("inf"), x + 1e-30, n // 7, n % -7, n // -1, n**2]
    executable = inputs.check(outputs)
    assert all(len(kernel.parameters.reads) == 1 for kernel in executable.kernels)


NARROW = [t for t in DType if t.is_float and t.bits <= 16]


def test_narrow_floats_decode_every_code_and_round_as_ml_dtypes_does():
    inputs, outputs = Inputs(), []
    for dtype in NARROW:
        codes = np.arange(2**dtype.bits).astype(f"u{dtype.itemsize}").view(dtype.numpy)
        with np.errstate(all="ignore"):
            values = np.unique(codes.astype(np.float32))
            ties = values[:-1] / 2 + values[1:] / 2
            near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
            samples = np.concatenate([values, ties, *near, values * 2, np.float32([np.inf, -1e9])])
        # Devices may flush subnormal floats, and a type with no NaN has no agreed code for one.
        samples = samples[(np.abs(samples) > 1e-37) | (samples == 0)]
        finite = codes[~(np.abs(codes.astype(np.float32)) < 1e-37) | (codes == codes[0])]
        outputs += [inputs.given(finite).astype("f32"), inputs.given(samples).astype(dtype)]
    inputs.check(outputs, tolerance=0)


def test_conversions_wrap_truncate_and_round_inside_a_chain():
    inputs = Inputs()
    x = inputs.random("f32", 50, low=-300, high=300)
    n = inputs.random("i64", 50, low=-300, high=300)
    outputs = [x.astype(t) for t in ("i8", "u8", "i32", "i64", "bool", "i4", "u4", "i2", "u2")]
    outputs += [n.astype(t).astype("f32") for t in ("u8", "i4", "u2", "bool", "f16", "f64")]
    outputs += [x.astype(t).astype("f32") for t in ("f16", "bf16", "f8e4m3fn")]
    outputs += [inputs.random("i4", 50).astype("i32"), ops.BitCast("u32")(x) + 1]
    inputs.check(outputs, tolerance=0)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_broadcasts_and_strided_operands(kind, symbolic):
    inputs = Inputs(symbolic)
    x, wide = inputs.random("f32", 2, 3, 5, 19), inputs.random("f32", 3, 9001)
    outputs = [
        x + inputs.random("f32", 3, 1, 1),
        x * inputs.random("f32", 2, 1, 5, 1),
        x - inputs.random("f32", 19, 5, 3, 2).T,
        x[:, ::-1, 1:, ::2] + 1,
        inputs.random("f32") + inputs.random("f32"),
        wide * inputs.random("f32", 9001),
        wide.T + 1,
        inputs.random("f32", 0, 3) + inputs.random("f32", 3),
        inputs.random("f16", *[2] * 8).transpose(0, 7, 2, 5, 4, 3, 6, 1),
    ]
    inputs.check(outputs, kind)


def test_integer_division_by_zero_raises_and_leaves_the_executable_usable():
    a, b = (wb.parameter(name, "i32", (40,)) for name in "ab")
    executable = wb.compile(wb.Graph([a, b], [ops.divide(a, b, name="quotient")]))
    numbers = np.arange(40, dtype=np.int32)
    with pytest.raises(RunError, match=r"'quotient'.*division by zero"):
        executable(numbers, numbers)
    np.testing.assert_array_equal(executable(numbers * 6, np.full(40, 3, np.int32))[0], numbers * 2)
