"""Two models: pairing their tensors, and blaming the right layer."""

import copy
import tracemalloc

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.comparison import tampering
from tests.comparison.models import change_weight, convnet, encoder, node_named, perceptron
from tests.passes.support import parse, weights


def blamed(report):
    return [row.node.name for row in report.tensors if row.verdict == "wrong"]


def fused(build, folder, level="EXTENDED"):
    """What ONNX Runtime's optimiser makes of a model, renamed; the model; and its inputs."""
    model, feed = build()
    onnx.save(model, folder / "before.onnx")
    after = tampering.optimized(folder / "before.onnx", folder / "after.onnx", level)
    return tampering.renamed(after, np.random.default_rng(0)), wb.load(model), feed


@pytest.mark.parametrize("build", [encoder, convnet])
def test_a_fused_and_renamed_model_raises_no_alarm(build, onnxruntime, tmp_path):
    after, before, feed = fused(build, tmp_path)
    report = wb.compare(after, feed, reference=before)
    assert report.verdicts.ok
    assert max(len(row.reference_nodes) for row in report.tensors) >= 3
    assert len(report.tensors) > len(after.graph.node) / 2
    assert f"{len(report.unpaired_in_reference)} of the reference" in repr(report)


@pytest.mark.parametrize("kind", tampering.Faults.KINDS)
def test_a_planted_fault_is_found_at_its_node_and_nowhere_else(kind, onnxruntime, tmp_path):
    found = 0
    for build in (encoder, convnet):
        after, before, feed = fused(build, tmp_path)
        (expected,) = tampering.run(after, feed)

        def has_effect(model, feed=feed, expected=expected):
            return not np.allclose(tampering.run(model, feed)[0].clip(-99, 99), expected, atol=1e-3)

        if name := tampering.plant(after, kind, np.random.default_rng(1), has_effect):
            report = wb.compare(after, feed, reference=before)
            assert blamed(report) == [name]
            assert tampering.reproduces(report.first_bad.save(tmp_path / "bug"))
            found += 1
    assert found or kind == "constant"


def test_own_and_accumulated_error():
    before, feed = perceptron()
    after = change_weight(copy.deepcopy(before), "mm1", 1, lambda w: w * np.float32(1.25))
    rows = {row.node.name: row for row in wb.compare(after, feed, reference=before).tensors}
    assert [name for name, row in rows.items() if row.error] == ["mm1"]
    assert 0.15 < rows["mm1"].error == rows["mm1"].accumulated < 0.25
    assert rows["act0"].accumulated == 0
    assert all(rows[name].accumulated > 0.01 for name in ("bias1", "mm2", "act3"))
    assert "differs in 256 of its 256 elements" in rows["mm1"].remark


def test_several_faults_are_each_found():
    before, feed = perceptron(6)
    after = copy.deepcopy(before)
    for name in ("mm1", "mm4"):
        change_weight(after, name, 1, lambda w: w.T)
    node_named(after, "act2").op_type = "Sigmoid"
    assert blamed(wb.compare(after, feed, reference=before)) == ["mm1", "act2", "mm4"]


def test_a_fault_in_every_layer():
    before, feed = perceptron(5)
    after = copy.deepcopy(before)
    names = [f"{kind}{layer}" for layer in range(5) for kind in ("mm", "bias")]
    for name in names:
        change_weight(after, name, 1, lambda w: w * np.float32(1.05))
    assert blamed(wb.compare(after, feed, reference=before)) == names


BEFORE = "x: f32[6, 6]; a = Exp(x); b = MatMul(a, w); c = Tanh(b); d = MatMul(c, v); y = Add(d, a)"


