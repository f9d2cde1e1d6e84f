import numpy as np
import onnx
import pytest

import workbench as wb
from tests.passes.support import onnx_model, weights
from workbench.analysis.branches import inputs_for_other_branches
from workbench.bench import saved_file
from workbench.bench.saved_file import BadFileError, check_file, save_checked
from workbench.cli.main import main
from workbench.numerics import Verdict

EDGES = "g (float[n, 8] x) => (float[n, 8] y)"
LAYER = "p = MatMul(x, w) q = Identity(p) y = Tanh(q)"


@pytest.fixture(autouse=True)
def briefly_timed(monkeypatch):
    monkeypatch.setattr(saved_file, "_MOST_PAIRS", 4)


def written(path, nodes=LAYER, edges=EDGES, **options):
    onnx.save(onnx_model(f"{edges} {{ {nodes} }}", w=weights(8, 8)), path, **options)
    return path


@pytest.fixture
def source(tmp_path):
    return written(tmp_path / "in.onnx")


def verdicts(report):
    return {each.name: each.verdict for each in report.findings}


def test_a_good_file_is_saved_with_its_error_size_and_latency(source, tmp_path):
    report = save_checked(wb.optimize(wb.load(source)), tmp_path / "out.onnx", source)
    assert report.ok
    assert list(verdicts(report)) == ["checker", "interface", "onnxruntime", "openvino"]
    sizes = [(tmp_path / name).stat().st_size for name in ("in.onnx", "out.onnx")]
    assert [report.source_bytes, report.bytes] == sizes
    assert report["onnxruntime"].error < 1e-6 < report["openvino"].seconds
    assert "latency" in repr(report)


def test_weights_in_another_file_count_in_the_size(source, tmp_path):
    options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    split = written(tmp_path / "split.onnx", **options)
    assert check_file(split, source).bytes == split.stat().st_size + 8 * 8 * 4


@pytest.mark.parametrize(
    ("nodes", "edges", "culprits"),
    [
        ("p = MatMul(x, w) y = Sigmoid(p)", EDGES, {"onnxruntime", "openvino"}),
        ("p = MatMul(x, w) y = Mystery(p)", EDGES, {"checker", "onnxruntime", "openvino"}),
        (LAYER.replace("y =", "z ="), EDGES.replace("] y", "] z"), {"interface"}),
    ],
)
def test_a_wrong_invalid_or_renamed_file_is_found(source, tmp_path, nodes, edges, culprits):
    report = check_file(written(tmp_path / "out.onnx", nodes, edges), source)
    assert {name for name, found in verdicts(report).items() if found is Verdict.WRONG} == culprits
    assert not report.ok


def test_a_truncated_file_is_wrong(source, tmp_path):
    (tmp_path / "out.onnx").write_bytes(source.read_bytes()[:100])
    assert check_file(tmp_path / "out.onnx", source).first_bad.name == "checker"


def test_random_results_are_not_called_wrong_or_right(tmp_path):
    noisy = written(tmp_path / "in.onnx", "r = RandomUniformLike(x) y = MatMul(r, w)")
    other = written(tmp_path / "out.onnx", "r = RandomUniformLike<seed = 1.0>(x) y = MatMul(r, w)")
    assert check_file(other, noisy)["onnxruntime"].verdict is Verdict.NOT_CHECKED


def test_quantizing_excuses_no_real_fault(tmp_path):
    head = "u, s, z = DynamicQuantizeLinear(x) d = DequantizeLinear(u, s, z) p = MatMul(d, w)"
    source = written(tmp_path / "in.onnx", f"{head} y = Identity(p)")
    wrong = written(
        tmp_path / "out.onnx", f"{head} k = Constant<value = float {{1.02}}>() y = Mul(p, k)"
    )
    assert check_file(wrong, source)["onnxruntime"].verdict is Verdict.WRONG


