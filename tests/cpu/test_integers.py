import numpy as np
import pytest

import workbench as wb
from workbench import ops
from workbench.ops.quantization import dynamic_quantize, integer_convolution, integer_matmul


def test_products_are_exact_for_any_signs_and_zero_points(cases):
    x, w = cases.input, cases.weights
    extreme = cases.given(np.full((3, 1100), 255, np.uint8))
    outputs = [
        integer_matmul(
            x(2, 7, 33, dtype="u1"), w(33, 70, dtype="i1"), x(7, dtype="u1"), w(70, dtype="i1")
        ),
        ops.convert(integer_matmul(x(5, 8, dtype="i1"), w(8, 3, dtype="u1")), "f32") * 0.5,
        integer_matmul(extreme, np.full((1100, 16), -128, np.int8), np.uint8(0), np.int8(127)),
    ]
    cases.check(outputs, "matmul_integers", tolerance=0)


def test_convolutions_pad_with_the_zero_point(cases):
    x, w = cases.input, cases.weights
    outputs = [
        integer_convolution(
            x(2, 3, 9, 8, dtype="u1"), w(20, 3, 3, 3, dtype="i1"), 101, w(20, dtype="i1"), 2, 1
        ),
        integer_convolution(x(1, 10, 11, dtype="i1"), w(6, 5, 2, dtype="u1"), -5, 130, groups=2),
    ]
    cases.check(outputs, "conv_integers")


def best_of(cases, kind):
    """Where the processor or the runtime lacks 8-bit dot products, pairs must stand in."""
    is_lacking = cases.device.why_no_instruction("vnni", cases.device.vector_width)
    return f"{kind}_integers" if is_lacking else f"{kind}_bytes"


def test_products_of_bytes_are_exact(cases):
    x, w = cases.input, cases.weights
    extreme = cases.given(np.full((3, 1100), 255, np.uint8))
    outputs = [
        integer_matmul(x(2, 7, 33, dtype="u1"), w(33, 70, dtype="i1"), x(7, dtype="u1")),
        integer_matmul(x(9, 64, dtype="i1"), w(64, 19, dtype="u1"), x(dtype="i1"), np.uint8(128)),
        ops.convert(integer_matmul(x(5, 8, dtype="i1"), w(8, 16, dtype="i1")), "f32") * 0.5,
        integer_matmul(extreme, np.full((1100, 16), -128, np.int8)),
    ]
    cases.check(outputs, best_of(cases, "matmul"), tolerance=0)


def test_convolutions_of_bytes_pad_with_the_zero_point(cases):
    x, w = cases.input, cases.weights
    outputs = [
        integer_convolution(x(2, 3, 9, 8, dtype="u1"), w(20, 3, 3, 3, dtype="i1"), 101, 0, 2, 1),
        integer_convolution(x(1, 10, 11, dtype="i1"), w(34, 5, 2, dtype="u1"), -5, 128, 1, 1, 1, 2),
        integer_convolution(x(2, 8, 5, 5, dtype="u1"), w(16, 8, 1, 1, dtype="i1"), 7),
    ]
    for strides in (1, 2):  # channels-last bytes are read where they lie
        images = x(2, 7, 6, 12, dtype="u1").transpose(0, 3, 1, 2)
        outputs.append(integer_convolution(images, w(16, 12, 3, 2, dtype="i1"), 9, 0, strides))
    cases.check(outputs, best_of(cases, "conv"))


def test_depthwise_convolution_is_exact(cases):
    x, filters = cases.input(2, 21, 9, 8, dtype="u1"), cases.weights(21, 1, 5, 5, dtype="i1")
    result = integer_convolution(x, filters, 3, cases.weights(21, dtype="i1"), 2, 2, groups=21)
    cases.check([result], "conv_integers_depthwise")


def test_quantized_weights_of_a_float_layer_are_expanded_once(local_cases):
    x, w = local_cases.input, local_cases.weights
    matrix = ops.dequantize(wb.constant(w(600, 500, dtype="i1")), w(600), axis=0)
    executable = local_cases.check([x(2, 500) @ matrix.T], "matmul_panels")
    assert len(executable.kernels) == 1


