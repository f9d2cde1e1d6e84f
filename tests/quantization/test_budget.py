"""`wb.quantize`, judged on the saved file and on samples that it never saw."""

import gc
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import workbench as wb
from tests.passes.support import onnx_runtime_ops, parse
from tests.quantization.models import (
    convolutional,
    dense,
    encoder,
    error_in_onnx_runtime,
    images,
    normal,
    quantize,
    sentences,
)
from tests.support import interpret
from workbench import ops
from workbench.ir import InputError, UnsupportedError
from workbench.passes import QuantizeInt8
from workbench.quantization import BudgetError

MODELS = {"encoder": (encoder, sentences), "convolutional": (convolutional, images)}


def precisions(trace):
    return {layer.node.origins[0]: layer.precision for layer in trace.layers}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", ["int8", "dynamic", "int4", "f16"])
def test_a_budget_holds_in_the_saved_file_on_unseen_samples(model, kind, tmp_path):
    graph, samples = MODELS[model][0](), MODELS[model][1]
    plain = quantize(graph, kind, samples(24))
    assert "f32" not in precisions(plain).values()
    assert plain.size < (0.51 if kind == "f16" else 0.32)
    budget = plain.error * 0.8
    trace = quantize(graph, kind, iter(samples(24)), budget)
    assert 0 < trace.error <= budget
    assert precisions(trace) != precisions(plain)
    assert trace.graph.output_types[0].dtype == graph.output_types[0].dtype
    assert error_in_onnx_runtime(trace, graph, samples(30, seed=1), tmp_path) < budget * 1.15


@pytest.mark.parametrize("model", MODELS)
def test_the_fitted_methods_beat_plain_rounding(model, tmp_path):
    graph, samples = MODELS[model][0](), MODELS[model][1]
    fitted = quantize(graph, "int8", samples(24))
    plain = wb.optimize(graph, ["default", QuantizeInt8(samples(24))])
    ours, theirs = (
        error_in_onnx_runtime(each, graph, samples(30, seed=1), tmp_path)
        for each in (fitted, plain)
    )
    assert ours < theirs / 2
    assert any("SmoothQuant" in method for x in fitted.layers for method in x.methods)


@pytest.mark.parametrize("model", MODELS)
def test_smoothing_changes_no_output_and_every_step_checks(model):
    graph, samples = MODELS[model][0](), MODELS[model][1](12)
    trace = quantize(graph, "int8", samples)
    smoothing = [step for step in trace.steps if step.rule == "smooth_outliers"]
    inputs = list(samples[0].values())
    smoothed = interpret(trace.graph_at(smoothing[-1].index + 1), inputs)
    np.testing.assert_allclose(smoothed[0], interpret(graph, inputs)[0], 1e-4, 1e-4)
    assert wb.analysis.check_trace(trace, inputs).verdicts.ok
    assert max(step.check.error for step in smoothing) < 1e-4
    assert max(row.error for row in wb.analysis.node_errors(trace)) < 0.05


def test_the_error_is_that_of_samples_which_had_no_part_in_the_model():
    graph, samples = encoder(), sentences(12)
    trace = quantize(graph, "int8", samples)
    held_out = trace.study.samples.held_out
    outputs = [
        [interpret(g, [samples[i]["ids"]])[0] for i in held_out] for g in (trace.graph, graph)
    ]
    actual, expected = (np.concatenate(each, 1) for each in outputs)
    assert len(held_out) == 4
    assert trace.error == pytest.approx(
        np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    )
    others = [sentences(12, seed=5)[i] if i in held_out else x for i, x in enumerate(samples)]
    again = quantize(graph, "int8", others)
    assert again.error != trace.error
    inputs = [samples[0]["ids"]]
    assert np.array_equal(interpret(again.graph, inputs), interpret(trace.graph, inputs))


def two_branches():
    """Both products lose as much by themselves, but one counts a hundred times in the output."""
    x = wb.parameter("x", "f32", (16, 32))
    loud, quiet = (
        ops.tanh(dense(x, 32, name, seed)) for seed, name in enumerate(["loud", "quiet"])
    )
    return wb.Graph([x], [loud * 10 + quiet / 10]), [[normal(16, 32, seed=i)] for i in range(16)]


def test_a_sensitivity_is_the_error_when_that_layer_alone_is_quantized():
    graph, samples = two_branches()
    trace = quantize(graph, "int8", samples)
    alone = trace.keep("quiet")
    assert precisions(alone) == {"loud_product": "int8", "quiet_product": "f32"}
    assert trace.layers[0].sensitivity == pytest.approx(alone.error, rel=0.25)
    tight = quantize(graph, "int8", samples, alone.error / 10)
    assert precisions(tight)["loud_product"] == "f32" != precisions(tight)["quiet_product"]