def test_a_lossy_file_is_held_to_max_error(source, tmp_path):
    inputs = [weights(16, 8)]
    trace = wb.optimize(wb.load(source), "quantize_int8", inputs=inputs)
    assert save_checked(trace, tmp_path / "out.onnx", source, inputs).first_bad is None
    with pytest.raises(BadFileError, match=r"of 1e-05 allowed"):
        save_checked(trace, tmp_path / "out.onnx", source, inputs, max_error=1e-5)


def test_the_command_keeps_the_old_file_if_the_writer_goes_wrong(source, monkeypatch, capsys):
    def write_wrongly(graph, path, opset=None):
        written(path, "y = MatMul(x, w)")

    monkeypatch.setattr(saved_file, "write_onnx", write_wrongly)
    before = source.read_bytes()
    assert main(["optimize", str(source), "--check", "-o", str(source)]) == 1
    assert "onnxruntime: wrong" in capsys.readouterr().err
    assert source.read_bytes() == before


def test_with_no_peer_the_command_says_what_it_could_not_check(source, monkeypatch, capsys):
    monkeypatch.setattr(saved_file, "installed_peers", list)
    output = source.with_name("out.onnx")
    assert main(["optimize", str(source), "--check", "-o", str(output)]) == 3
    printed = capsys.readouterr().out
    assert "openvino: not checked, it is not installed" in printed
    assert "interpreter: right" in printed
    x = weights(2, 8)
    np.testing.assert_allclose(
        wb.compile(wb.load(output), "interpreter")(x)[0], np.tanh(x @ weights(8, 8)), 1e-5
    )


def parsed(path, text, **constants):
    onnx.save(onnx_model(text, **constants), path)
    return path


def test_weights_stored_in_f16_do_not_loosen_the_check(tmp_path):
    text = f"{EDGES} {{ v = Cast<to=1>(w) p = MatMul(x, v) y = Mul(p, c) }}"
    w = weights(8, 8).astype(np.float16)
    paths = [parsed(tmp_path / f"{c}.onnx", text, w=w, c=np.float32(c)) for c in (1.02, 1.0)]
    assert check_file(*paths)["onnxruntime"].verdict is Verdict.WRONG


def test_a_token_is_not_near_its_neighbour_under_max_error(tmp_path):
    text = "g (int64[4] x) => (int64[4] y) { y = Add(x, c) }"
    paths = [parsed(tmp_path / f"{c}.onnx", text, c=np.int64(c)) for c in (30050, 30000)]
    assert check_file(*paths, max_error=0.25)["onnxruntime"].verdict is Verdict.WRONG


def branching(path, condition, otherwise):
    then = "then_branch = a () => (float[4] p) { p = Tanh(x) }"
    other = f"else_branch = b () => (float[4] q) {{ q = {otherwise}(x) }}"
    nodes = f"{condition} y = If(c) <{then}, {other}>"
    return parsed(path, f"g (float[4] x, bool flag) => (float[4] y) {{ {nodes} }}")


def test_a_file_is_run_on_the_branch_that_the_inputs_do_not_take(tmp_path):
    wrong, source = (
        branching(tmp_path / f"{op}.onnx", "c = Not(flag)", op) for op in ("Neg", "Exp")
    )
    inputs = [weights(4), False]
    assert "in a branch not taken" in check_file(wrong, source, inputs).first_bad.summary
    assert check_file(source, source, inputs).ok


def test_branches_behind_an_op_that_only_the_engine_knows_are_no_all_clear(tmp_path):
    condition = "w = com.microsoft.Irfft<signal_ndim = 1>(x) s = ReduceMax(w) c = Equal(s, s)"
    graph = wb.load(branching(tmp_path / "in.onnx", condition, "Exp"))
    _, missed = inputs_for_other_branches(graph, [weights(4), np.array(False)])
    assert "cannot tell which bodies" in missed


def test_a_branch_that_no_run_reaches_is_no_all_clear(tmp_path):
    source = branching(tmp_path / "in.onnx", "s = ReduceMax(x) c = Equal(s, s)", "Exp")
    report = check_file(source, source)
    assert (report.ok, report.first_bad) == (False, None)
    assert "else body" in report["bodies"].summary
    assert main(["optimize", str(source), "--check", "-o", str(tmp_path / "out.onnx")]) == 3