def test_dynamic_quantization_keeps_images_channels_last(local_cases):
    images = local_cases.input(2, 5, 6, 8).transpose(0, 3, 1, 2)
    data, _, zero = dynamic_quantize(images)
    y = integer_convolution(data, local_cases.weights(4, 8, 3, 3, dtype="i1"), zero)
    executable = local_cases.compile([y.transpose(0, 2, 3, 1)])
    local_cases.compare(executable, local_cases.arrays)
    assert not {"reorder", "copy"} & {kernel.name for kernel in executable.kernels}


def test_dynamic_quantization(cases):
    for_ties = cases.given(np.arange(-255, 256, dtype=np.float32) / 2)
    inputs = [cases.input(3, 10007), for_ties, cases.given(np.zeros(5, np.float32))]
    executable = cases.compile([y for x in inputs for y in dynamic_quantize(x)])
    cases.compare(executable, cases.arrays, tolerance=0)
    assert {kernel.candidate for kernel in executable.kernels} == {"dynamic_quantize_vectors"}


def test_padding_with_a_fixed_zero_point_needs_no_copy(local_cases):
    x, w = local_cases.input, local_cases.weights
    images = x(2, 9, 14, 12, dtype="u1").transpose(0, 3, 1, 2)
    y = integer_convolution(images, w(32, 12, 3, 3, dtype="i1"), 77, 0, 1, 1)
    executable = local_cases.check([y.transpose(0, 2, 3, 1)], best_of(local_cases, "conv"))
    assert len(executable.kernels) == (1 if best_of(local_cases, "conv") == "conv_bytes" else 2)


@pytest.mark.parametrize(("dtype", "zero"), [("u1", 0), ("u1", 131), ("i1", -7)])
def test_quantizing_without_a_division_gives_the_same_bits(local_cases, dtype, zero):
    limits, outputs, expected = np.iinfo(dtype), [], []
    for scale in np.float32([1, 0.066117354, 3, 1.9999999, 7e-9, 1e-25]):
        ties = (np.arange(-300, 300, dtype=np.float32) + 0.5) * scale
        near = [(ties.view(np.int32) + step).view(np.float32) for step in range(-2, 3)]
        x = np.concatenate([*near, np.float32([np.inf, -np.inf, 3e38, -0.0, 1e-44, np.nan])])
        with np.errstate(all="ignore"):
            levels = np.nan_to_num(np.clip(np.rint(x / scale) + zero, limits.min, limits.max))
        point = np.array(zero, dtype)
        quantized = (
            ops.quantize(local_cases.given(x), scale, point, dtype=dtype) for _ in range(2)
        )
        outputs += [next(quantized), ops.dequantize(next(quantized), scale, point)]
        expected += [levels.astype(dtype), (levels - zero) * scale]
    executable = local_cases.compile(outputs)
    for got, wanted in zip(executable(*local_cases.arrays), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
    assert "rint(" not in executable.kernels[2].source


def test_quantized_layers_that_meet_in_a_sum_each_store_bytes(local_cases):
    x, w = local_cases.input, local_cases.weights

    def layer():
        sums = integer_matmul(x(5, 8, dtype="u1"), w(8, 16, dtype="i1"))
        levels = ops.quantize(ops.convert(sums, "f32"), np.float32(300), np.uint8(100))
        return ops.dequantize(levels, np.float32(0.5), np.uint8(100))

    executable = local_cases.compile([layer() + layer()])
    local_cases.compare(executable, local_cases.arrays, tolerance=0)
    stored = {kernel.node.id: str(kernel.node.type.dtype) for kernel in executable.kernels}
    assert list(stored.values()) == ["u8", "f32"]


def test_bytes_are_pooled_on_vectors(cases):
    images = [cases.input(2, 9, 11, 20, dtype=each).transpose(0, 3, 1, 2) for each in ("u1", "i1")]
    cases.check([ops.max_pool(x, (3, 3), strides=2, padding=1) for x in images], "pool_bytes")
