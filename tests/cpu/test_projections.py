"""Linear layers on constant weights, from one row to many, against NumPy in f64."""

from dataclasses import fields

import numpy as np
import pytest
from scipy import special

import workbench as wb
from tests.cpu.conftest import cpu_device
from tests.packed_weights import FORMS, Packed
from workbench import ops
from workbench.backends.opencl.lowered_ops import Projection, anchor_of
from workbench.ir import DType
from workbench.numerics.noise import kernel_agreement

ROW_COUNTS = (1, 2, 3, 7, 8, 9, 21, 150)


def compiled(device, inputs, outputs):
    """As a decoder: it has a cache, which is its last input and output."""
    cache = wb.parameter("cache", "f32", ("past",))
    graph = wb.Graph([*inputs, cache], [*outputs, ops.concat([cache, wb.constant([1], "f32")])])
    executable = wb.compile(graph, device=device, target="cpu")
    return executable, lambda *arrays: executable(*arrays, np.zeros(1, "f4"))[:-1]


def projections(executable):
    found = (anchor_of(node)[0] for node in executable.trace.graph.order)
    return [op for op in found if isinstance(op, Projection)]


def candidates(executable):
    return [k.candidate for k in executable.kernels if k.node.op.label != "Concat"]


def assert_near(ours, theirs, tolerance):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max())


