"""One model on another engine, and sides that are executables."""

import importlib.util

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.comparison import tampering
from tests.comparison.models import change_weight, encoder, perceptron
from tests.comparison.test_kernels import Faulty
from tests.passes.support import parse
from tests.support import require
from workbench.backends.peers import OnnxRuntimeBackend
from workbench.runtime import Interpreter


class Tampered(OnnxRuntimeBackend):
    """ONNX Runtime with a fault of our making, in the nodes that `goes_wrong` picks."""

    def __init__(self, goes_wrong, op="Erf"):
        super().__init__()
        self.goes_wrong, self.op = goes_wrong, op

    def _open(self, model, shapes, extents):
        proto = onnx.load(model)
        shown = {y.name for y in proto.graph.output}
        hidden = {n.output[0]: n.name for n in proto.graph.node if n.output[0] not in shown}
        for node in proto.graph.node:
            if self.goes_wrong(node.name, [hidden.get(x) for x in node.input]):
                node.op_type = self.op
        return super()._open(proto.SerializeToString(), shapes, extents)


def blamed(report):
    return [row.node.name for row in report.tensors if row.verdict == "wrong"]


@pytest.mark.parametrize("peer", ["onnxruntime", "openvino"])
def test_a_sound_engine_raises_no_alarm(peer, monkeypatch):
    require(importlib.util.find_spec(peer), peer)
    monkeypatch.setattr("workbench.comparison.peers._SEGMENT_BYTES", 30_000)
    model, feed = encoder(layers=1)
    report = wb.compare(model, feed, backend=peer)
    assert [row.node.op.label for row in report.tensors if not row.ok] == ["IsNaN"]  # all false
    assert not report.verdicts.wrong
    assert {row.name for row in report.tensors} == {node.output[0] for node in model.graph.node}
    assert 0 < report.tensors[-1].accumulated < 1e-4


def test_the_first_layer_where_an_engine_departs(onnxruntime, tmp_path):
    model, feed = perceptron()
    engine = Tampered(lambda name, _: name == "act1")
    report = wb.compare(model, feed, backend=engine)
    assert blamed(report) == ["act1"]
    folder = report.first_bad.save(tmp_path)
    inputs, (expected,) = (
        tampering.read_test_data(folder, "input"),
        report.first_bad.reproducer.outputs,
    )
    np.testing.assert_allclose(expected, np.tanh(*inputs.values()), atol=1e-6)
    assert not np.allclose(engine.run_file(folder / "model.onnx", inputs), expected, atol=1e-2)
    assert blamed(wb.compare(model, feed, reference=model, backend=engine)) == []
    assert blamed(wb.compare(wb.compile(wb.load(model), engine, optimize=False), feed)) == ["act1"]


@pytest.mark.parametrize("layer", [0, 3, 7])
def test_a_fault_that_needs_a_fusion_is_found_by_bisection(layer, onnxruntime, tmp_path):
    model, feed = perceptron(8)
    engine = Tampered(lambda name, fused: name == f"act{layer}" and fused == [f"bias{layer}"])
    bad = wb.compare(model, feed, backend=engine).first_bad
    assert [node.name for node in bad.nodes] == [f"bias{layer}", f"act{layer}"]
    assert bad.node.name == f"act{layer}"
    assert "only when it runs these 2 nodes together" in bad.remark
    inputs, outputs = (tampering.read_test_data(bad.save(tmp_path), x) for x in ("input", "output"))
    assert np.allclose(
        tampering.run(tmp_path / "model.onnx", inputs), [*outputs.values()], atol=1e-6
    )
    assert not np.allclose(
        engine.run_file(tmp_path / "model.onnx", inputs), [*outputs.values()], atol=1e-2
    )


def test_a_fault_that_only_our_asking_brings_out_is_no_alarm(onnxruntime):
    class Aliasing(OnnxRuntimeBackend):
        def run_file(self, model, feed):
            outputs = super().run_file(model, feed)
            return [*outputs[:-1], outputs[0]]

    assert wb.compare(*perceptron(1), backend=Aliasing()).verdicts.ok


def test_a_layer_that_the_engine_refuses_alone_is_not_checked(onnxruntime):
    def is_shown(name, fused):
        return name == "act1" and fused == [None]

    report = wb.compare(*perceptron(), backend=Tampered(is_shown, "NoSuchOp"))
    assert [row.node.name for row in report.tensors if not row.ok] == ["act1"]
    assert report.verdicts.not_checked == 1


def test_a_faulty_executable_is_found_on_either_side():
    graph = parse("x: f32[9]; a = Exp(x); b = Tanh(a); c = Add(b, a)")
    faulty = Faulty(Interpreter(), wb.optimize(graph))
    assert blamed(wb.compare(faulty, reference=graph)) == ["b"]
    report = wb.compare(graph, reference=faulty)
    assert blamed(report) == ["b"]
    assert "the reference's engine" in report.first_bad.remark


def test_two_engines_are_each_checked_layer_by_layer(onnxruntime):
    model, feed = perceptron()
    engines = OnnxRuntimeBackend(), Tampered(lambda name, _: name == "act1")
    sound, faulty = (wb.compile(wb.load(model), engine) for engine in engines)
    assert blamed(wb.compare(faulty, feed, reference=sound)) == ["act1"]
    assert blamed(wb.compare(sound, feed, reference=faulty)) == ["act1"]
    assert wb.compare(sound, feed, reference=model).ranking  # the engine's own rounding


def test_on_our_kernels_the_nodes_are_those_of_the_graph_that_was_given(tmp_path):
    model, feed = perceptron(2)
    graph = wb.load(model)
    for report in (
        wb.compare(graph, feed, backend="opencl"),
        wb.compare(graph, feed, reference=model, backend="opencl"),
    ):
        assert report.verdicts.ok
        assert all(row.node is graph.nodes[row.node.id] for row in report.tensors)
        assert any(row.kernel for row in report.tensors)
    faulty = change_weight(perceptron(2)[0], "mm1", 1, np.negative)
    assert blamed(wb.compare(faulty, feed, reference=graph, backend="opencl")) == ["mm1"]
    case = wb.compare(report.tensors[-1].save(tmp_path))
    assert case.verdicts.ok
