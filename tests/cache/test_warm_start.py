"""A warm start repeats no work, and gives what a cold one gives."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import kernels_cl
import workbench as wb
from tests.cache.models import RESULT_KINDS, X, assert_right, expected, hits, model, saved, start
from tests.decoding.models import NO_POSITIONS, PROMPT, TINY
from workbench import ops
from workbench.cache import results, store
from workbench.cache.keys import key_of
from workbench.formats import onnx_file
from workbench.ir import DType, Tensor
from workbench.ir.tensor import BitsTensor

SCRIPT = """
import dataclasses
import json, sys, numpy as np, workbench as wb
[y] = wb.compile(wb.load("m.onnx"), target="portable")(np.load("x.npy"))
kinds = wb.cache.info().kinds
print(json.dumps([y.tolist(), {k: x.misses for k, x in kinds.items()}, "onnx" in sys.modules]))
"""


def described(executable):
    trace = executable.trace
    steps = [(s.index, s.pass_name, s.rule, s.location, s.replaced, repr(s)) for s in trace.steps]
    passes = [
        (p.name, p.start, p.stop, p.skipped, p.backend, repr(p.definition)) for p in trace.passes
    ]
    kernels = [
        (k.name, k.source, k.work, k.group, k.origins, k.declined, k.node.id, k.selection.space)
        for k in executable.kernels
    ]
    graphs = [wb.to_text(trace.graph_at(n)) for n in (0, len(steps) // 2, len(steps))]
    return steps, passes, kernels, graphs, wb.to_text(trace.graph), executable.constant_bytes


@pytest.mark.parametrize("form", ["embedded", "external", "external and lazy"])
def test_the_second_start_finds_everything_and_is_the_same(form, monkeypatch):
    if "lazy" in form:
        monkeypatch.setattr(onnx_file, "EAGER_BYTES", 0)
    saved(external="external" in form)
    cold, first, found = start()
    assert not found
    warm, second, found = start()
    assert found == set(RESULT_KINDS)
    assert not any(store.activity[kind].misses for kind in RESULT_KINDS)
    assert_right(second)
    np.testing.assert_array_equal(first, second)
    assert described(warm) == described(cold)
    kinds = wb.cache.info().kinds
    assert sum(kinds[kind].nbytes for kind in ("graphs", "passes", "plans")) < 500_000  # no weights
    assert_right(warm(X[:3]), x=X[:3])


def test_a_warm_executable_can_be_debugged_and_saved():
    saved()
    cold, *_ = start()
    warm, outputs, _ = start()
    assert all(record.is_cached for record in warm.trace.passes) and warm.trace.seconds == 0
    assert all(k.node is warm.trace.graph.nodes[k.node.id] for k in warm.kernels)
    assert wb.analysis.check_trace(warm.trace).verdicts.ok
    names = [[c.name for c in each.profile(X, iterations=1).counters] for each in (cold, warm)]
    assert names[0] == names[1]
    for node in list(cold.graph.nodes)[:12]:
        assert str(wb.why_not(warm, node)) == str(wb.why_not(cold, node))
    wb.save(warm, "e.wbg")
    np.testing.assert_array_equal(wb.load_executable("e.wbg")(X), outputs)
    wb.save(warm.graph, "again.onnx")
    assert onnx.load("again.onnx") == onnx.load("m.onnx")
    node = warm.kernels[0].node
    other = next(name for name in warm.kernels[0].declined if name == "matmul")
    warm.choose_kernel(node, other)
    assert warm.kernels[0].candidate == other != start()[0].kernels[0].candidate
    assert_right(warm(X))


def test_a_graph_built_in_memory_is_known_by_its_content():
    for _ in range(2):
        assert_right(wb.compile(model())(X))
    assert hits() == {"passes", "plans", "weights"}


def test_a_trace_is_carried_on_from_the_cache():
    graph = model()
    executables = [wb.compile(wb.optimize(graph, skip="fold_constants")) for _ in range(2)]
    for executable in executables:
        assert_right(executable(X))
    assert described(executables[0]) == described(executables[1])
    assert {p.is_cached for p in executables[1].trace.passes if p.backend} == {True}
    assert not wb.compile(wb.optimize(graph)).trace.passes[-1].is_cached


def test_each_plan_of_a_stage_is_found_again():
    for _ in range(2):
        store.activity.clear()
        executable = wb.compile(model())
        for rows in (5, 0, 1):
            assert_right(executable(X[:rows]), x=X[:rows])
    assert store.activity["plans"].hits == executable.plan_count > 1
    assert not store.activity["plans"].misses


def test_a_model_of_many_kinds_of_op(monkeypatch):
    monkeypatch.setattr(results, "LEAST_WEIGHT_BYTES", 0)
    wb.save(wb.zoo.image_classifier(), "c.onnx")
    [image] = wb.random_inputs(graph := wb.load("c.onnx"))
    cold = wb.compile(graph)
    warm = wb.compile(wb.load("c.onnx"))
    assert hits() >= {"graphs", "passes", "weights"}
    np.testing.assert_array_equal(cold(image), warm(image))
    assert described(warm) == described(cold)


def test_a_small_model_stores_no_result():
    x = wb.parameter("x", "f32", (5, 256))
    wb.save(wb.Graph([x], [x @ wb.constant(np.eye(256), "f32")]), "m.onnx")
    start()
    assert not any(wb.cache.info().kinds[kind].entries for kind in RESULT_KINDS)


def test_new_processes_share_the_cache_until_a_kernel_file_changes(tmp_path):
    saved()
    np.save("x.npy", X)
    copy = shutil.copytree(next(iter(kernels_cl.__path__)), tmp_path / "kernels_cl")

    def run(*seeds):
        path = os.pathsep.join([str(tmp_path), str(Path(wb.__file__).parents[1])])
        children = [
            subprocess.Popen(
                [sys.executable, "-c", SCRIPT],
                env=os.environ | {"PYTHONHASHSEED": str(seed), "PYTHONPATH": path},
                stdout=subprocess.PIPE,
            )
            for seed in seeds
        ]
        return [json.loads(child.communicate()[0]) for child in children]

    for y, _, _ in run(1, 2):  # at once, on an empty cache
        assert_right([y])
    run(3)  # The two may have left parts of two chains of entries.
    [(y, misses, imported_onnx)] = run(4)
    assert_right([y])
    assert not any(misses[kind] for kind in (*RESULT_KINDS, "programs")) and not imported_onnx
    file = copy / "portable" / "matmul.cl"
    status, text = file.stat(), file.read_text()
    file.write_text(text.replace("+= (SUM)", "-= (SUM)"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    [(y, misses, _)] = run(5)
    assert misses["plans"] and np.abs(y - expected()).max() > 1


def test_narrow_constants_keep_their_type_and_their_key():
    def graph():
        x = y = wb.parameter("x", "bf16", (3,))
        for step in range(40):
            y = ops.maximum(y, wb.constant([step, -step, 0.5], "bf16") * 2)
        return wb.Graph([x], [y])

    for _ in range(2):
        executable = wb.compile(graph(), "interpreter")
        [y] = executable(np.full(3, -9, DType.bf16.numpy))
        assert y.dtype == DType.bf16.numpy and list(y) == [78, 0, 1]
    tensors = [n.op.tensor for n in executable.trace.graph.order if isinstance(n.op, ops.Constant)]
    assert {type(tensor) for tensor in tensors} == {BitsTensor}
    plain = Tensor(tensors[0].array)
    assert plain == tensors[0] and hash(plain) == hash(tensors[0])
    assert key_of(plain) == key_of(tensors[0]) != key_of(tensors[1])


@pytest.mark.parametrize("form", ["concat", "grouped query"])
def test_a_decoder(form, monkeypatch):
    monkeypatch.setattr(results, "LEAST_NODES", 0)
    tiny = TINY if form == "concat" else NO_POSITIONS
    if form == "concat":
        wb.save(tiny.concat_form(), "d.onnx")
    else:
        onnx.save(tiny.grouped_query_form(), "d.onnx")
    for _ in range(2):
        store.activity.clear()
        tokens = wb.Decoder(wb.load("d.onnx"), 24).generate([PROMPT], 4)
        assert np.ravel(tokens).tolist() == list(tiny.greedy(PROMPT, 4))
    assert store.activity["graphs"].hits == 2 and hits() == {"graphs", "passes", "plans"}
    assert not any(store.activity[k].misses or store.activity[k].not_stored for k in RESULT_KINDS)


def test_weights_reach_a_device_with_memory_of_its_own():
    device = dataclasses.replace(wb.create_backend("opencl").device, shares_host_memory=False)
    saved()
    for _ in range(2):
        _, outputs, found = start(device=device)
        assert_right(outputs)
    assert "weights" in found
