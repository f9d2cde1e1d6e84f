"""Run by test_oclgrind.py, inside Oclgrind. It prints the files of the kernels that ran."""

import json
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pyopencl as cl

import workbench as wb
from tests.gpu.test_values import assert_right
from tests.packed_weights import Packed
from workbench import ops
from workbench.backends.opencl.codegen import source
from workbench.backends.opencl.codegen.source import KernelSource
from workbench.backends.opencl.driver.discovery import choose_device
from workbench.backends.opencl.execute import first_use
from workbench.backends.opencl.intel_gpus import GPUS
from workbench.bench.kernel_cases import Cases, Sampler
from workbench.ir import DType


def tuned_layers(draw):
    """Small, since Oclgrind interprets every instruction, but with a ragged edge on every tile."""
    image, rows = draw.data(1, 5, 5, 7), draw.data(2, 5, 37)
    heads = draw.data(1, 9, 5), draw.data(1, 70, 5), draw.data(1, 70, 18), draw.data(9, 70)
    return [
        ops.relu(ops.convolution(image, draw.weights(9, 5, 3, 3), draw.weights(9), 2, 1)),
        ops.convolution(image, draw.weights(5, 1, 3, 3), padding=1, groups=5),
        ops.convolution(draw.data(1, 4, 11, 3), draw.weights(2, 2, 2, 2), groups=2),
        ops.avg_pool(image, 3, 2, 1, ceil_mode=True),
        draw.data(5, 260) @ draw.weights(260, 17, depth=260),
        rows @ rows.transpose(0, 2, 1),
        draw.data(2, 70) @ draw.weights(70, 5),
        ops.softmax(rows),
        ops.log_softmax(rows, 1),
        ops.layer_norm(draw.data(3, 2100), draw.weights(2100), draw.weights(2100)),
        ops.mean(ops.abs(draw.data(17000)), None),
        ops.max(rows, 1),
        rows.transpose(0, 2, 1),
        ops.attention(*heads),
        ops.argmin(rows, 2),
        ops.cumsum(ops.abs(rows), 2),
        ops.top_k(draw.data(700), 3)[1],
        ops.scatter_nd(draw.data(5, 3), np.arange(40)[:, None] % 4, draw.data(40, 3)),
    ]


def cached_attention(draw, length, past):
    """Four heads share two of keys."""
    shapes = [(4, length), (2, length), (2, length), (2, past), (2, past)]
    operands = (draw.data(1, heads, rows, 18) for heads, rows in shapes)
    return ops.cached_attention(*operands, mask=draw.data(length, past + length))[0]


def quantized_layers(draw):
    def as_bytes(*shape):
        return ops.quantize(ops.convert(draw.data(*shape), "f32"), 1 / 32, 128)

    def weights(*shape):
        return wb.constant(np.uint8(np.arange(np.prod(shape)).reshape(shape) * 37 % 256))

    def whole(rows):
        """Rounding these to int8 changes nothing."""
        return ops.select(draw.data(rows, 70) > 0, 127, draw.data(rows, 70) * 0 - 127) / 128

    zero = wb.constant(3, "u8")
    return [
        ops.integer_matmul(as_bytes(5, 37), weights(37, 9), zero, zero),
        ops.integer_convolution(as_bytes(1, 35, 3, 4), weights(12, 35, 2, 2), 3, 128, padding=1),
        ops.integer_convolution(as_bytes(1, 3, 5, 4), weights(9, 3, 3, 3), 3, 128, 2, 1),
        Packed(9, 70, zeros="packed").product(whole(9), accuracy_level=4),
        Packed(9, 70, 8, 64).product(whole(1), accuracy_level=4),
        Packed(9, 70, 2, 16).product(draw.data(5, 70)),
        Packed(9, 70, 4, 16, "float").product(draw.data(2, 70)),
        Packed(9, 70).gather(wb.constant([8, 0]) + ops.convert(draw.data(2) * 0, "i64")),
    ]