def test_a_budget_that_cannot_be_met_raises_with_the_best_found():
    graph, samples = two_branches()
    with pytest.raises(BudgetError, match="`max_error` of 1e-07") as raised:
        quantize(graph, "int8", samples, 1e-7)
    best = raised.value.best
    assert 1e-7 < best.error < quantize(graph, "int8", samples).error / 10
    assert best.size < 0.7


def test_a_metric_of_the_users_own_is_the_budgets_unit():
    def largest(actual, expected):
        return np.abs(actual[0] - expected[0]).max()

    graph, samples = two_branches()
    plain = quantize(graph, "int8", samples, metric=largest)
    scores = [largest(interpret(plain.graph, x), interpret(graph, x)) for x in samples]
    assert plain.error == pytest.approx(np.mean(np.take(scores, plain.study.samples.held_out)))
    assert (
        quantize(graph, "int8", samples, plain.error / 10, metric=largest).error < plain.error / 10
    )


def test_layers_behind_an_op_without_a_gradient_are_ranked_and_the_trace_says_so():
    x = wb.parameter("x", "f32", (16, 32))
    graph = wb.Graph([x], [ops.argmax(dense(x, 32, "only"), 1)])
    samples = [[normal(16, 32, seed=i)] for i in range(6)]
    with pytest.raises(InputError, match="give a `metric`"):
        quantize(graph, "int8", samples)
    trace = quantize(graph, "int8", samples, 0.2, metric=lambda a, b: np.mean(a[0] != b[0]))
    assert "have no gradient" in " ".join(trace.notes)
    assert 0.002 < trace.layers[0].sensitivity < 0.05


@pytest.mark.parametrize(
    ("keep", "kept"),
    [
        ("block", {"up_product", "down_product"}),
        ("block/down", {"down_product"}),
        (["table", "head_product"], {"embedding", "head_product"}),
        ("norm_output_0", {"up_product"}),
    ],
)
def test_keep_takes_scopes_tensors_and_weights(keep, kept, tmp_path):
    wb.save(encoder(), tmp_path / "named.onnx")
    trace = quantize(wb.load(tmp_path / "named.onnx"), "int8", sentences(4), keep=keep)
    assert {name for name, precision in precisions(trace).items() if precision == "f32"} == kept
    assert trace.graph.node(min(kept)).op.label in ("MatMul", "Gather")
    assert any(x.is_constant and x.dtype.is_float for x in trace.graph[min(kept)].inputs)


def test_f16_keeps_in_f32_what_would_overflow():
    graph = parse(
        "x: f32[4, 8]; h = MatMul(x, w); big = Multiply(h, h); y = Tanh(Divide(Sqrt(big), 900))",
        w=normal(8, 8) * 200,
    )
    samples = [[normal(4, 8, seed=i)] for i in range(6)]
    trace = quantize(graph, "f16", samples, 0.005)
    assert (precisions(trace)["h"], precisions(trace)["big"]) == ("f16", "f32")
    assert quantize(graph, "f16", samples).error > 0.05


@pytest.mark.parametrize(("kind", "most"), [("int8", 0.35), ("dynamic", 0.35), ("int4", 0.19)])
def test_tied_weights_are_stored_once(kind, most, tmp_path):
    graph = encoder(tied=True)
    trace = quantize(graph, kind, sentences(6))
    assert trace.size < most  # a second copy would add more than a tenth
    assert trace.measure("openvino").error == pytest.approx(trace.error, rel=0.3)
    assert error_in_onnx_runtime(trace, graph, sentences(9, 1), tmp_path) < 1.5 * trace.error < 0.3


@pytest.mark.parametrize(("kind", "most"), [("dynamic", 0.15), ("int4", 0.4), ("f16", 0.002)])
def test_the_other_kinds_need_no_samples(kind, most, tmp_path):
    trace = quantize(graph := encoder(), kind)
    assert trace.error is None
    assert "not measured" in repr(trace)
    assert 0 < error_in_onnx_runtime(trace, graph, sentences(9), tmp_path) < most