def exact_in_int8(rng, rows, length):
    """Rounding loses nothing of these: any 16 neighbours have a peak of 127 units."""
    levels = rng.integers(-127, 128, (rows, length))
    levels[:, ::16] = 127 * rng.choice([-1, 1], levels[:, ::16].shape)
    return levels * 2.0 ** rng.integers(-9, -6, (rows, -(-length // 32))).repeat(32, 1)[:, :length]


@pytest.mark.parametrize("instruction", [None, "vnni", "maddubs"])
def test_packed_weights_at_every_row_count(cases, instruction, request):
    """Where the processor lacks the instruction, this tests what runs in its place."""

    class Processor(type(cases.device)):
        def why_no_instruction(self, name, width):
            return cases.device.why_no_instruction(name, width) if name == instruction else "none"

    device = Processor(**{f.name: getattr(cases.device, f.name) for f in fields(cases.device)})
    is_sweep = request.node.get_closest_marker("long")
    # Building takes the time, so each instruction and machine gets a part of the forms.
    first = [None, "vnni", "maddubs"].index(instruction) + device.compute_units
    forms = FORMS if is_sweep else FORMS[first % 3 :: 3]
    inputs = [wb.parameter(f"x{n}", w.dtype, ("rows", w.length)) for n, w in enumerate(forms)]
    outputs = [w.product(x, 4) for w, x in zip(forms, inputs, strict=True)]
    executable, run = compiled(device, inputs, outputs)
    for rows in ROW_COUNTS:
        arrays = [exact_in_int8(cases.rng, rows, w.length).astype(w.dtype) for w in forms]
        for weights, x, y in zip(forms, arrays, run(*arrays), strict=True):
            assert_near(y, x @ weights.matrix.T, 1e-3 if x.dtype == np.float16 else 3e-6)
    best = {"vnni": "project_bytes", "maddubs": "project_byte_pairs"}.get(instruction)
    has_it = best and not device.why_no_instruction(instruction, device.vector_width)
    assert sorted(candidates(executable)) == sorted(
        best if has_it and (instruction == "vnni" or w.bits < 8) else "project_floats"
        for w in forms
    )


def test_floats_with_norms_gates_and_residuals(cases):
    def normal(*shape):
        return cases.weights(*shape) / np.float32(shape[0] ** 0.5)

    gain, shift, bias = 1 + normal(70), normal(70), normal(74)
    gate, up, down, joined = normal(70, 90), normal(70, 90), normal(90, 70), normal(70, 74)
    down = down.astype(DType.bf16.numpy).astype("f4")
    joined = joined.astype("f2").astype("f4")
    x = wb.parameter("x", "f32", ("batch", "length", 70))
    normed = ops.rms_norm(x, gain, epsilon=0.25)
    first = x + (ops.silu(normed @ gate) * (normed @ up)) @ down
    both = ops.layer_norm(x, gain, shift, epsilon=0.25) @ joined + bias
    second = both[..., :37] * ops.gelu(both[..., 37:])
    executable, run = compiled(cases.device, [x], [first, second])
    for rows in ROW_COUNTS:
        data = 1 + cases.weights(*((2, rows // 2) if rows % 2 == 0 else (1, rows)), 70)
        wide = np.float64(data)
        scaled = wide / np.sqrt((wide**2).mean(-1, keepdims=True) + 0.25) * gain
        hidden = (scaled @ gate) * special.expit(scaled @ gate) * (scaled @ up)
        centred = (wide - wide.mean(-1, keepdims=True)) / np.sqrt(
            wide.var(-1, keepdims=True) + 0.25
        )
        linear, activated = np.split((centred * gain + shift) @ joined + bias, 2, -1)
        expected = wide + hidden @ down, linear * activated * special.ndtr(activated)
        for ours, theirs in zip(run(data), expected, strict=True):
            assert_near(ours, theirs, 3e-6)
    assert candidates(executable) == ["project_floats"] * 3
    stored = {x.dtype for k in executable.kernels if k.selection for x in k.selection.site.inputs}
    assert stored == {DType.f32, DType.bf16, DType.f16}


def gated_layer(x, accuracy_level):
    """As a language model has it: Q, K and V with biases, and a gated pair."""
    length = x.shape[-1]
    q, k, gate, up = (Packed(48, length, zeros="packed", seed=seed) for seed in range(4))
    normed = [ops.rms_norm(x * factor, np.ones(length, "f4")) for factor in (2, 3)]
    heads = [each.product(normed[0], accuracy_level) + n for n, each in enumerate((q, k), 1)]
    hidden = ops.silu(gate.product(normed[1], accuracy_level)) * up.product(
        normed[1], accuracy_level
    )
    return [heads[0] * heads[1], hidden]


def test_packed_siblings_are_one_kernel_whose_rounding_is_not_flagged(rng):
    x = wb.parameter("x", "f32", ("rows", 96))
    executable, run = compiled(cpu_device(), [x], gated_layer(x, 4))
    labels = sorted(op.label for op in projections(executable))
    assert labels == ["RMSNorm+BlockQuantizedMatMul", "RMSNorm+BlockQuantizedMatMul+Gate"]
    data = rng.normal(size=(5, 96)).astype("f4")
    data[:, 40] *= 50  # an outlier, as language models have
    report = wb.compare(executable, [data, np.zeros(1, "f4")])
    assert report.verdicts.ok, report
    data[0, 3], data[1, 70], data[2] = np.nan, np.inf, 0
    for y in run(data):
        assert np.isnan(y[:2]).all() and np.isfinite(y[2:]).all()


@pytest.mark.parametrize(
    ("accuracy_level", "damage", "is_right"),
    [(4, 1, True), (0, 1, False), (4, 1.05, False)],
)
def test_a_kernel_may_round_to_int8_only_where_the_level_allows(accuracy_level, damage, is_right):
    weights, x = Packed(64, 256), wb.parameter("x", "f32", (4, 256))
    node = wb.Graph([x], [weights.product(x, accuracy_level)]).order[-2]
    data = np.random.default_rng(0).normal(size=(4, 8, 32))
    units = np.abs(data).max(-1, keepdims=True) / 127
    exact, rounded = (
        np.float32(each.reshape(4, 256) @ weights.matrix.T)
        for each in (data, np.round(data / units) * units * damage)
    )
    operands = [np.float32(data).reshape(4, 256), *weights.operands]
    assert kernel_agreement(node, operands, 0, rounded, exact).ok == is_right


@pytest.mark.parametrize(("dtype", "has_zeros"), [("i4", False), ("u4", False), ("i8", True)])
def test_weights_behind_a_blocked_dequantize_stay_packed(rng, dtype, has_zeros):
    low, high = DType.of(dtype).limits
    integers, zeros = rng.integers(low, high + 1, (20, 40)), rng.integers(low, high + 1, (20, 3))
    scales = rng.uniform(0.5, 1, (20, 3)).astype("f4")
    table = (integers - has_zeros * zeros.repeat(16, 1)[:, :40]) * scales.repeat(16, 1)[:, :40]
    stored = [integers.astype(DType.of(dtype).numpy), scales]
    stored += [zeros.astype(stored[0].dtype)] * has_zeros
    ids = wb.parameter("ids", "i64", ("n",))
    rows = ops.gather(ops.Dequantize("f32", (1,), 16)(*map(wb.constant, stored)), ids)
    logits = rows @ ops.Dequantize("f32", (0,), 16)(*(wb.constant(each.T) for each in stored))
    trace = wb.optimize(wb.Graph([ids], [logits]))
    assert sum(isinstance(node.op, ops.Dequantize) for node in trace.graph.order) == 2
    executable = wb.compile(trace, device=cpu_device())
    assert candidates(executable) == ["block_quantized_gather", "project_floats"]
    assert_near(executable(np.array([4, -1]))[0], table[[4, -1]] @ table.T, 3e-6)


def test_other_models_keep_their_products():
    x = wb.parameter("x", "f32", ("rows", 16))
    graph = wb.Graph([x], [x @ np.ones((16, 16), "f4")])
    assert projections(wb.compile(graph, device=cpu_device())) == []


def test_a_tied_embedding_is_not_transposed_in_each_call(rng):
    weights, ids = rng.normal(size=(64, 5000)).astype("f4"), wb.parameter("ids", "i64", ("n",))
    table = wb.constant(weights)  # too large for the default passes to transpose
    executable, run = compiled(cpu_device(), [ids], [ops.gather(table.T, ids) @ table])
    assert_near(run(np.array([7, 900]))[0], weights.T[[7, 900]] @ weights, 3e-6)
    assert [k.node.op.label for k in executable.kernels if k.node.op.label != "Concat"] == [
        "Gather",
        "MatMul",
    ]
