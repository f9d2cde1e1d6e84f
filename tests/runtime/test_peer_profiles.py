"""The engines' own kernels and times, on the nodes of the source."""

import csv
import json
import sys
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.runtime.engine_models import BLOCKS, BRANCH, HEADER, RESIDUAL, groups, model_of, record
from workbench.backends.peers import PEERS, import_peer
from workbench.drawing.charts import CHARTS, Request, draw_chart
from workbench.drawing.heat import graph_accents
from workbench.ir import FormatError, InputError, UnsupportedError
from workbench.ir.tools import replace_node
from workbench.ir.verify import verify
from workbench.profiling import side_by_side
from workbench.ui import Explorer, Inspector, TreeView

FUSED_BY_ONNXRUNTIME = {
    RESIDUAL: {"c1 n1 r1", "c2 n2 r2", "y"},
    BLOCKS: {"p1", "a1 d1 e1 g1 t1", "p2", "a2 d2 e2 g2 t2", "y"},
}
X = np.linspace(-1, 1, 2 * 16 * 64, dtype="f4").reshape(2, 16, 64)
both_models = pytest.mark.parametrize("text", [RESIDUAL, BLOCKS], ids=["residual", "blocks"])
named_or_not = pytest.mark.parametrize("named", [True, False], ids=["named", "nameless"])


@pytest.fixture(scope="module")
def profiles():
    graph = wb.load(model_of(BLOCKS))
    return {name: wb.compile(graph, name).profile(X, iterations=3) for name in PEERS}