@pytest.mark.parametrize("kind", ["int8", "dynamic", "int4"])
@pytest.mark.parametrize("transpose_a", [False, True])
def test_a_gemm_keeps_its_attributes(kind, transpose_a):
    x = wb.parameter("x", "f32", (21, 21))
    gemm = ops.Gemm(transpose_a, True, alpha=0.5, beta=3.0)
    graph = wb.Graph([x], [gemm(x, wb.constant(normal(5, 21)), wb.constant(normal(21, 5)))])
    trace = quantize(wb.optimize(graph, []), kind, [[normal(21, 21, seed=i)] for i in range(6)])
    data = normal(21, 21, seed=9)
    expected = 0.5 * (data.T if transpose_a else data) @ normal(5, 21).T + 3 * normal(21, 5)
    change = interpret(trace.graph, [data])[0] - expected
    assert np.linalg.norm(change) / np.linalg.norm(expected) < (0.1 if kind == "int4" else 0.02)


@pytest.mark.parametrize("gemm", [False, True])
@pytest.mark.parametrize("lowest", [-1e9, np.finfo(np.float32).min, -np.inf])
def test_a_mask_on_the_logits_survives(lowest, gemm, tmp_path):
    x, weights = wb.parameter("x", "f32", ("batch", 32)), wb.constant(normal(32, 8) / 8)
    mask = wb.constant([0.5, lowest] * 4, "f32")
    logits = ops.Gemm()(x, weights, mask) if gemm else x @ weights + mask
    graph = wb.Graph([x], [ops.softmax(logits, -1)])
    samples = [{"x": normal(9, 32, seed=seed)} for seed in range(12)]
    trace = quantize(wb.optimize(graph, []), "int8", samples[:9])
    assert trace.error < 0.03
    assert error_in_onnx_runtime(trace, graph, samples[9:], tmp_path) < 0.03


def test_an_output_whose_shape_follows_the_data_needs_a_metric():
    x = wb.parameter("x", "f32", (500, 32))
    graph = wb.Graph([x], [ops.convert(ops.NonZero()(dense(x, 64, "scores") > 0), "f32")])
    samples = [[normal(500, 32, seed=seed)] for seed in range(6)]
    with pytest.raises(BudgetError, match="changed its shape"):
        quantize(graph, "int8", samples, 0.1)
    trace = quantize(
        graph, "int8", samples, 0.1, metric=lambda a, b: abs(a[0].size / b[0].size - 1)
    )
    assert trace.error < 0.01


@pytest.mark.parametrize("engine", ["openvino", "onnxruntime", "interpreter"])
def test_a_model_with_no_batch_axis(engine):
    x = wb.parameter("x", "f32", (32,))
    scores = dense(ops.relu(dense(x, 48, "hidden")), 8, "head")
    graph = wb.Graph([x], [ops.softmax(scores, 0)])
    trace = quantize(graph, "int8", [[normal(32, seed=seed)] for seed in range(24)])
    assert set(precisions(trace).values()) == {"int8"}
    assert trace.measure(engine).error < 0.05


def test_outputs_that_the_error_leaves_out_are_named():
    x = wb.parameter("x", "f32", (4, 32))
    scores = dense(x, 8, "head")
    graph = wb.Graph([x], {"scores": scores, "is_high": scores > 1})
    samples = [[normal(4, 32, seed=seed)] for seed in range(6)]
    assert "leaves out 'is_high'" in " ".join(quantize(graph, "int8", samples).notes)
    assert not quantize(graph, "int8", samples, metric=lambda a, b: np.mean(a[1] != b[1])).notes


def test_onnx_runtime_fuses_every_layer(tmp_path):
    inputs = [images(1)[0]["x"]]
    fused = onnx_runtime_ops(quantize(convolutional(), "int8", images(6)), inputs, tmp_path)
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (5, 1, 1)
    for kind, op in [("int8", "MatMulIntegerToFloat"), ("dynamic", "DynamicQuantizeMatMul")]:
        trace = quantize(encoder(), kind, sentences(6))
        assert onnx_runtime_ops(trace, [sentences(1)[0]["ids"]], tmp_path)[op] == 3


def test_only_attention_with_a_mask_keeps_its_guard_against_nan():
    x, mask = wb.parameter("x", "f32", (1, 2, 6, 8)), wb.parameter("mask", "f32", (6, 6))
    q, attention = dense(x, 8, "q"), ops.Attention(0.3, zero_nan_weights=True)
    graph = wb.Graph([x, mask], [attention(q, x, x), attention(q, x, x, mask)])
    quantized = quantize(graph, "dynamic").graph
    assert [y.op.zero_nan_weights for y in quantized.outputs] == [False, True]
    inputs = [normal(1, 2, 6, 8), np.full((6, 6), -np.inf, np.float32)]
    np.testing.assert_allclose(interpret(quantized, inputs), interpret(graph, inputs), atol=0.05)