@pytest.mark.parametrize(
    ("old", "new", "culprit", "words"),
    [
        ("c = Tanh(b)", "e = Multiply(b, f32(1.5)); c = Tanh(e)", "e", "no such node"),
        ("c = Tanh(b)", "c = Identity(b)", "c", "op is Tanh"),
        ("c = Tanh(b); d = MatMul(c", "d = MatMul(b", "d", "applies Tanh first"),
        ("Add(d, a)", "Add(d, c)", "y", "'c', not its 'a'"),
        (
            "c = Tanh(b)",
            "h = Convert(b, dtype=f16); e = Convert(h, dtype=f32); c = Tanh(e)",
            "h",
            "",
        ),
    ],
)
def test_faults_of_structure(old, new, culprit, words):
    data = {"w": weights(6, 6) / 4, "v": weights(6, 6, seed=1)}
    after, before = (parse(text, **data) for text in (BEFORE.replace(old, new), BEFORE))
    report = wb.compare(after, reference=before)
    assert blamed(report) == [culprit]
    assert words in report.first_bad.remark


def test_a_fused_op_that_lost_its_bias_is_blamed_though_it_equals_the_product():
    data = {"w": weights(6, 6), "bias": weights(6, seed=1), "zero": np.zeros(6, np.float32)}
    before = parse("x: f32[4, 6]; a = Add(MatMul(x, w), bias); b = Tanh(a); y = Add(b, a)", **data)
    after = parse("x: f32[4, 6]; a = Gemm(x, w, zero); b = Tanh(a); y = Add(b, a)", **data)
    report = wb.compare(after, reference=before)
    assert blamed(report) == ["a"]
    assert "lacks the reference's Add" in report.first_bad.remark


def test_a_wrongly_merged_transpose_is_blamed_though_it_equals_the_first_of_them():
    text = "x: f32[4, 4, 4]; t = Transpose(Exp(x), perm=[1, 0, 2]); {}y = MatMul(x, {})"
    before = parse(text.format("u = Transpose(t, perm=[0, 2, 1]); ", "u"))
    assert blamed(wb.compare(parse(text.format("", "t")), reference=before)) == ["t"]


def test_an_old_name_on_a_new_value_is_no_fault():
    w = weights(6, 6)
    text = "x: f32[4, 6]; q = MatMul(x, w); s = MatMul(q, v); y = Tanh({})"
    before = parse(text.format("Multiply(s, f32(0.875))"), w=w, v=w.T)
    after = parse(text.format("s"), w=w * np.float32(0.875), v=w.T)
    report = wb.compare(after, reference=before)
    assert report.verdicts.ok
    assert [tensor.name for tensor in report.unpaired] == ["q"]


def test_a_model_in_another_layout_is_paired_throughout():
    w, v = weights(5, 1, 1), weights(5, 1, 1, seed=1)
    chain = "a = Multiply({}, w); b = Tanh(a); c = Add(b, v); d = Exp(c); y = {}"
    before = parse("x: f32[2, 5, 3, 4]; " + chain.format("x", "Identity(d)"), w=w, v=v)
    moved = chain.format("Transpose(x, perm=[0, 2, 3, 1])", "Transpose(d, perm=[0, 3, 1, 2])")
    for bias, culprits in ((v, []), (v * -8, ["c"])):
        after = parse("x: f32[2, 5, 3, 4]; " + moved, w=w.ravel(), v=bias.ravel())
        report = wb.compare(after, reference=before)
        assert blamed(report) == culprits
        assert [row.reference for row in report.tensors] == list("abcdy")
    case = report.first_bad.reproducer
    (actual,), (expected,) = wb.compile(case.model, "interpreter")(*case.inputs), case.outputs
    np.testing.assert_allclose(actual - expected, np.broadcast_to(v * -9, actual.shape), atol=1e-5)


def test_ops_that_only_the_engine_knows_run_on_it(onnxruntime, tmp_path):
    after, before, feed = fused(convnet, tmp_path, "ALL")
    if not any("nchwc" in node.domain for node in after.graph.node):
        pytest.skip("ONNX Runtime has no blocked layout for this CPU")
    with pytest.raises(wb.WorkbenchError, match="that engine runs them"):
        wb.compare(after, feed, reference=before)
    name = after.graph.node[0].name
    change_weight(after, name, 2, np.zeros_like)
    assert blamed(wb.compare(after, feed, reference=before, backend=onnxruntime)) == [name]