def long_rows(draw):
    """Just too long for one work-item. One place gets whole chunks of updates."""
    x = draw.data(4101)
    integers = ops.convert(x * 99, "i64")
    return [
        ops.top_k(integers, 11)[1],
        ops.cumsum(integers, 0),
        ops.scatter_nd(draw.data(5), np.arange(4101)[:, None] % 9 // 7, ops.abs(x), "add"),
    ]


def other_layers(draw):
    x, indices = draw.data(3, 5, 6), np.array([[[4, -1], [0, 2]]])
    pairs = np.array([[2, -1], [0, 3]])
    draw.parameters.append(wb.parameter("length", "i64", ()))
    draw.arrays.append(np.array(70))
    return [
        ops.argmax(x, 1),
        ops.concat([x, ops.pad(x, (0, 0, 1), (0, 0, 2))], 2),
        ops.cumsum(x, 1),
        ops.Determinant()(x[:, :3, :3]),
        ops.gather(x, pairs, 1),
        ops.gather_elements(x, indices, 1),
        ops.gather_nd(x, pairs),
        ops.scatter_elements(x, indices, x[:1, :2, :2], 1, "add"),
        ops.scatter_nd(x, pairs, x[:2, 1]),
        ops.top_k(x, 3, axis=1)[0],
        ops.random_uniform([9]) * 0,
        ops.Iota()(draw.parameters[-1]),
    ]


def run_family(target, kind):
    draw = Sampler(0)
    outputs = tuned_layers(draw) + (other_layers(draw) if target == "portable" else long_rows(draw))
    outputs += [
        *quantized_layers(draw),
        cached_attention(draw, 1, 130),
        cached_attention(draw, 5, 2),
    ]
    cases = Cases(wb.Graph(draw.parameters, outputs), draw.arrays)
    limits = {"kind": kind, "compute_units": 8, "vector_width": 4, "shares_host_memory": False}
    device = choose_device("Oclgrind")
    # Where the compiler lacks the extension, the kernels for it multiply the bytes one by one.
    extensions = device.extensions | {"cl_khr_integer_dot_product"}
    device = replace(device, extensions=extensions, **limits)
    with mock.patch.object(source, "_text_of", wraps=source._text_of) as reader:
        executable = wb.compile(cases.graph, device=device, target=target, optimize=False)
        assert_right(cases, executable)
    return sorted({call.args[0] for call in reader.call_args_list})


def run_on_matrix_units(gpu):
    """With sub_group_addresses.h, so the values are wrong. bf16 stands in for f16."""
    draw = Sampler(0)
    outputs = [*quantized_layers(draw), cached_attention(draw, 1, 130)]
    draw.dtype = DType.bf16
    rows, image = draw.data(2, 19, 37), draw.data(1, 21, 3, 4)
    outputs += [
        draw.data(19, 128) @ draw.weights(128, 36),
        rows @ rows.transpose(0, 2, 1),
        ops.convolution(image, draw.weights(9, 21, 2, 2), draw.weights(9), padding=1),
        ops.attention(rows, rows, rows, draw.data(19, 19)),
        cached_attention(draw, 9, 130),
    ]
    facts = ("is_intel", "extensions", "sub_group_sizes", "has_dp4a", "kind")
    device = replace(
        choose_device("Oclgrind"), **{name: getattr(GPUS[gpu], name) for name in facts}
    )
    with (
        mock.patch.object(source, "_text_of", wraps=source._text_of) as reader,
        mock.patch.object(first_use, "untried_uses", return_value=[]),
    ):
        graph = wb.Graph(draw.parameters, outputs)
        wb.compile(graph, device=replace(device, compute_units=8), optimize=False)(*draw.arrays)
    return sorted({call.args[0] for call in reader.call_args_list})


def run_faulty_kernel():
    text = """kernel void faulty(global int *x) {
        local int shared[4];
        shared[get_local_id(0)] = 1;
        x[get_local_id(0) + 1] = shared[0];
    }"""
    session = choose_device("Oclgrind").session
    [kernel] = session.programs.kernels([KernelSource(text, "faulty")])
    kernel(session.queue, (4,), (4,), cl.Buffer(session.context, cl.mem_flags.READ_WRITE, 16))
    session.queue.finish()


if __name__ == "__main__":
    if sys.argv[1:2] == ["intel-gpu"]:
        print(json.dumps(run_on_matrix_units(sys.argv[2])))
    else:
        print(json.dumps(run_family(*sys.argv[1:]) if sys.argv[1:] else run_faulty_kernel()))