def test_onnx_runtime_leaves_float_and_grouped_layers_in_floats(tmp_path):
    trace = quantize(convolutional(groups=4), "int8", images(24), keep="first")
    assert (precisions(trace)["first"], precisions(trace)["third"]) == ("f32", "int8 weights")
    fused = onnx_runtime_ops(trace, [images(1)[0]["x"]], tmp_path)
    assert (fused["QLinearConv"], fused["Conv"] + fused["FusedConv"]) == (3, 2)
    assert error_in_onnx_runtime(trace, convolutional(groups=4), images(9, 1), tmp_path) < 0.02


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_our_backend_and_the_peers_measure_alike(kind):
    trace = wb.quantize(encoder(), kind, sentences(6), progress=False)
    for backend in ("interpreter", "onnxruntime", "openvino"):
        assert trace.measure(backend).error == pytest.approx(trace.error, rel=0.2)


def test_openvino_is_right_on_avx2_too(tmp_path):
    """There it saturates pairs of large weights, and miscomputes what follows some reductions."""
    x = wb.parameter("x", "f32", (1, 16, 64))
    spread = x * np.geomspace(0.1, 10, 64, dtype=np.float32)
    level = np.sign(normal(64, 10))
    heads = [dense(spread.mean(1), 10, "mean"), dense(ops.max(x, 1), 10, "max"), x[0] @ level]
    graph, samples = wb.Graph([x], heads), [[normal(1, 16, 64, seed=i)] for i in range(9)]
    trace = quantize(graph, "int8", samples)
    wb.save(trace, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", *samples[0], *interpret(trace.graph, samples[0]))
    script = """if True:
        import pathlib, numpy as np, workbench as wb
        x, *expected = np.load("data.npz").values()
        actual = wb.create_backend("openvino").run_file(pathlib.Path("model.onnx"), {"x": x})
        for a, b in zip(actual, expected, strict=True):
            assert np.linalg.norm(a - b) < 0.01 * np.linalg.norm(b)"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


def test_the_trace_is_saved_with_its_steps(tmp_path):
    trace = quantize(convolutional(), "int8", images(6))
    wb.save(trace, tmp_path / "trace.wbg")
    loaded, inputs = wb.load_trace(tmp_path / "trace.wbg"), [images(1)[0]["x"]]
    assert [step.description for step in loaded.steps] == [step.description for step in trace.steps]
    assert np.array_equal(interpret(loaded.graph, inputs), interpret(trace.graph, inputs))


def test_memory_does_not_grow_with_the_samples():
    x = wb.parameter("x", "f32", (1024, 32))
    graph = wb.Graph([x], [dense(x, 32, "only")])

    def peak(count):
        gc.collect()
        tracemalloc.start()
        try:
            quantize(graph, "int8", ([normal(1024, 32, seed=i)] for i in range(count)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # for what is imported on first use
    assert peak(90) < peak(30) + 3 * normal(1024, 32).nbytes


def test_a_progress_bar_names_the_stages(capsys):
    quantize(encoder(), "int8", sentences(3), 0.5, progress=True)
    shown = capsys.readouterr().err
    assert all(stage in shown for stage in ("Calibrating", "Rounding weights", "Trial 1"))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"kind": "int9"}, "Did you mean 'int"),
        ({"calibration": None}, "give `calibration`"),
        ({"kind": "f16", "calibration": None, "max_error": 0.1}, "give `calibration`"),
        ({"calibration": images(1)[0]}, "list of samples"),
        ({"calibration": images(1)}, "at least 2"),
        ({"calibration": [*images(2), {"y": 1}]}, "Sample 2 .* no input 'y'"),
        ({"calibration": [{"x": x["x"] * np.nan} for x in images(3)]}, "NaN or infinity"),
        ({"max_error": -1}, "0 or more"),
        ({"max_error": float("nan")}, "0 or more"),
        ({"metric": 3}, "is a function"),
        ({"metric": lambda a, b: "x"}, "one number"),
        ({"keep": "frist"}, "Did you mean 'first'"),
        ({"keep": ["Convolution", "head"]}, "every layer"),
        ({"block_size": 20}, "block_size"),
        ({"block_size": 32.0}, "block_size"),
        ({"backend": "opengl"}, "no backend"),
    ],
)
def test_bad_arguments_are_named(arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        quantize(convolutional(), **{"kind": "int8", "calibration": images(3)} | arguments)


def test_a_graph_with_nothing_to_quantize_says_so():
    with pytest.raises(UnsupportedError, match="no convolution"):
        quantize(parse("x: f32[4]; y = Relu(x)"), "dynamic")
    with pytest.raises(UnsupportedError, match="quantized already"):
        quantize(quantize(two_branches()[0], "dynamic"), "dynamic")