def test_a_node_that_cannot_run_is_the_fault():
    text = (
        "x: f32[4]; i = Convert(Multiply(Abs(x), f32(2)), dtype=i64); g = Gather(w, i); y = Exp(g)"
    )
    after, before = parse(text, w=weights(2)), parse(text, w=weights(9))
    report = wb.compare(after, [[0, 1, 2, 3]], reference=before)
    assert blamed(report) == ["g"]
    assert "cannot run" in report.first_bad.remark
    assert report.outputs[0].verdict == "wrong"


def test_an_output_that_one_side_lacks_is_no_all_clear():
    x = wb.parameter("x", "f32", (3,))
    one, two = wb.Graph([x], {"a": -x}), wb.Graph([x], {"b": wb.ops.exp(x), "a": -x})
    for sides, words in (((one, two), "the model lacks"), ((two, one), "the reference lacks")):
        report = wb.compare(sides[0], reference=sides[1])
        assert report.first_bad is None
        assert not report.verdicts.ok
        assert words in repr(report)


def test_inputs_and_outputs_pair_by_name_and_else_in_order():
    a, b, p, q = (wb.parameter(name, "f32", (3,)) for name in "abpq")
    before, feed = wb.Graph([a, b], {"s": a - b, "t": a * b}), {"a": [1, 2, 3], "b": [5, 7, 9]}
    reordered, renamed = (
        wb.Graph([b, a], {"t": b * a, "s": a - b}),
        wb.Graph([p, q], [p - q, p * q]),
    )
    assert all(wb.compare(x, feed, reference=before).verdicts.ok for x in (reordered, renamed))
    crossed = wb.Graph([a, b], {"t": a - b, "s": a * b})
    assert wb.compare(crossed, feed, reference=before).verdicts.wrong == 2


def test_a_trace_is_compared_with_its_source():
    @wb.rule(wb.ops.Tanh.of("x"))
    def drop_tanh(x):
        return x * 0.9

    graph = wb.load(perceptron(2)[0])
    assert wb.compare(wb.optimize(graph)).verdicts.ok
    assert "act0" in wb.compare(wb.optimize(graph, [drop_tanh])).first_bad.node.origins


def test_the_tolerance_bounds_layers_and_outputs():
    before, feed = perceptron(1)
    after = change_weight(copy.deepcopy(before), "mm0", 1, lambda w: w * np.float32(1.001))
    verdicts = [wb.compare(after, feed, bound, reference=before).verdicts for bound in (1e-4, 1e-2)]
    assert [each.ok for each in verdicts] == [False, True]


def test_unrelated_models_end_in_a_wrong_output():
    before, feed = perceptron(3)
    after = parse("x: f32[8, 16]; y = " + "Cos(Sin(" * 20 + "x" + "))" * 20)
    report = wb.compare(after, feed, reference=before)
    assert report.outputs[0].verdict == "wrong"
    assert len(report.unpaired) > 30


@pytest.mark.parametrize("backend", [None, "onnxruntime"])
def test_memory_does_not_grow_with_depth(backend, onnxruntime, monkeypatch):
    monkeypatch.setattr("workbench.comparison.peers._SEGMENT_BYTES", 2**21)

    def peak(depth):
        model, feed = perceptron(depth, rows=4096)
        before = None if backend else wb.load(model)
        after = wb.load(change_weight(model, "mm1", 1, np.negative))
        tracemalloc.start()
        try:
            wb.compare(after, feed, reference=before, backend=backend)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # for the imports
    assert peak(40) < 1.25 * peak(10)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tolerance": "before.onnx"}, "A second model is `reference=`"),
        ({"tolerance": -1}, "from 0 up"),
        ({"reference": 3}, "got int"),
        ({"reference": "missing.onnx"}, "missing.onnx"),
        (
            {"reference": parse("x: f32[2]; y = Exp(x)"), "inputs": {"z": 1}},
            "neither model has an input",
        ),
        ({"reference": parse("x: f32[3]; y = Exp(x)")}, "has shape"),
        ({"reference": [np.zeros(2)]}, "need the `inputs`"),
        ({"reference": [np.zeros(2)] * 2, "inputs": [[1, 2]]}, "2 were recorded"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(wb.WorkbenchError, match=f"(?i){words}"):
        wb.compare(parse("x: f32[2]; y = Exp(x)"), **options)
