"""Models in lower precision than their reference."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.comparison import tampering
from tests.comparison.models import change_weight, convnet, perceptron
from tests.passes.support import parse


def with_outlier(weights):
    weights[0, 0] = 25  # which leaves the others a few steps of the grid
    return weights


def loss(model, before, feed):
    (actual,), (expected,) = (tampering.run(each, feed) for each in (model, before))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_the_worst_layer_leads_the_ranking_and_leaving_it_helps(form, onnxruntime, tmp_path):
    model, feed = perceptron(5, width=32, rows=64)
    before, after = tmp_path / "before.onnx", tmp_path / "after.onnx"
    onnx.save(change_weight(model, "mm2", 1, with_outlier), before)

    def quantize(*excluded):
        from onnxruntime.quantization import QuantFormat

        options = {"quant_format": QuantFormat[form], "op_types_to_quantize": ["MatMul"]}
        return loss(tampering.quantized(before, after, [feed], excluded, **options), before, feed)

    tampering.run(before, feed)  # which imports the engine with its telemetry off
    at_first = quantize()
    report = wb.compare(after, feed, reference=before)
    worst = report.ranking[0]
    assert report.metric == "loss"
    assert worst.node.name.startswith("mm2")
    assert [node.name for node in worst.reference_nodes] == ["mm2"]
    assert quantize("mm2") < at_first / 2
    case = worst.save(tmp_path / "bug")
    assert tampering.reproduces(case)
    assert len(onnx.load(case / "model.onnx").graph.node) <= 7


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_sound_quantization_raises_no_alarm(form, onnxruntime, tmp_path):
    model, feed = convnet()
    onnx.save(model, tmp_path / "before.onnx")
    tampering.optimized(tmp_path / "before.onnx", folded := tmp_path / "folded.onnx", "BASIC")
    from onnxruntime.quantization import QuantFormat

    after = tampering.quantized(folded, tmp_path / "q.onnx", [feed], quant_format=QuantFormat[form])
    after = tampering.renamed(onnx.load(after), np.random.default_rng(0))
    report = wb.compare(after, feed, reference=model)
    assert report.verdicts.ok
    assert sum("Conv" in row.node.op.label for row in report.ranking) == 5
    assert 0.002 < report.ranking[0].error < 0.05
    assert wb.compare(after, feed, 0.001, reference=model).first_bad

    conv = [node for node in after.graph.node if "Conv" in node.op_type][2]
    next(a for a in conv.attribute if a.name == "pads").ints[:] = [2, 2, 0, 0]
    report = wb.compare(after, feed, reference=model)
    assert [row.node.name for row in report.tensors if row.verdict == "wrong"] == [conv.name]


def test_dynamic_quantization_blames_the_products_and_raises_no_alarm(onnxruntime, tmp_path):
    model, feed = perceptron(6, width=32)
    for layer in range(6):  # as the bias of an attention's keys is
        change_weight(model, f"bias{layer}", 1, lambda bias: bias * np.float32(1e-3))
    tampering.run(model, feed)
    from onnxruntime.quantization import quantize_dynamic

    onnx.save(model, tmp_path / "before.onnx")
    quantize_dynamic(tmp_path / "before.onnx", tmp_path / "after.onnx")
    report = wb.compare(tmp_path / "after.onnx", feed, reference=model)
    assert report.verdicts.ok
    names = {(row.node.name, row.reference_nodes[-1].name) for row in report.ranking}
    assert names == {(f"mm{layer}_quant", f"mm{layer}") for layer in range(6)}


def test_pixels_in_bytes_are_no_lower_precision():
    text = "x: u8[64]; a = Multiply(Convert(x, dtype=f32), f32({})); y = Sqrt(a)"
    report = wb.compare(parse(text.format(1.01)), [np.arange(64)], reference=parse(text.format(1)))
    assert (report.first_bad.node.name, report.outputs[0].verdict) == ("a", "wrong")


def test_the_layer_that_overflows_f16_is_blamed():
    text = "x: {0}[64]; a = Exp(x); b = Multiply(a, a); c = Sqrt(b); y = Log(c)"
    after, before = (parse(text.format(dtype)) for dtype in ("f16", "f32"))
    assert wb.compare(after, [np.linspace(1, 4, 64)], reference=before).verdicts.ok
    report = wb.compare(after, [np.linspace(1, 8, 64)], reference=before)
    assert [row.node.name for row in report.tensors if row.verdict == "wrong"] == ["b"]
    assert report.first_nonfinite is report.first_bad