@pytest.fixture
def opened(monkeypatch):
    """The models that ONNX Runtime was given."""
    onnxruntime, models = import_peer("onnxruntime"), []
    real = onnxruntime.InferenceSession

    def session(path, *arguments, **options):
        models.append(onnx.load(path))
        return real(path, *arguments, **options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    return models


def test_the_engine_gets_the_users_own_model_unless_the_graph_was_changed(opened):
    model = model_of(RESIDUAL)
    graph = wb.load(model)
    assert wb.compile(graph, "onnxruntime").runs_own_file
    assert opened == [model]
    assert not wb.compile(graph, "onnxruntime", optimize=True).runs_own_file
    assert "BatchNormalization" not in [node.op_type for node in opened[1].graph.node]
    edited = replace_node(graph, "Y", -graph["r2"])
    assert not wb.compile(edited, "onnxruntime").runs_own_file
    assert [node.op_type for node in opened[2].graph.node][-3:] == [
        "BatchNormalization",
        "Relu",
        "Neg",
    ]


def test_an_input_with_a_default_stays_one_in_the_users_model(opened):
    text = "g (float[2] x, float[2] k) => (float[2] y) <float[2] k = {2, 3}> { y = Mul(x, k) }"
    model, x = onnx.parser.parse_model(HEADER + text), np.float32([1, 1])
    executable = wb.compile(wb.load(model), "onnxruntime")
    assert opened == [model]
    assert executable(x)[0].tolist() == [2, 3]
    assert executable({"x": x, "k": 5 * x})[0].tolist() == [5, 5]
    assert groups(executable.profile(x, iterations=1).counters) == {"y"}


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("is_external", [False, True])
def test_a_file_that_is_overwritten_after_loading_changes_nothing(peer, is_external, tmp_path):
    path, model = tmp_path / "m.onnx", model_of(BLOCKS)
    [expected] = (
        import_peer("onnxruntime").InferenceSession(model.SerializeToString()).run(None, {"x": X})
    )
    onnx.save(model, path, save_as_external_data=is_external, location="weights")
    graph = wb.load(path)
    before = wb.compile(graph, peer)
    for file in tmp_path.iterdir():
        file.write_bytes(bytes(file.stat().st_size))
    for executable in (before, wb.compile(graph, peer)):
        assert executable.profile(X, iterations=1).counters
        np.testing.assert_allclose(executable(X)[0], expected, atol=1e-6)


@both_models
@named_or_not
def test_onnxruntimes_kernels_hold_the_nodes_that_it_fused(text, named):
    executable = wb.compile(wb.load(model_of(text, named)), "onnxruntime")
    assert groups(executable.kernels) == FUSED_BY_ONNXRUNTIME[text]
    profile = executable.profile(*wb.random_inputs(executable.graph), iterations=2)
    assert [c.name for c in profile.counters] == [k.name for k in executable.kernels]


@named_or_not
def test_openvinos_kernels_hold_the_nodes_that_it_fused(named):
    kernels = wb.compile(wb.load(model_of(RESIDUAL, named)), "openvino").kernels
    assert groups(kernels) == {"c1 n1 r1", "c2 n2 r2", "y"}
    assert [k.op for k in kernels if not k.is_helper][:2] == ["Convolution"] * 2
    kernels = wb.compile(wb.load(model_of(BLOCKS, named)), "openvino").kernels
    assert groups(kernels) == {"a1 d1 e1 g1 p1 t1", "a2 d2 e2 g2 p2 t2", "y"}


@pytest.mark.parametrize("peer", PEERS)
@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("make", [wb.zoo.image_classifier, lambda: wb.load(model_of(BLOCKS))])
def test_the_graph_of_kernels_computes_the_model_and_holds_every_kernel(peer, optimize, make):
    graph = make()
    executable, inputs = wb.compile(graph, peer, optimize=optimize), wb.random_inputs(graph)
    assert all(kernel.origins for kernel in executable.kernels)
    verify(grouped := executable.trace.graph)
    results = wb.compile(grouped, "interpreter", optimize=False)(*inputs)
    for ours, theirs in zip(results, executable(*inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("peer", PEERS)
def test_a_branch_counts_once_with_all_that_it_ran(peer):
    executable = wb.compile(wb.load(model_of(BRANCH)), peer)
    profile = executable.profile(np.ones((64, 64), "f4"), True, iterations=2)
    assert groups(profile.counters) == {"p", "y"}
    assert all(counter.calls == 1 for counter in profile.counters)


def test_the_steps_that_openvino_makes_of_one_node_all_belong_to_it():
    model = model_of("g (float[4, 8] x) => (int64[4] y) { y = ArgMax <axis=1, keepdims=0> (x) }")
    kernels = wb.compile(wb.load(model), "openvino").kernels
    assert len(kernels) > 1
    assert groups(kernels) == {"y"}


def test_openvinos_running_means_become_the_times_of_single_runs(monkeypatch):
    executable = wb.compile(
        wb.load(model_of("g (float[4] x) => (float[4] y) { y = Sin(x) }")), "openvino"
    )
    real, taken, truth = executable.backend._compile, [], [9000, 300, 600, 100]

    def compile_with_known_times(*arguments, **options):
        compiled, request = real(*arguments, **options), SimpleNamespace()

        def run(feed):
            taken.append(truth[len(taken)])
            mean = timedelta(microseconds=sum(taken) // len(taken))
            names = (each.node_name for each in compiled.request.profiling_info)
            request.profiling_info = [SimpleNamespace(node_name=n, real_time=mean) for n in names]

        return compiled._replace(request=request, run=run)

    monkeypatch.setattr(executable.backend, "_compile", compile_with_known_times)
    [counter] = executable.profile(np.ones(4, "f4"), iterations=3).counters
    assert counter.time.samples == pytest.approx([300e-6, 600e-6, 100e-6])


@pytest.mark.parametrize("peer", PEERS)
def test_every_chart_export_and_view_works_on_an_engines_profile(peer, profiles, tmp_path):
    profile = profiles[peer]
    products = [c for c in profile.counters if {"P1", "P2"} & {*c.origins} and c.flops]
    assert [c.flops // (2 * 2 * 16 * 64 * 64) for c in products] == [1, 1]
    for chart in CHARTS:
        assert draw_chart(chart, Request(profile)).spots, chart
    wb.save(profile, tmp_path / "p.csv")
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert [(r["name"], r["op"]) for r in rows] == [
        (k.name, k.op) for k in profile.executable.kernels
    ]
    wb.save(profile, tmp_path / "p.trace.json")
    events = json.loads((tmp_path / "p.trace.json").read_text())["traceEvents"]
    assert sum(event.get("cat") == "kernel" for event in events) == 3 * len(rows)
    assert TreeView(profile, profile.executable.graph).scopes["timed"]


def test_the_graph_tells_what_was_fused_left_and_folded(profiles):
    profile = profiles["onnxruntime"]
    graph = profile.executable.graph
    accents = graph_accents(profile, graph)
    notes = {name: accents[graph.node(name).id].note for name in ("E1", "P1", "TURNED")}
    assert notes == {"E1": "fused into Gelu", "P1": "", "TURNED": "no kernel"}
    total = sum(counter.time.median for counter in profile.counters)
    assert sum(accent.seconds for accent in accents.values()) == pytest.approx(total)
    assert profile.executable.trace.graph.op_counts()["Gelu"] == 2
    inspector = Inspector(profile, graph)
    inspector.select("E2")
    assert "fuses 5 nodes" in str(inspector.details)


def test_two_engines_pair_up_layer_by_layer(profiles):
    pairs = side_by_side(profiles["onnxruntime"], profiles["openvino"])
    assert groups(pairs) == {"a1 d1 e1 g1 p1 t1", "a2 d2 e2 g2 p2 t2", "y"}
    first = next(pair for pair in pairs if "P1" in pair.origins)
    assert [counter.op for counter in first.counters] == ["MatMul", "Gelu"]
    assert first.seconds == sum(counter.time.median for counter in first.counters)
    assert "FullyConnected" in [counter.op for counter in first.baseline_counters]
    assert "OpenVINO on CPU" in repr(pairs).splitlines()[0]


@pytest.mark.parametrize("peer", PEERS)
def test_a_saved_executable_has_the_same_kernels(peer, profiles, tmp_path):
    executable = profiles[peer].executable
    wb.save(executable, tmp_path / "e.wbg")
    again = wb.load_executable(tmp_path / "e.wbg")
    assert again.runs_own_file
    assert groups(again.kernels) == groups(executable.kernels)
    np.testing.assert_array_equal(again(X), executable(X))


@pytest.mark.parametrize("peer", PEERS)
def test_a_missing_engine_says_what_to_install(peer, monkeypatch):
    monkeypatch.setitem(sys.modules, peer, None)
    with pytest.raises(UnsupportedError, match=f"pip install {peer}"):
        Explorer(wb.load(model_of(BLOCKS)), backend=peer).run()


def test_the_explorer_gives_an_engine_the_users_file_and_our_backends_the_passes():
    explorer = Explorer(wb.load(model_of(RESIDUAL)), backend="onnxruntime")
    assert {*PEERS} < {*explorer.toolbar.backends}
    theirs = explorer.run()
    assert "your own file" in explorer.toolbar.outcome
    explorer.backend = "interpreter"
    assert "BatchNorm" not in str(explorer.run().executable.trace.graph.op_counts())
    assert explorer.counters.baseline is theirs


@both_models
@named_or_not
def test_a_recorded_profile_is_traced_with_no_engine(text, named, tmp_path, monkeypatch):
    model = model_of(text, named)
    graph = wb.load(model)
    path = record(model, [{"x": wb.random_inputs(graph)[0]}], tmp_path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert groups(wb.load(path, model=graph).counters) == FUSED_BY_ONNXRUNTIME[text]


@pytest.fixture
def recorded(tmp_path):
    model = model_of(BLOCKS)
    onnx.save(model, tmp_path / "m.onnx")
    return record(model, [{"x": X}] * 3, tmp_path), tmp_path / "m.onnx"


def test_a_recorded_profile_has_the_files_times_but_for_the_first_run(recorded):
    path, model = recorded
    profile, events = wb.load(path, model=model), json.loads(path.read_text())

    def seconds(name):
        return pytest.approx([event["dur"] / 1e6 for event in events if event["name"] == name][1:])

    assert profile.latency.samples == seconds("model_run")
    for counter in profile.counters:
        assert counter.time.samples == seconds(f"{counter.name}_kernel_time")
    assert profile.extents == {"batch": 2}
    with pytest.raises(UnsupportedError, match="read from a file"):
        profile.executable(X)


def test_the_explorer_sets_a_run_here_beside_a_recorded_one(recorded):
    explorer = wb.explore(wb.load(recorded[1]), profile=recorded[0])
    given = explorer.profile
    assert recorded[0].name in explorer.toolbar.outcome
    assert explorer.run().extents == {"batch": 2}
    assert explorer.counters.baseline is given


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_may_have_been_saved_again_by_another_program(recorded, encoding):
    path, model = recorded
    before = wb.load(path, model=model).counters
    wrapped = {"traceEvents": [{"ph": "M", "name": "x"}, *json.loads(path.read_text())[::-1]]}
    path.write_text(json.dumps(wrapped, indent=2, sort_keys=True), encoding, newline="\r\n")
    assert wb.load(path, model=model).counters == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "not a whole JSON file.*end_profiling"),
        (lambda text: json.dumps(json.loads(text)[:2]), "holds no run"),
        (lambda text: text.replace('"dur"', '"length"'), "malformed"),
        (lambda text: '[{"name": "f", "ops": []}]', "none of its events"),
    ],
)
def test_a_damaged_profile_is_refused(recorded, change, message):
    path, model = recorded
    path.write_text(change(path.read_text()))
    with pytest.raises(FormatError, match=message):
        wb.load(path, model=model)


def test_a_profile_needs_its_own_model(recorded):
    path, model = recorded
    with pytest.raises(FormatError, match="model="):
        wb.load(path)
    with pytest.raises(InputError, match="not a profile of the model 'residual'"):
        wb.load(path, model=model_of(RESIDUAL))
    with pytest.raises(InputError, match=r"gave the shape \(2, 16, 64\)"):
        wb.load(path, {"x": (5, 16, 64)}, model=model)
